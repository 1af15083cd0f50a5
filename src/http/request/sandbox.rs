//! Builds a task for the sandbox service from a request.

use std::io::ErrorKind;

use axum::http::StatusCode;
use serde_json::{Map, Value, json};

use super::bridge_fields::BridgeFields;
use super::target::Backends;
use crate::harness::{self, Harness, backend_name};
use crate::http::error::{ApiError, Result, require};
use crate::model::{KeyId, Part, Permissions, Request};
use crate::upstream::sandbox::Task;
use crate::upstream::{Call, Profiles};

pub enum Agent<'a> {
    /// `sandbox/<id>`, or `sandbox` with the request's own profile.
    Profile(Option<&'a str>),
    /// A harness and its model, for a request whose `execution.kind` is `sandbox`.
    Harness(&'a Harness, Option<&'a str>),
}

/// `fields` is the whole body. Blocks.
pub fn call(
    Backends { upstreams, key, .. }: &Backends,
    agent: Agent<'_>,
    bridge: &BridgeFields,
    request: Request,
    fields: &Map<String, Value>,
) -> Result<Call> {
    let upstream = upstreams.sandbox.as_ref().ok_or_else(|| {
        let message = "no sandbox service is set up; set SANDBOX_API_URL and SANDBOX_API_KEY";
        ApiError::not_found(message).with_status(StatusCode::SERVICE_UNAVAILABLE)
    })?;
    let has_attachment =
        request.messages.iter().flat_map(|message| &message.parts).any(|part| part.as_text().is_none());
    let refuse =
        |field, is_used: bool, what| require(!is_used, field, format!("the sandbox cannot be sent {what}"));
    refuse("messages", has_attachment, "an image or a PDF")?;
    refuse("tools", !request.functions.is_empty(), "functions")?;
    refuse("tools", request.web_search.is_some() || !request.omitted_tools.is_empty(), "hosted tools")?;
    refuse("response_format", request.format.is_some(), "a format")?;
    let limit = request.access.permission_limit(Some(true));
    bridge.require_no_cli("the sandbox")?;
    refuse("permissions", bridge.permissions.is_some_and(|level| level < Permissions::Full), "a limit")?;
    refuse("builtin_tools", limit == Permissions::None, "a limit")?;
    refuse("mode", limit < Permissions::Full, "a limit")?;

    let has_profile = bridge.agent_profile.is_some() || !matches!(agent, Agent::Profile(None));
    require(has_profile, "agent_profile", "is needed, unless the model is sandbox/<profile>")?;
    let mut profile = match agent {
        Agent::Profile(Some(id)) => find_profile(&upstreams.profiles, id)?,
        _ => Map::new(),
    };
    profile.extend(bridge.agent_profile.clone().unwrap_or_default());
    let servers = fields.get("mcp").and_then(|mcp| mcp["mcpServers"].as_object());
    for (name, server) in servers.into_iter().flatten() {
        set_nested(&mut profile, "mcp", name, to_profile_server(server.clone()));
    }
    if let Some(effort) = request.effort {
        set_nested(&mut profile, "model", "reasoningEffort", json!(effort));
    }
    if let Agent::Harness(_, Some(model)) = agent {
        set_nested(&mut profile, "model", "default", model.into());
    }
    let prompt = harness::flatten(request.system.as_deref(), &request.messages);
    let api_key = key.as_ref().map_or(KeyId::OWNER, |key| key.id);
    let session = bridge.session_id.as_ref().map(|id| scoped_session(api_key, id));
    let task = Task {
        agent: if let Agent::Harness(harness, _) = agent { Some(backend_name(harness.name())) } else { None },
        profile,
        message: prompt.iter().filter_map(Part::as_text).collect(),
        session: session.as_deref(),
        cutoff: request.cutoff,
        timeout: request.timeout,
    };
    Ok(task.into_call(upstream))
}

/// The service has one set of session ids for the whole bridge. The owner's stay as they are, unless one looks like a key's.
fn scoped_session(api_key: KeyId, id: &str) -> String {
    let number = id.strip_prefix("key-").and_then(|rest| rest.split_once('-'));
    let looks_scoped = number.is_some_and(|(number, _)| number.parse::<u64>().is_ok());
    if api_key == KeyId::OWNER && !looks_scoped { id.into() } else { format!("key-{}-{id}", api_key.0) }
}

/// Reads a profile from `profiles_dir`. Blocks.
pub fn find_profile(profiles: &Profiles, id: &str) -> Result<Map<String, Value>> {
    let missing = format!("there is no profile {id:?}; /v1/profiles lists those in profiles_dir");
    profiles.get(id).map_err(|error| match error.kind() {
        ErrorKind::NotFound | ErrorKind::InvalidFilename => ApiError::not_found(missing),
        _ => ApiError::internal(format!("cannot read the profile {id}.json: {error}")),
    })
}

fn set_nested(profile: &mut Map<String, Value>, table: &str, key: &str, value: Value) {
    match profile.entry(table).or_insert(Value::Null) {
        Value::Object(table) => drop(table.insert(key.into(), value)),
        other => *other = json!({ key: value }),
    }
}

/// A profile calls an MCP server's `type` its `transport`.
fn to_profile_server(mut server: Value) -> Value {
    if let Some(server) = server.as_object_mut()
        && let Some(transport) = server.remove("type")
    {
        server.insert("transport".into(), transport);
    }
    server
}

//! A request as a task for the sandbox service.

use axum::http::StatusCode;
use serde_json::{Map, Value, json};

use super::envelope::Envelope;
use crate::config::backend_name;
use crate::harness::{self, Harness};
use crate::http::error::{ApiError, Result};
use crate::http::profiles;
use crate::turn::{Part, Permissions, Request};
use crate::upstream::sandbox::Task;
use crate::upstream::{Call, Upstreams};

pub enum Agent<'a> {
    /// `sandbox/<id>`, or `sandbox` with the request's own profile.
    Profile(Option<&'a str>),
    /// A harness and its model, with `execution.kind`.
    Harness(&'a Harness, Option<&'a str>),
}

/// `fields` is the whole body. Blocks.
pub fn call(
    upstreams: &Upstreams,
    agent: Agent<'_>,
    envelope: &Envelope,
    request: Request,
    fields: &Map<String, Value>,
) -> Result<Call> {
    let upstream = upstreams.sandbox.as_ref().ok_or_else(|| {
        let message = "no sandbox service is set up; set SANDBOX_API_URL and SANDBOX_API_KEY";
        ApiError::not_found(message).with_status(StatusCode::SERVICE_UNAVAILABLE)
    })?;
    let has_image =
        request.messages.iter().flat_map(|message| &message.parts).any(|part| part.as_text().is_none());
    let refusal = [
        ("messages", has_image, "an image"),
        ("tools", !request.functions.is_empty(), "functions"),
        ("response_format", request.format.is_some(), "a format"),
        ("mode", request.access.permission_limit(Some(true)) < Permissions::Full, "a limit"),
    ];
    if let Some((field, _, what)) = refusal.iter().find(|(_, is_asked, _)| *is_asked) {
        return Err(ApiError::invalid_param(*field, format!("the sandbox cannot be sent {what}")));
    }

    let mut profile = match (&agent, envelope.agent_profile.clone()) {
        (Agent::Profile(None), None) => {
            return Err(ApiError::invalid_param(
                "agent_profile",
                "is needed, unless the model is sandbox/<profile>",
            ));
        }
        (Agent::Profile(Some(id)), inline) => profiles::find(&upstreams.profiles, id)?
            .document
            .into_iter()
            .chain(inline.unwrap_or_default())
            .collect(),
        (_, inline) => inline.unwrap_or_default(),
    };
    let servers = fields.get("mcp").and_then(|mcp| mcp["mcpServers"].as_object());
    for (name, server) in servers.into_iter().flatten() {
        set(&mut profile, "mcp", name, in_profiles_terms(server.clone()));
    }
    if let Some(effort) = request.effort {
        set(&mut profile, "model", "reasoningEffort", json!(effort));
    }
    if let Agent::Harness(_, Some(model)) = agent {
        set(&mut profile, "model", "default", model.into());
    }
    let prompt = harness::flatten(request.system.as_deref(), &request.messages);
    let task = Task {
        agent: if let Agent::Harness(harness, _) = agent { Some(backend_name(harness.name())) } else { None },
        profile,
        message: prompt.iter().filter_map(Part::as_text).collect(),
        session: envelope.session_id.as_deref(),
        cutoff: request.cutoff,
        timeout: request.timeout,
    };
    Ok(task.for_service(upstream))
}

fn set(profile: &mut Map<String, Value>, table: &str, key: &str, value: Value) {
    match profile.entry(table).or_insert(Value::Null) {
        Value::Object(table) => drop(table.insert(key.into(), value)),
        other => *other = json!({ key: value }),
    }
}

fn in_profiles_terms(mut server: Value) -> Value {
    if let Some(server) = server.as_object_mut()
        && let Some(transport) = server.remove("type")
    {
        server.insert("transport".into(), transport);
    }
    server
}

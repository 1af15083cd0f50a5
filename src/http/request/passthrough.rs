//! Builds a request for a provider's own API: the client's body without the bridge's fields.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::HeaderMap;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::bridge_fields::BridgeFields;
use super::dialect::Dialect;
use crate::config::Upstream;
use crate::http::error::{ApiError, Result, require};
use crate::http::extract;
use crate::http::json::raw;
use crate::model::{BackendKind, Cutoff, Effort};
use crate::upstream::estimate::request_chars;
use crate::upstream::{Call, Route, with_subject};

const OWN_FIELDS: &[&str] = &[
    "agent_profile",
    "builtin_tools",
    "cwd",
    "effort",
    "execution",
    "fork_from",
    "mcp",
    "mode",
    "on_limit",
    "permissions",
    "resume_id",
    "run_id",
    "session_id",
    "worktree",
];

type Fields<'a> = BTreeMap<String, &'a RawValue>;
/// A field's name and its new value, unless it stays as it is.
type Change = Option<(&'static str, Box<RawValue>)>;

/// Each value keeps its bytes, since the order of a schema's properties steers the model.
pub fn call(
    dialect: Dialect,
    upstream: &Arc<Upstream>,
    model: Option<&str>,
    bridge: &BridgeFields,
    parsed: &Map<String, Value>,
    bytes: &[u8],
) -> Result<Call> {
    let name = &upstream.name;
    let route = match dialect {
        Dialect::Chat => Route::Chat,
        Dialect::Responses => Route::Responses,
        Dialect::Messages => Route::Messages,
        Dialect::Embeddings => Route::Embeddings,
    };
    route.check(upstream).map_err(|failure| with_subject(name, failure))?;
    // The provider would go on alone, where the bridge could neither count its tokens nor cancel it.
    let is_background = route == Route::Responses && parsed.get("background").is_some_and(|it| *it != false);
    let problem = "is not passed on to a provider; send a run_id, which lets the call outlast its connection";
    require(!is_background, "background", problem)?;
    let model =
        model.ok_or_else(|| ApiError::invalid_param("model", format!("name one, as in {name}/<model>")))?;
    bridge.require_no_cli(name)?;
    let profile = bridge.profile()?.unwrap_or_default();
    let problem = format!("{name} is a model's own API, with no agent to take this");
    require(bridge.mcp.mcp_servers.0.values().all(Option::is_none), "mcp", &problem)?;
    require(profile.mcp.is_empty(), "agent_profile.mcp", &problem)?;
    require(!bridge.execution.is_sandboxed(), "execution.kind", &problem)?;

    let mut fields: Fields<'_> = extract::object(bytes)?;
    let own_effort: Option<Effort> = match fields.get("effort").map(|effort| effort.get()) {
        None | Some(r#""""#) => None,
        Some(text) => serde_json::from_str(text).map_err(|error| ApiError::invalid_param("effort", error))?,
    };
    let effort = own_effort.or(profile.effort).map(|effort| raw(&nearest_level(dialect, effort)));
    let preamble = profile.preamble();
    let sent = parsed.iter().filter(|(field, _)| !OWN_FIELDS.contains(&field.as_str()));
    let prompt_chars = sent.map(|(field, value)| request_chars(field, value)).sum::<usize>()
        + preamble.as_ref().map_or(0, |text| text.chars().count());
    let changes = [
        Some(("model", raw(&model))),
        preamble.map_or(Ok(None), |text| with_preamble(dialect, &text, &fields))?,
        effort.map_or(Ok(None), |effort| with_effort(dialect, &effort, &fields))?,
    ];

    fields.retain(|field, _| !OWN_FIELDS.contains(&field.as_str()));
    fields.extend(changes.iter().flatten().map(|(field, value)| (field.to_string(), &**value)));
    let timeout = upstream.timeout.into_iter().chain(bridge.execution.timeout()).min();
    Ok(Call {
        upstream: Arc::clone(upstream),
        backend: BackendKind::Provider,
        route,
        headers: HeaderMap::new(),
        body: raw(&fields).to_string(),
        prompt_chars,
        cutoff: Cutoff::default(),
        timeout,
        reply_headers: Arc::default(),
    })
}

/// A provider refuses a level that its model lacks. Anthropic's start at `low`, and few of OpenAI's have `max`.
fn nearest_level(dialect: Dialect, effort: Effort) -> Effort {
    match (dialect, effort) {
        (Dialect::Messages, Effort::None | Effort::Minimal) => Effort::Low,
        (Dialect::Messages, Effort::Max | Effort::Ultracode) => Effort::Max,
        (_, Effort::Max | Effort::Ultracode) => Effort::Xhigh,
        _ => effort,
    }
}

/// Puts a profile's prompt before the request's own instructions.
fn with_preamble(dialect: Dialect, text: &str, fields: &Fields<'_>) -> Result<Change> {
    let (field, first) = match dialect {
        Dialect::Chat => ("messages", json!({ "role": "system", "content": text })),
        Dialect::Responses => ("instructions", Value::Null),
        Dialect::Messages => ("system", json!({ "type": "text", "text": text })),
        Dialect::Embeddings => return Ok(None),
    };
    let own = fields.get(field).map_or("null", |own| own.get());
    let value =
        match (serde_json::from_str::<Option<String>>(own), serde_json::from_str::<Vec<&RawValue>>(own)) {
            (_, Ok(list)) if dialect != Dialect::Responses => raw(&[vec![&*raw(&first)], list].concat()),
            _ if dialect == Dialect::Chat => return Err(ApiError::invalid_param(field, "must be a list")),
            (Ok(own), _) => raw(&own.map_or(text.into(), |own| format!("{text}\n\n{own}"))),
            _ => return Err(ApiError::invalid_param(field, "must be a text")),
        };
    Ok(Some((field, value)))
}

/// Puts the effort where the dialect has it, unless the request has one there.
fn with_effort(dialect: Dialect, effort: &RawValue, fields: &Fields<'_>) -> Result<Change> {
    let field = match dialect {
        Dialect::Chat if !fields.contains_key("reasoning_effort") => {
            return Ok(Some(("reasoning_effort", effort.to_owned())));
        }
        Dialect::Chat | Dialect::Embeddings => return Ok(None),
        Dialect::Responses => "reasoning",
        Dialect::Messages => "output_config",
    };
    let own = serde_json::from_str::<Option<Fields<'_>>>(fields.get(field).map_or("null", |own| own.get()));
    let mut options =
        own.map_err(|_| ApiError::invalid_param(field, "must be an object"))?.unwrap_or_default();
    options.entry("effort".into()).or_insert(effort);
    Ok(Some((field, raw(&options))))
}

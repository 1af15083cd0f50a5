//! Builds a chat request for a provider's own API: the client's body without the bridge's fields.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::bridge_fields::BridgeFields;
use super::prompt::Dialect;
use crate::config::Upstream;
use crate::http::error::{ApiError, Result, require};
use crate::http::extract;
use crate::http::json::raw;
use crate::model::{BackendKind, Cutoff, Effort};
use crate::upstream::Call;
use crate::upstream::estimate::request_chars;

const OWN_FIELDS: &[&str] = &[
    "agent_profile",
    "builtin_tools",
    "cwd",
    "effort",
    "execution",
    "mcp",
    "mode",
    "resume_id",
    "run_id",
    "session_id",
];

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
    let problem = format!("{name} is passed through, and so is served at /v1/chat/completions alone");
    require(dialect == Dialect::Chat, "model", problem)?;
    let model =
        model.ok_or_else(|| ApiError::invalid_param("model", format!("name one, as in {name}/<model>")))?;
    let profile = bridge.profile()?.unwrap_or_default();
    let problem = format!("{name} is a model's own API, with no agent to take this");
    require(bridge.mcp.mcp_servers.0.values().all(Option::is_none), "mcp", &problem)?;
    require(profile.mcp.is_empty(), "agent_profile.mcp", &problem)?;
    require(!bridge.execution.is_sandboxed(), "execution.kind", &problem)?;

    let mut fields: BTreeMap<String, &RawValue> = extract::object(bytes)?;
    let own_effort: Option<Effort> = match fields.get("effort").map(|effort| effort.get()) {
        None | Some(r#""""#) => None,
        Some(text) => serde_json::from_str(text).map_err(|error| ApiError::invalid_param("effort", error))?,
    };
    let effort = own_effort.or(profile.effort);
    let effort = effort.map(|effort| raw(&if effort == Effort::Ultracode { Effort::Xhigh } else { effort }));
    let prepend = |preamble: String| with_system(&preamble, fields.get("messages").copied());
    let preamble = profile.preamble();
    let sent = parsed.iter().filter(|(field, _)| !OWN_FIELDS.contains(&field.as_str()));
    let prompt_chars = sent.map(|(field, value)| request_chars(field, value)).sum::<usize>()
        + preamble.as_ref().map_or(0, |text| text.chars().count());
    let messages = preamble.map(prepend).transpose()?;
    let model = raw(&model);

    fields.retain(|field, _| !OWN_FIELDS.contains(&field.as_str()));
    fields.insert("model".into(), &model);
    fields.extend(messages.as_deref().map(|messages| ("messages".into(), messages)));
    if let Some(effort) = &effort {
        fields.entry("reasoning_effort".into()).or_insert(effort);
    }
    let timeout = upstream.timeout.into_iter().chain(bridge.execution.timeout()).min();
    Ok(Call {
        upstream: Arc::clone(upstream),
        backend: BackendKind::Provider,
        body: raw(&fields).to_string(),
        prompt_chars,
        cutoff: Cutoff::default(),
        timeout,
    })
}

fn with_system(text: &str, messages: Option<&RawValue>) -> Result<Box<RawValue>> {
    let system = raw(&json!({ "role": "system", "content": text }));
    let messages = messages.and_then(|messages| serde_json::from_str::<Vec<&RawValue>>(messages.get()).ok());
    let messages = messages.ok_or_else(|| ApiError::invalid_param("messages", "must be a list"))?;
    Ok(raw(&[vec![&*system], messages].concat()))
}

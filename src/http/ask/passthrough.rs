//! A chat request for a provider's own API: the client's body, less the bridge's fields.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::envelope::Envelope;
use crate::config::Upstream;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{self, raw};
use crate::turn::{Cutoff, Effort, Route};
use crate::upstream::Call;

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
    upstream: &Arc<Upstream>,
    model: Option<&str>,
    envelope: &Envelope,
    messages: Option<&Value>,
    bytes: &[u8],
) -> Result<Call> {
    let (name, prompt_chars) = (&upstream.name, messages.map_or(0, text_chars));
    let model =
        model.ok_or_else(|| ApiError::invalid_param("model", format!("name one, as in {name}/<model>")))?;
    let profile = envelope.profile()?.unwrap_or_default();
    let refusal = [
        ("mcp", envelope.mcp.mcp_servers.0.values().any(Option::is_some)),
        ("agent_profile.mcp", !profile.mcp.is_empty()),
        ("execution.kind", envelope.execution.is_sandboxed()),
    ];
    if let Some((field, _)) = refusal.iter().find(|(_, is_asked)| *is_asked) {
        return Err(ApiError::invalid_param(
            *field,
            format!("{name} is a model's own API, with no agent to take this"),
        ));
    }

    let mut fields: BTreeMap<String, &RawValue> = extract::object(bytes)?;
    let own_effort = fields
        .get("effort")
        .filter(|effort| effort.get() != r#""""#)
        .map(|effort| serde_json::from_str(effort.get()));
    let own_effort: Option<Effort> =
        own_effort.transpose().map_err(|error| ApiError::invalid_param("effort", error))?.flatten();
    let effort = own_effort
        .or(profile.effort)
        .map(|effort| raw(&if effort == Effort::Ultracode { Effort::Xhigh } else { effort }));
    let messages = profile
        .preamble()
        .map(|preamble| with_system(&preamble, fields.get("messages").copied()))
        .transpose()?;
    let model = raw(&model);

    fields.retain(|field, _| !OWN_FIELDS.contains(&field.as_str()));
    fields.insert("model".into(), &model);
    fields.extend(messages.as_deref().map(|messages| ("messages".into(), messages)));
    if let Some(effort) = &effort {
        fields.entry("reasoning_effort".into()).or_insert(effort);
    }
    let timeout = upstream.timeout.into_iter().chain(envelope.execution.timeout()).min();
    Ok(Call {
        upstream: Arc::clone(upstream),
        route: Route::Provider,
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

/// Of messages or their parts. An image's base64 is no measure of its tokens.
fn text_chars(value: &Value) -> usize {
    match value {
        Value::String(text) => text.chars().count(),
        Value::Array(items) => items.iter().map(text_chars).sum(),
        Value::Object(_) => text_chars(&value["content"]) + text_chars(&value["text"]),
        _ => 0,
    }
}

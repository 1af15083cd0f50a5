//! The fingerprint that binds a run id to one request.
//!
//! Clients store it, and a run outlives an upgrade, so the same request must always give the same digest.

use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use super::dialect::Dialect;
use crate::harness::backend_name;
use crate::model::{BackendKind, Mode};
use crate::runs::Work;

/// The fields of a chat completion that can change what a CLI does, or could once the bridge supports them.
const COVERED: &[&str] = &[
    "agent_profile",
    "builtin_tools",
    "cwd",
    "effort",
    "execution",
    "fork_from",
    "max_completion_tokens",
    "max_tokens",
    "mcp",
    "messages",
    "metadata",
    "mode",
    "model",
    "on_limit",
    "parallel_tool_calls",
    "permissions",
    "session_id",
    "stop",
    "temperature",
    "tool_choice",
    "tools",
    "web_search_options",
    "worktree",
];

/// Fields that only affect delivery. For a provider, and in the other dialects, every field but these is covered.
const DELIVERY: &[&str] = &["run_id", "stream", "stream_options"];

const COVERED_IN_MESSAGES: &[&str] = &["role", "content", "name", "tool_calls", "tool_call_id"];

/// `fields` is the body after `bridge_fields::normalise`. An alias's targets and defaults are no part of the digest, so
/// a retry finds its run whichever target has it.
pub fn digest(
    dialect: Dialect,
    work: &Work,
    is_alias: bool,
    mut fields: Map<String, Value>,
) -> serde_json::Result<String> {
    fields.entry("mode").or_insert(json!(Mode::default()));
    match (dialect, work.backend()) {
        (Dialect::Chat, BackendKind::Cli | BackendKind::Sandbox) => keep_covered(&mut fields),
        _ => fields.retain(|key, _| !DELIVERY.contains(&key.as_str())),
    }
    let backend = if is_alias { "" } else { backend_name(work.name()) };
    let mut document = json!({ "schema": "cli-bridge.durable-run-request.v1", "backend": backend });
    if dialect != Dialect::Chat {
        document["api"] = json!(dialect);
    }
    document["request"] = fields.into();
    Ok(format!("sha256:{}", hex::encode(Sha256::digest(serde_json_canonicalizer::to_vec(&document)?))))
}

fn keep_covered(fields: &mut Map<String, Value>) {
    let response_format = fields.remove("response_format");
    fields.retain(|key, value| COVERED.contains(&key.as_str()) && !value.is_null());
    fields.extend(response_format.map(|format| ("responseFormat".into(), format)));
    let messages = fields.get_mut("messages").and_then(Value::as_array_mut).into_iter().flatten();
    for message in messages.filter_map(Value::as_object_mut) {
        message.retain(|key, value| {
            COVERED_IN_MESSAGES.contains(&key.as_str()) && (key == "content" || !value.is_null())
        });
    }
}

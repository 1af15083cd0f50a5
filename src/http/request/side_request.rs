//! Recognises a chat app's request about a chat, such as for its title. That comes with the chat's own session id and
//! quotes the user's words, which an agent would carry out.

use axum::http::HeaderMap;
use serde_json::{Map, Value};

use crate::http::error::Result;
use crate::http::extract::header;

/// The fields that lead to an agent or into a conversation.
const CHAT_FIELDS: [&str; 5] = ["agent_profile", "cwd", "mcp", "mode", "session_id"];

/// opencode sends its chat's id in two headers, as a hint for a provider's cache. Its requests for a title or a summary
/// have that id too, and it rewrites its history, so the id is never taken for a session's.
pub fn is_cache_hint(headers: &HeaderMap, session_id: &str) -> Result<bool> {
    Ok(header(headers, "X-Session-Affinity")? == Some(session_id))
}

/// Makes one of Open WebUI's tasks a plain chat of its own.
pub fn detach_task(fields: &mut Map<String, Value>) {
    let messages = fields.get("messages").or(fields.get("input"));
    let content = messages.and_then(|list| list.as_array()?.last()?.get("content"));
    let prompt =
        content.and_then(|content| content.as_str().or(content[0]["text"].as_str())).unwrap_or_default();
    // Its default prompts for a title, tags, follow-ups and search queries all have this form.
    if prompt.starts_with("### Task:\n")
        && prompt.contains("\n<chat_history>\n")
        && !fields.contains_key("tools")
    {
        fields.retain(|field, _| !CHAT_FIELDS.contains(&field.as_str()));
        fields.insert("builtin_tools".into(), false.into());
    }
}

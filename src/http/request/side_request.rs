//! Recognises a chat app's request about a chat, such as for its title. That comes with the chat's own session id and
//! quotes the user's words, which an agent would carry out.

use axum::http::HeaderMap;
use serde_json::{Map, Value};

use crate::http::error::Result;
use crate::http::extract::header;

/// The fields that lead to a tool or into a conversation.
const CHAT_FIELDS: [&str; 9] = [
    "agent_profile",
    "cwd",
    "fork_from",
    "mcp",
    "mode",
    "permissions",
    "session_id",
    "web_search_options",
    "worktree",
];

/// opencode sends its chat's id in two headers, as a hint for a provider's cache. Its requests for a title or a summary
/// have that id too, and it rewrites its history, so the id is never taken for a session's.
pub fn is_cache_hint(headers: &HeaderMap, session_id: &str) -> Result<bool> {
    Ok(header(headers, "X-Session-Affinity")? == Some(session_id))
}

/// Makes a request about a chat a plain chat of its own. Returns whether it is one.
pub fn detach(fields: &mut Map<String, Value>, headers: &HeaderMap) -> Result<bool> {
    let has_hint = header(headers, "X-Session-Id")?.map_or(Ok(false), |id| is_cache_hint(headers, id))?;
    let asks_for_more = CHAT_FIELDS.iter().chain(&["builtin_tools"]).any(|field| fields.contains_key(*field));
    let has_tools = fields.get("tools").is_some_and(|tools| !tools.as_array().is_some_and(Vec::is_empty));
    let is_side_request = !has_tools && (is_open_webui_task(fields) || has_hint && !asks_for_more);
    if is_side_request {
        fields.retain(|field, _| !CHAT_FIELDS.contains(&field.as_str()));
        fields.insert("builtin_tools".into(), false.into());
    }
    Ok(is_side_request)
}

/// Its default prompts for a title, tags, follow-ups and search queries all have one form.
fn is_open_webui_task(fields: &Map<String, Value>) -> bool {
    let messages = fields.get("messages").or(fields.get("input"));
    let content = messages.and_then(|list| list.as_array()?.last()?.get("content"));
    let prompt = content.and_then(|content| content.as_str().or(content[0]["text"].as_str()));
    prompt.is_some_and(|prompt| prompt.starts_with("### Task:\n") && prompt.contains("\n<chat_history>\n"))
}

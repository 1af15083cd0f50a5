//! A notification as a message for ntfy.
//!
//! It is published as JSON, and only `message` holds what a client or a model wrote. ntfy decodes encoded words in
//! the other fields, as it does in headers.

use reqwest::RequestBuilder;
use serde_json::json;

use super::content::{Content, system_time};
use crate::model::api_key::OWNER_NAME;
use crate::store::outbox::{News, Notification};

const USUAL_PRIORITY: u8 = 3;
const HIGH_PRIORITY: u8 = 4;

pub fn fill(
    request: RequestBuilder,
    content: &Content<'_>,
    topic: &str,
    token: Option<&str>,
) -> RequestBuilder {
    let Notification { id, run, news, .. } = content.notification;
    let (what, emoji, priority, detail) = match news {
        News::Done => ("is done", "white_check_mark", USUAL_PRIORITY, None),
        News::Failed(failure) => ("failed", "x", USUAL_PRIORITY, Some(format!("Error: {}", failure.code()))),
        News::Cancelled => ("was cancelled", "stop_sign", USUAL_PRIORITY, None),
        News::Approval { tool, .. } => {
            ("needs approval", "raised_hand", HIGH_PRIORITY, Some(format!("Tool: {tool}")))
        }
        News::Question { .. } => ("has a question", "question", HIGH_PRIORITY, None),
        News::Limit { resumes_at } => {
            let time = humantime::format_rfc3339_seconds(system_time(*resumes_at));
            ("waits at a limit", "hourglass", USUAL_PRIORITY, Some(format!("Goes on at {time}")))
        }
    };
    let subject = match &run.session_name {
        // Each key has its own names, so another's session could pass for the owner's.
        Some(name) if run.key_name != OWNER_NAME => format!("Key: {}\nSession: {name:.200}", run.key_name),
        Some(name) => format!("Session: {name:.200}"),
        None => format!("Run: {:.200}", run.id),
    };
    let lines = [Some(subject.as_str()), detail.as_deref(), content.text].into_iter().flatten();
    let body = json!({
        "topic": topic,
        // A repeated delivery replaces the first on the phone.
        "sequence_id": id,
        "title": format!("{} {what}", run.harness),
        "message": Vec::from_iter(lines).join("\n").replace(is_invisible, "\u{fffd}"),
        "tags": [emoji],
        "priority": priority,
        "click": content.link,
    });
    token.into_iter().fold(request, RequestBuilder::bearer_auth).body(body.to_string())
}

/// Whether a character could hide or reorder part of a command that a person is about to approve.
fn is_invisible(letter: char) -> bool {
    let sets_direction = matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    sets_direction || (letter.is_control() && !['\n', '\t'].contains(&letter))
}

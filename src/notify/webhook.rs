//! A notification as a signed request in the Standard Webhooks format.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, KeyInit, Mac};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use sha2::Sha256;

use super::content::{Content, system_time};
use crate::model::{Status, now};
use crate::store::outbox::{News, Notification};

pub fn fill(request: RequestBuilder, content: &Content<'_>, signing_key: &[u8]) -> RequestBuilder {
    // Receivers refuse an old time as a replay, so each attempt is signed anew.
    let (id, seconds, body) = (&content.notification.id, now() / 1000, body(content).to_string());
    let mut mac = Hmac::<Sha256>::new_from_slice(signing_key).expect("HMAC takes a key of any length");
    mac.update(format!("{id}.{seconds}.{body}").as_bytes());
    request
        .header("webhook-id", id)
        .header("webhook-timestamp", seconds)
        .header("webhook-signature", format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes())))
        .body(body)
}

fn body(Content { notification, text, link }: &Content<'_>) -> Value {
    let Notification { at, run, news, .. } = notification;
    let (status, waiting_for) = match news {
        News::Done => (Status::Done, None),
        News::Failed(_) => (Status::Error, None),
        News::Cancelled => (Status::Cancelled, None),
        News::Approval { .. } => (Status::Running, Some("approval")),
        News::Question { .. } => (Status::Running, Some("question")),
        News::Limit { .. } => (Status::Running, Some("limit")),
    };
    let (mut error, mut interaction, mut limit) = (None, None, None);
    match news {
        News::Done | News::Cancelled => {}
        News::Failed(failure) => error = Some(json!({ "code": failure.code(), "message": text })),
        News::Approval { id, tool } => interaction = Some(json!({ "id": id, "tool": tool, "summary": text })),
        News::Question { id } => interaction = Some(json!({ "id": id, "tool": null, "summary": text })),
        News::Limit { resumes_at } => limit = Some(json!({ "resumes_at": resumes_at, "message": text })),
    }
    json!({
        "type": format!("run.{}", news.event()),
        "timestamp": humantime::format_rfc3339_millis(system_time(*at)).to_string(),
        "data": {
            "run_id": run.id,
            "key": run.key_name,
            "session_id": run.session_name,
            "harness": run.harness,
            "model": run.model,
            "status": status,
            "waiting_for": waiting_for,
            "error": error,
            "interaction": interaction,
            "limit": limit,
            "url": link,
        },
    })
}

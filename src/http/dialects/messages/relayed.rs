//! Passes a request on to a provider's own Messages API, and writes its reply.

use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::{Value, json};

use super::error::error_object;
use crate::http::api::Caller;
use crate::http::dialects::relay::{self, empty_field};
use crate::http::dialects::reply::{DialectEncoder, Frames, RunOutput};
use crate::http::error::{ApiError, Result};
use crate::model::{Event, Outcome};
use crate::upstream::Call;

/// They choose the form of the request and of the reply.
const PASSED_HEADERS: [&str; 2] = ["anthropic-version", "anthropic-beta"];

pub async fn prepare(caller: &Caller, headers: &HeaderMap, call: &mut Call) -> Result<()> {
    for name in PASSED_HEADERS {
        headers.get_all(name).iter().for_each(|value| _ = call.headers.append(name, value.clone()));
    }
    relay::check_key(caller, &call.body).await
}

#[derive(Default)]
pub struct RelayedEncoder {
    has_sent_error: bool,
}

#[derive(Default, Deserialize)]
struct Heading {
    r#type: String,
}

impl DialectEncoder for RelayedEncoder {
    fn start(&mut self, _: &mut Frames) {}

    fn event(&mut self, _: u64, event: &Event, frames: &mut Frames) {
        match event {
            Event::Chunk(chunk) => {
                let Heading { r#type: kind } = serde_json::from_str(chunk.get()).unwrap_or_default();
                self.has_sent_error |= kind == "error";
                relay::forward(&kind, chunk.get(), frames);
            }
            Event::Completion(whole) => {
                write_as_events(serde_json::from_str(whole.get()).unwrap_or_default(), frames)
            }
            _ => {}
        }
    }

    fn keep_alive(&mut self, frames: &mut Frames) {
        frames.named("ping", &json!({}));
    }

    fn end(&mut self, _: Option<u64>, outcome: &Outcome, frames: &mut Frames) {
        if let Some(error) = ApiError::of_outcome(outcome).filter(|_| !self.has_sent_error) {
            relay::forward("error", &error_json(&error), frames);
        }
    }

    fn final_json(&mut self, output: RunOutput) -> String {
        output.error().map_or_else(|| relay::whole_reply(output.answer), |error| error_json(&error))
    }
}

/// The provider's own error, if it has Anthropic's shape.
fn error_json(error: &ApiError) -> String {
    let own = serde_json::from_str::<Value>(error.to_json().get()).ok().filter(|own| own["type"] == "error");
    own.unwrap_or_else(|| json!({ "type": "error", "error": error_object(error.status, &error.body) }))
        .to_string()
}

/// For a client that reads as a stream what the provider sent whole.
fn write_as_events(mut message: Value, frames: &mut Frames) {
    let mut content = empty_field(&mut message, "content", json!([]));
    let [reason, sequence] =
        ["stop_reason", "stop_sequence"].map(|field| empty_field(&mut message, field, ()));
    frames.named("message_start", &json!({ "message": message }));
    for (index, block) in content.as_array_mut().into_iter().flatten().enumerate() {
        let deltas = match block["type"].as_str() {
            Some("text") => vec![json!({ "type": "text_delta", "text": empty_field(block, "text", "") })],
            Some("thinking") => vec![
                json!({ "type": "thinking_delta", "thinking": empty_field(block, "thinking", "") }),
                json!({ "type": "signature_delta", "signature": empty_field(block, "signature", "") }),
            ],
            Some("tool_use") => {
                let input = empty_field(block, "input", json!({})).to_string();
                vec![json!({ "type": "input_json_delta", "partial_json": input })]
            }
            _ => Vec::new(),
        };
        frames.named("content_block_start", &json!({ "index": index, "content_block": block }));
        for delta in deltas {
            frames.named("content_block_delta", &json!({ "index": index, "delta": delta }));
        }
        frames.named("content_block_stop", &json!({ "index": index }));
    }
    let delta = json!({ "stop_reason": reason, "stop_sequence": sequence });
    frames.named("message_delta", &json!({ "delta": delta, "usage": message["usage"] }));
    frames.named("message_stop", &json!({}));
}

//! Writes the reply of a provider's own Responses API.

use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::http::dialects::relay::{self, empty_field};
use crate::http::dialects::reply::{DialectEncoder, Frames, RunOutput};
use crate::http::error::ApiError;
use crate::http::json::raw;
use crate::model::{Event, Outcome};

#[derive(Default)]
pub struct RelayedEncoder {
    /// The client already has the events up to this sequence number.
    starting_after: Option<u64>,
    last_sequence: Option<u64>,
    /// The response as the provider last sent it.
    response: Option<Map<String, Value>>,
    has_sent_error: bool,
}

#[derive(Default, Deserialize)]
struct Heading {
    r#type: String,
    sequence_number: Option<u64>,
    response: Option<Map<String, Value>>,
}

impl RelayedEncoder {
    pub fn new(starting_after: Option<u64>) -> Self {
        Self { starting_after, ..Self::default() }
    }

    fn next_sequence(&self) -> u64 {
        self.last_sequence.map_or(0, |last| last.saturating_add(1))
    }

    fn forward(&mut self, data: &str, frames: &mut Frames) {
        let Heading { r#type: kind, sequence_number, response } =
            serde_json::from_str(data).unwrap_or_default();
        self.last_sequence = Some(sequence_number.unwrap_or(self.next_sequence()));
        self.response = response.or(self.response.take());
        self.has_sent_error |= ["error", "response.failed"].contains(&kind.as_str());
        if self.last_sequence > self.starting_after {
            relay::forward(&kind, data, frames);
        }
    }

    /// Writes an event that the provider did not send.
    fn emit(&mut self, name: &str, mut fields: Value, frames: &mut Frames) {
        (fields["type"], fields["sequence_number"]) = (name.into(), self.next_sequence().into());
        self.forward(&fields.to_string(), frames);
    }

    /// For a client that reads as a stream what the provider sent whole.
    fn write_as_events(&mut self, response: &Value, frames: &mut Frames) {
        let mut begun = response.clone();
        let output = empty_field(&mut begun, "output", json!([]));
        empty_field(&mut begun, "status", "in_progress");
        empty_field(&mut begun, "usage", ());
        self.emit("response.created", json!({ "response": begun }), frames);
        for (index, item) in output.as_array().into_iter().flatten().enumerate() {
            self.write_item(index, item, frames);
        }
        let last =
            if response["status"] == "incomplete" { "response.incomplete" } else { "response.completed" };
        self.emit(last, json!({ "response": response }), frames);
    }

    fn write_item(&mut self, index: usize, item: &Value, frames: &mut Frames) {
        let mut emit = |name: &str, mut fields: Value| {
            (fields["output_index"], fields["item_id"]) = (index.into(), item["id"].clone());
            self.emit(&format!("response.{name}"), fields, frames);
        };
        let mut begun = item.clone();
        let (parts, arguments) = match item["type"].as_str() {
            Some("message") => (empty_field(&mut begun, "content", json!([])), Value::Null),
            Some("function_call") => (Value::Null, empty_field(&mut begun, "arguments", "")),
            _ => (Value::Null, Value::Null),
        };
        emit("output_item.added", json!({ "item": begun }));
        for (at, part) in parts.as_array().into_iter().flatten().enumerate() {
            let mut begun = part.clone();
            let text = empty_field(&mut begun, "text", "");
            emit("content_part.added", json!({ "content_index": at, "part": begun }));
            if text.is_string() {
                emit("output_text.delta", json!({ "content_index": at, "delta": text, "logprobs": [] }));
                emit("output_text.done", json!({ "content_index": at, "text": text, "logprobs": [] }));
            }
            emit("content_part.done", json!({ "content_index": at, "part": part }));
        }
        if arguments.is_string() {
            emit("function_call_arguments.delta", json!({ "delta": arguments }));
            emit("function_call_arguments.done", json!({ "name": item["name"], "arguments": arguments }));
        }
        emit("output_item.done", json!({ "item": item }));
    }
}

impl DialectEncoder for RelayedEncoder {
    fn start(&mut self, _: &mut Frames) {}

    fn event(&mut self, _: u64, event: &Event, frames: &mut Frames) {
        match event {
            Event::Chunk(chunk) => self.forward(chunk.get(), frames),
            Event::Completion(whole) => {
                self.write_as_events(&serde_json::from_str(whole.get()).unwrap_or_default(), frames)
            }
            _ => {}
        }
    }

    fn keep_alive(&mut self, frames: &mut Frames) {
        match self.last_sequence.max(self.starting_after) {
            Some(last) => frames.named("keepalive", &json!({ "sequence_number": last })),
            // OpenAI's SDKs refuse any event before `response.created`. A comment is safe in a stream with no ids.
            None => frames.line(": waiting"),
        }
    }

    fn end(&mut self, _: Option<u64>, outcome: &Outcome, frames: &mut Frames) {
        let Some(error) = ApiError::of_outcome(outcome).filter(|_| !self.has_sent_error) else { return };
        // The specification puts an error's fields at the top level, while SDKs raise only for an `error` object.
        let body = json!(error.body);
        let fields = json!({ "error": body, "code": body["code"], "message": body["message"], "param": body["param"] });
        self.emit("error", fields, frames);
        if let Some(mut response) = self.response.take() {
            mark_unfinished(&mut response, outcome);
            self.emit("response.failed", json!({ "response": response }), frames);
        }
    }

    fn final_json(&mut self, output: RunOutput) -> String {
        output.error().map_or_else(|| relay::whole_reply(output.answer), |error| error.to_json().to_string())
    }

    fn current_json(&mut self, RunOutput { answer, outcome, .. }: RunOutput) -> String {
        let Some(outcome @ (Outcome::Failed(_) | Outcome::Cancelled)) = outcome else {
            return relay::whole_reply(answer);
        };
        let mut response = answer.chunks.into_completion();
        mark_unfinished(&mut response, &outcome);
        raw(&response).to_string()
    }
}

/// Gives a response the end of its run, unless the provider has said itself that it failed.
fn mark_unfinished(response: &mut Map<String, Value>, outcome: &Outcome) {
    if response.get("status").is_some_and(|status| status == "failed") {
        return;
    }
    let error = outcome.failure().map(|failure| ApiError::from(failure.clone()).body);
    response.insert("status".into(), if error.is_some() { "failed" } else { "cancelled" }.into());
    response.insert("error".into(), json!(error));
}

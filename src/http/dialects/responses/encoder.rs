//! Writes a run as a response object, or as a stream of its events.

use serde_json::{Map, Value, json};

use super::object::{Item, ItemId, ResponseBuilder, Text};
use crate::http::dialects::reply::{DialectEncoder, Frames, RunOutput};
use crate::http::error::ApiError;
use crate::http::json::raw;
use crate::model::{CallKind, Event, Finish, FunctionCall, Outcome, Usage, pieces};
use crate::store::{Answer, RunInfo};

pub struct ResponsesEncoder {
    builder: ResponseBuilder,
    output: Vec<Item>,
    /// The open items, each with its index in `output` and its text so far. The whole answer is one message item.
    reasoning: Option<(usize, String)>,
    message: Option<(usize, String)>,
    next_sequence: u64,
    /// The client already has the events up to this sequence number.
    starting_after: Option<u64>,
}

impl ResponsesEncoder {
    pub fn new(run: &RunInfo, settings: Map<String, Value>, starting_after: Option<u64>) -> Self {
        let builder = ResponseBuilder { run: run.clone(), settings };
        Self { builder, output: Vec::new(), reasoning: None, message: None, next_sequence: 0, starting_after }
    }

    fn add_reasoning(&mut self, delta: &str, frames: &mut Frames) {
        let (index, mut text) = self.reasoning.take().unwrap_or_else(|| {
            let index = self.add_item(self.builder.reasoning(self.output.len(), None), frames);
            let part = Text::Summary { text: String::new() };
            self.summary_event(index, "part.added", json!({ "part": part }), frames);
            (index, String::new())
        });
        self.summary_event(index, "text.delta", json!({ "delta": delta }), frames);
        text.push_str(delta);
        self.reasoning = Some((index, text));
    }

    fn close_reasoning(&mut self, frames: &mut Frames) {
        let Some((index, text)) = self.reasoning.take() else { return };
        self.summary_event(index, "text.done", json!({ "text": text }), frames);
        let part = Text::Summary { text: text.clone() };
        self.summary_event(index, "part.done", json!({ "part": part }), frames);
        self.finish_item(index, self.builder.reasoning(index, Some(text)), frames);
    }

    /// Emits a delta, and returns the message's text so far, which the caller must update.
    fn add_text(&mut self, delta: &str, frames: &mut Frames) -> &mut String {
        self.close_reasoning(frames);
        let (index, text) = self.message.take().unwrap_or_else(|| {
            let index = self.add_item(self.builder.message(None, None), frames);
            let part = Text::output(String::new());
            self.text_event(index, "content_part.added", json!({ "part": part }), frames);
            (index, String::new())
        });
        self.text_event(index, "output_text.delta", json!({ "delta": delta, "logprobs": [] }), frames);
        &mut self.message.insert((index, text)).1
    }

    fn close_items(&mut self, outcome: &Outcome, frames: &mut Frames) {
        self.close_reasoning(frames);
        let Some((index, text)) = self.message.take() else { return };
        self.text_event(index, "output_text.done", json!({ "text": text, "logprobs": [] }), frames);
        self.text_event(index, "content_part.done", json!({ "part": Text::output(text.clone()) }), frames);
        self.finish_item(index, self.builder.message(Some(text), Some(outcome)), frames);
    }

    fn call(&mut self, number: usize, call: &FunctionCall, frames: &mut Frames) {
        self.close_items(&Outcome::Done { finish: Finish::Calls, usage: Usage::default() }, frames);
        let begun = FunctionCall { arguments: String::new(), ..call.clone() };
        let index = self.add_item(self.builder.call(number, begun, "in_progress"), frames);
        let streamed = match call.kind {
            CallKind::Function => {
                Some(("function_call_arguments", json!({ "name": call.name, "arguments": call.arguments })))
            }
            CallKind::Custom => Some(("custom_tool_call_input", json!({ "input": call.arguments }))),
            CallKind::ToolSearch => None,
        };
        if let Some((name, done)) = streamed {
            for piece in pieces(&call.arguments) {
                self.item_event(
                    ItemId::Call(number),
                    index,
                    &format!("{name}.delta"),
                    json!({ "delta": piece }),
                    frames,
                );
            }
            self.item_event(ItemId::Call(number), index, &format!("{name}.done"), done, frames);
        }
        self.finish_item(index, self.builder.call(number, call.clone(), "completed"), frames);
    }

    fn add_item(&mut self, item: Item, frames: &mut Frames) -> usize {
        let index = self.output.len();
        self.emit("response.output_item.added", json!({ "output_index": index, "item": item }), frames);
        self.output.push(item);
        index
    }

    fn finish_item(&mut self, index: usize, item: Item, frames: &mut Frames) {
        self.emit("response.output_item.done", json!({ "output_index": index, "item": item }), frames);
        self.output[index] = item;
    }

    fn summary_event(&mut self, index: usize, name: &str, mut fields: Value, frames: &mut Frames) {
        fields["summary_index"] = 0.into();
        let name = format!("reasoning_summary_{name}");
        self.item_event(ItemId::Reasoning(index), index, &name, fields, frames);
    }

    fn text_event(&mut self, index: usize, name: &str, mut fields: Value, frames: &mut Frames) {
        fields["content_index"] = 0.into();
        self.item_event(ItemId::Message, index, name, fields, frames);
    }

    fn item_event(&mut self, item: ItemId, index: usize, name: &str, mut fields: Value, frames: &mut Frames) {
        (fields["item_id"], fields["output_index"]) = (self.builder.item_id(item).into(), index.into());
        self.emit(&format!("response.{name}"), fields, frames);
    }

    fn emit(&mut self, name: &str, mut fields: Value, frames: &mut Frames) {
        if Some(self.next_sequence) > self.starting_after {
            fields["sequence_number"] = self.next_sequence.into();
            frames.named(name, &fields);
        }
        self.next_sequence += 1;
    }
}

impl DialectEncoder for ResponsesEncoder {
    fn set_model(&mut self, model: &str) {
        model.clone_into(&mut self.builder.run.model);
    }

    fn start(&mut self, frames: &mut Frames) {
        for name in ["response.created", "response.in_progress"] {
            self.emit(name, json!({ "response": self.builder.response(&[], None) }), frames);
        }
    }

    fn event(&mut self, _: u64, event: &Event, frames: &mut Frames) {
        match event {
            Event::Text(text) => self.add_text(text, frames).push_str(text),
            // A delta cannot be taken back, so the new attempt starts a paragraph. The finished item omits the old text.
            Event::Retract(bytes) => {
                let text = self.add_text("\n\n", frames);
                text.truncate(text.floor_char_boundary(text.len().saturating_sub(*bytes)));
            }
            Event::Reasoning(text) => self.add_reasoning(text, frames),
            Event::Call(number, call) => self.call(*number, call, frames),
            // This dialect cannot show the other events, and a long series of them must not look like a dead connection.
            _ => self.keep_alive(frames),
        }
    }

    /// Repeats the last sequence number, since a replay must have the same numbers without the keep-alives.
    fn keep_alive(&mut self, frames: &mut Frames) {
        let last = self.next_sequence.saturating_sub(1).max(self.starting_after.unwrap_or_default());
        frames.named("keepalive", &json!({ "sequence_number": last }));
    }

    fn prevent_retry(&mut self, _: Option<u64>, frames: &mut Frames) {
        if self.output.is_empty() {
            self.add_text("", frames);
        }
    }

    fn end(&mut self, _: Option<u64>, outcome: &Outcome, frames: &mut Frames) {
        self.close_items(outcome, frames);
        let response = self.builder.response(&self.output, Some(outcome));
        let (mut status, response) = (response.status, json!(response));
        if let Some(error) = ApiError::of_outcome(outcome) {
            // The specification puts an error's fields at the top level, while SDKs raise only for an `error` object.
            let mut fields = json!({ "error": error.body });
            for name in ["code", "message", "param"] {
                fields[name] = fields["error"][name].clone();
            }
            self.emit("error", fields, frames);
            status = "failed";
        }
        self.emit(&format!("response.{status}"), json!({ "response": response }), frames);
    }

    /// A failed response has no `output`, so that an SDK's `output_text` raises an error instead of giving half an answer.
    fn final_json(&mut self, output: RunOutput) -> String {
        let Some(error) = output.error() else { return self.current_json(output) };
        let response = self.builder.response(&[], output.outcome.as_ref());
        json!({ "id": response.id, "object": "response", "status": response.status, "error": error.body })
            .to_string()
    }

    fn current_json(&mut self, RunOutput { answer, outcome, is_queued, .. }: RunOutput) -> String {
        let (Answer { text, reasoning, calls, .. }, builder) = (answer, &self.builder);
        let mut output =
            Vec::from_iter((!reasoning.is_empty()).then(|| builder.reasoning(0, Some(reasoning))));
        output.extend((!text.is_empty()).then(|| builder.message(Some(text), outcome.as_ref())));
        let calls = calls.into_iter().enumerate();
        output.extend(calls.map(|(index, call)| builder.call(index, call, "completed")));
        let mut response = builder.response(&output, outcome.as_ref());
        if is_queued && outcome.is_none() {
            response.status = "queued";
        }
        raw(&response).to_string()
    }
}

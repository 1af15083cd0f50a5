//! A run as a response, whole or in events.

use serde_json::{Map, Value, json};

use super::object::{Heading, Item, ItemId, Text};
use crate::http::error::ApiError;
use crate::http::extract::raw;
use crate::http::reply::{Frames, Voice, Whole};
use crate::store::{Answer, RunHead};
use crate::turn::{Event, Finish, FunctionCall, Outcome, Usage};

pub struct Responses {
    heading: Heading,
    output: Vec<Item>,
    /// The open items, by their place in `output`, with their text so far. All the answer is one message.
    reasoning: Option<(usize, String)>,
    message: Option<(usize, String)>,
    events: u64,
    /// The client has the events up to this one.
    starting_after: Option<u64>,
}

impl Responses {
    pub fn new(run: &RunHead, settings: Map<String, Value>, starting_after: Option<u64>) -> Self {
        let heading = Heading { run: run.clone(), settings };
        Self { heading, output: Vec::new(), reasoning: None, message: None, events: 0, starting_after }
    }

    fn think(&mut self, delta: &str, frames: &mut Frames) {
        let (index, mut text) = self.reasoning.take().unwrap_or_else(|| {
            let index = self.add_item(self.heading.reasoning(self.output.len(), None), frames);
            self.about_summary(
                index,
                "part.added",
                json!({ "part": Text::Summary { text: String::new() } }),
                frames,
            );
            (index, String::new())
        });
        self.about_summary(index, "text.delta", json!({ "delta": delta }), frames);
        text.push_str(delta);
        self.reasoning = Some((index, text));
    }

    fn close_reasoning(&mut self, frames: &mut Frames) {
        let Some((index, text)) = self.reasoning.take() else { return };
        self.about_summary(index, "text.done", json!({ "text": text }), frames);
        self.about_summary(
            index,
            "part.done",
            json!({ "part": Text::Summary { text: text.clone() } }),
            frames,
        );
        self.finish_item(index, self.heading.reasoning(index, Some(text)), frames);
    }

    /// Returns the text so far, for the caller to change.
    fn say(&mut self, delta: &str, frames: &mut Frames) -> &mut String {
        self.close_reasoning(frames);
        let (index, text) = self.message.take().unwrap_or_else(|| {
            let index = self.add_item(self.heading.message(None, None), frames);
            self.about_text(
                index,
                "content_part.added",
                json!({ "part": Text::output(String::new()) }),
                frames,
            );
            (index, String::new())
        });
        self.about_text(index, "output_text.delta", json!({ "delta": delta, "logprobs": [] }), frames);
        &mut self.message.insert((index, text)).1
    }

    fn close_items(&mut self, outcome: &Outcome, frames: &mut Frames) {
        self.close_reasoning(frames);
        let Some((index, text)) = self.message.take() else { return };
        self.about_text(index, "output_text.done", json!({ "text": text, "logprobs": [] }), frames);
        self.about_text(index, "content_part.done", json!({ "part": Text::output(text.clone()) }), frames);
        self.finish_item(index, self.heading.message(Some(text), Some(outcome)), frames);
    }

    fn call(&mut self, number: usize, call: &FunctionCall, frames: &mut Frames) {
        self.close_items(&Outcome::Done { finish: Finish::Calls, usage: Usage::default() }, frames);
        let begun = FunctionCall { id: call.id.clone(), name: call.name.clone(), arguments: String::new() };
        let (index, item) =
            (self.add_item(self.heading.call(number, begun, "in_progress"), frames), ItemId::Call(number));
        self.about(item, index, "function_call_arguments.delta", json!({ "delta": call.arguments }), frames);
        self.about(
            item,
            index,
            "function_call_arguments.done",
            json!({ "name": call.name, "arguments": call.arguments }),
            frames,
        );
        self.finish_item(index, self.heading.call(number, call.clone(), "completed"), frames);
    }

    fn add_item(&mut self, item: Item, frames: &mut Frames) -> usize {
        let index = self.output.len();
        self.tell("response.output_item.added", json!({ "output_index": index, "item": item }), frames);
        self.output.push(item);
        index
    }

    fn finish_item(&mut self, index: usize, item: Item, frames: &mut Frames) {
        self.tell("response.output_item.done", json!({ "output_index": index, "item": item }), frames);
        self.output[index] = item;
    }

    fn about_summary(&mut self, index: usize, what: &str, mut fields: Value, frames: &mut Frames) {
        fields["summary_index"] = 0.into();
        self.about(ItemId::Reasoning(index), index, &format!("reasoning_summary_{what}"), fields, frames);
    }

    fn about_text(&mut self, index: usize, what: &str, mut fields: Value, frames: &mut Frames) {
        fields["content_index"] = 0.into();
        self.about(ItemId::Message, index, what, fields, frames);
    }

    fn about(&mut self, item: ItemId, index: usize, what: &str, mut fields: Value, frames: &mut Frames) {
        (fields["item_id"], fields["output_index"]) = (self.heading.item_id(item).into(), index.into());
        self.tell(&format!("response.{what}"), fields, frames);
    }

    fn tell(&mut self, name: &str, mut fields: Value, frames: &mut Frames) {
        if Some(self.events) > self.starting_after {
            fields["sequence_number"] = self.events.into();
            frames.named(name, &fields);
        }
        self.events += 1;
    }
}

impl Voice for Responses {
    fn open(&mut self, frames: &mut Frames) {
        for name in ["response.created", "response.in_progress"] {
            self.tell(name, json!({ "response": self.heading.response(&[], None) }), frames);
        }
    }

    fn event(&mut self, _: u64, event: &Event, frames: &mut Frames) {
        match event {
            Event::Text(text) => self.say(text, frames).push_str(text),
            // A delta cannot be taken back, so the new attempt starts a paragraph. The finished item has it alone.
            Event::Retract(bytes) => {
                let text = self.say("\n\n", frames);
                text.truncate(text.floor_char_boundary(text.len().saturating_sub(*bytes)));
            }
            Event::Reasoning(text) => self.think(text, frames),
            Event::Call(number, call) => self.call(*number, call, frames),
            // A long run of these would otherwise look like a dead connection.
            _ => self.keep_alive(frames),
        }
    }

    /// It has no number of its own, since a replay may lack it.
    fn keep_alive(&mut self, frames: &mut Frames) {
        let last = self.events.saturating_sub(1).max(self.starting_after.unwrap_or_default());
        frames.named("keepalive", &json!({ "sequence_number": last }));
    }

    fn prevent_retry(&mut self, _: Option<u64>, frames: &mut Frames) {
        if self.output.is_empty() {
            self.say("", frames);
        }
    }

    fn end(&mut self, _: Option<u64>, outcome: &Outcome, frames: &mut Frames) {
        self.close_items(outcome, frames);
        let response = self.heading.response(&self.output, Some(outcome));
        let (mut status, response) = (response.status, json!(response));
        if let Some(error) = ApiError::of_outcome(outcome) {
            // The specification has its fields at the top, while SDKs raise only for an `error` object.
            let mut fields = json!({ "error": error.body });
            ["code", "message", "param"]
                .into_iter()
                .for_each(|name| fields[name] = fields["error"][name].clone());
            self.tell("error", fields, frames);
            status = "failed";
        }
        self.tell(&format!("response.{status}"), json!({ "response": response }), frames);
    }

    /// With no `output`, an SDK's `output_text` raises an error where it would give half an answer.
    fn whole(&mut self, whole: Whole) -> String {
        let Some(error) = whole.error() else { return self.so_far(whole) };
        let response = self.heading.response(&[], whole.outcome.as_ref());
        json!({ "id": response.id, "object": "response", "status": response.status, "error": error.body })
            .to_string()
    }

    fn so_far(&mut self, Whole { answer, outcome, is_queued, .. }: Whole) -> String {
        let (Answer { text, reasoning, calls, .. }, heading) = (answer, &self.heading);
        let mut output =
            Vec::from_iter((!reasoning.is_empty()).then(|| heading.reasoning(0, Some(reasoning))));
        output.extend((!text.is_empty()).then(|| heading.message(Some(text), outcome.as_ref())));
        output.extend(
            calls.into_iter().enumerate().map(|(index, call)| heading.call(index, call, "completed")),
        );
        let mut response = heading.response(&output, outcome.as_ref());
        if is_queued && outcome.is_none() {
            response.status = "queued";
        }
        raw(&response).to_string()
    }
}

//! A run's events with each stretch of text joined into one, which is how they are kept once they cannot be replayed.

use std::collections::VecDeque;

use serde_json::Value;
use serde_json::value::{RawValue, to_raw_value};

use crate::model::{Event, MergedChunks};

/// In a larger input of a tool, such as a whole file, each string is cut to [`KEPT_STRING_BYTES`].
const MAX_INPUT_BYTES: usize = 16 * 1024;
const KEPT_STRING_BYTES: usize = 2048;

#[derive(Default)]
pub(super) struct Folded {
    pub events: VecDeque<Event>,
    /// How many bytes the events retract from the text before them.
    retracted: usize,
    chunks: MergedChunks,
}

impl Folded {
    pub fn push(&mut self, event: Event) {
        match (self.events.back_mut(), event) {
            (Some(Event::Text(text)), Event::Text(more))
            | (Some(Event::Reasoning(text)), Event::Reasoning(more)) => text.push_str(&more),
            (_, Event::Retract(bytes)) => self.retract(bytes),
            (_, Event::Chunk(chunk)) => self.chunks.add(&chunk),
            (_, Event::ToolUse { id, name, input }) => {
                self.events.push_back(Event::ToolUse { id, name, input: input.and_then(shorten) })
            }
            (_, event) => self.events.push_back(event),
        }
    }

    /// Events that add the same to an answer as all that were pushed.
    pub fn into_events(self) -> Vec<Event> {
        let chunks = (!self.chunks.is_empty()).then(|| Event::Chunk(self.chunks.to_raw()));
        [Event::Retract(self.retracted)].into_iter().chain(self.events).chain(chunks).collect()
    }

    /// The events, with the reasoning and the text of a provider's chunks.
    pub fn into_readable(mut self) -> VecDeque<Event> {
        self.events.extend([Event::Reasoning(self.chunks.reasoning()), Event::Text(self.chunks.text())]);
        self.events
    }

    fn retract(&mut self, mut bytes: usize) {
        for event in self.events.iter_mut().rev() {
            if let Event::Text(text) = event {
                let kept = text.floor_char_boundary(text.len().saturating_sub(bytes));
                bytes = bytes.saturating_sub(text.len());
                text.truncate(kept);
            }
            if bytes == 0 {
                return;
            }
        }
        self.retracted += bytes;
    }
}

fn shorten(input: Box<RawValue>) -> Option<Box<RawValue>> {
    if input.get().len() <= MAX_INPUT_BYTES {
        return Some(input);
    }
    let mut value = serde_json::from_str(input.get()).ok()?;
    cut_strings(&mut value);
    to_raw_value(&value).ok().filter(|shorter| shorter.get().len() <= MAX_INPUT_BYTES)
}

fn cut_strings(value: &mut Value) {
    match value {
        Value::String(text) if text.len() > KEPT_STRING_BYTES => {
            text.truncate(text.floor_char_boundary(KEPT_STRING_BYTES));
            text.push_str(" [cut short]");
        }
        Value::Array(items) => items.iter_mut().for_each(cut_strings),
        Value::Object(fields) => fields.values_mut().for_each(cut_strings),
        _ => {}
    }
}

#[cfg(test)]
#[test]
fn text_is_joined_around_tools_and_a_retraction_reaches_past_them() {
    let (text, mut folded) = (|text: &str| Event::Text(text.into()), Folded::default());
    let input =
        to_raw_value(&serde_json::json!({ "path": "a", "content": "é".repeat(MAX_INPUT_BYTES) })).ok();
    let tool = Event::ToolUse { id: "t".into(), name: "write".into(), input };
    for event in
        [text("x"), Event::Retract(3), text("a"), text("bc"), tool, text("d"), Event::Retract(2), text("e")]
    {
        folded.push(event);
    }
    let events = serde_json::to_value(folded.into_events()).unwrap();
    assert_eq!(
        [&events[0]["retract"], &events[1]["text"], &events[3]["text"]],
        [&Value::from(2), &"ab".into(), &"e".into()]
    );
    let kept = &events[2]["tool_use"]["input"];
    assert!(kept["path"] == "a" && kept["content"].as_str().unwrap().ends_with("é [cut short]"));
}

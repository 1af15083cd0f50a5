//! A provider's reply, which is stored unchanged.
//!
//! A client can read any run with or without streaming, so chunks convert to a completion and back.

mod named_events;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

use named_events::NamedEvents;

/// Fields of a delta whose value is complete. Any other string is a fragment to append.
const WHOLE_STRINGS: [&str; 4] = ["id", "name", "role", "type"];

/// An upstream's error response, which the client gets unchanged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RelayedError {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

/// Consecutive streaming chunks, merged into one. A stream has either a chat's `fields` or another dialect's `events`.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct MergedChunks {
    fields: Map<String, Value>,
    events: NamedEvents,
}

impl MergedChunks {
    /// Converts a completion to a single chunk. Any other reply stays as it is.
    pub fn of_completion(completion: &RawValue) -> Self {
        let mut chunk =
            Self { fields: serde_json::from_str(completion.get()).unwrap_or_default(), ..Self::default() };
        if !chunk.fields.contains_key("choices") {
            return chunk;
        }
        chunk.rename("message", "delta", "chat.completion.chunk");
        for delta in chunk.choices().filter_map(|choice| choice.get_mut("delta")) {
            for (index, call) in calls(delta).enumerate() {
                call.insert("index".into(), index.into());
            }
        }
        chunk
    }

    pub fn add(&mut self, chunk: &RawValue) {
        match serde_json::from_str(chunk.get()).unwrap_or_default() {
            event if NamedEvents::takes(&event) => self.events.add(event),
            Value::Object(chunk) => merge_fields(&mut self.fields, chunk, false),
            _ => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.fields.is_empty() && self.events.is_empty()
    }

    pub fn to_raw(&self) -> Box<RawValue> {
        let raw = if self.events.is_empty() {
            to_raw_value(&self.fields)
        } else {
            to_raw_value(&self.events.to_chunk())
        };
        raw.unwrap_or_default()
    }

    /// The whole reply, in the dialect of the stream.
    pub fn into_completion(mut self) -> Map<String, Value> {
        if !self.events.is_empty() {
            return self.events.into_reply();
        }
        self.rename("delta", "message", "chat.completion");
        for message in self.choices().filter_map(|choice| choice.get_mut("message")) {
            calls(message).for_each(|call| drop(call.remove("index")));
            if let Some(message) = message.as_object_mut() {
                message.entry("role").or_insert(json!("assistant"));
                message.entry("content").or_insert(Value::Null);
            }
        }
        self.fields
    }

    /// The answer's text, which in a chat is that of the first choice.
    pub fn text(&self) -> String {
        let text = self.fields.get("choices").and_then(|choices| choices[0]["delta"]["content"].as_str());
        text.map_or_else(|| self.events.text(), String::from)
    }

    /// Empty unless the chunks are those of a chat completion.
    pub fn reasoning(&self) -> String {
        let delta = self.fields.get("choices").map(|choices| &choices[0]["delta"]);
        delta
            .and_then(|it| it["reasoning_content"].as_str().or(it["reasoning"].as_str()))
            .unwrap_or_default()
            .into()
    }

    fn rename(&mut self, old: &str, new: &str, object: &str) {
        self.fields.insert("object".into(), object.into());
        for choice in self.choices() {
            let body = choice.remove(old);
            choice.extend(body.map(|body| (new.into(), body)));
        }
    }

    fn choices(&mut self) -> impl Iterator<Item = &mut Map<String, Value>> {
        objects(self.fields.get_mut("choices"))
    }
}

fn calls(message: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    objects(message.get_mut("tool_calls"))
}

fn objects(list: Option<&mut Value>) -> impl Iterator<Item = &mut Map<String, Value>> {
    list.and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

/// Merges `next` into `whole`. With `appends`, strings and lists are appended instead of replaced.
fn merge_fields(whole: &mut Map<String, Value>, next: Map<String, Value>, appends: bool) {
    for (key, value) in next {
        let appends =
            (appends || key == "delta" || key == "logprobs") && !WHOLE_STRINGS.contains(&key.as_str());
        let merges_list = appends || key == "choices";
        match (whole.entry(key).or_insert(Value::Null), value) {
            (Value::Object(whole), Value::Object(next)) => merge_fields(whole, next, appends),
            (Value::Array(whole), Value::Array(next)) if merges_list => merge_items(whole, next, appends),
            (Value::String(whole), Value::String(next)) if appends || next.is_empty() => {
                whole.push_str(&next)
            }
            (_, Value::Null) => {}
            (whole, next) => *whole = next,
        }
    }
}

fn merge_items(whole: &mut Vec<Value>, next: Vec<Value>, appends: bool) {
    for item in next {
        let earlier =
            item.get("index").and_then(|index| whole.iter_mut().rfind(|earlier| earlier["index"] == *index));
        match (earlier, item) {
            (Some(Value::Object(earlier)), Value::Object(item)) => merge_fields(earlier, item, appends),
            (_, item) => whole.push(item),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(chunks: &[Value]) -> MergedChunks {
        let mut whole = MergedChunks::default();
        chunks.iter().for_each(|chunk| whole.add(&to_raw_value(chunk).unwrap()));
        whole
    }

    #[test]
    fn chunks_give_the_same_completion_however_they_are_grouped() {
        let call = |index, id: &str, name: &str, arguments: &str| json!({ "role": "assistant", "tool_calls": [{ "index": index, "id": id, "function": { "name": name, "arguments": arguments } }] });
        let chunks = [
            json!({ "id": "c", "choices": [{ "index": 0, "delta": call(0, "a", "f", "{"), "finish_reason": null }] }),
            json!({ "id": "c", "choices": [{ "index": 1, "delta": { "content": "x" }, "logprobs": { "content": [1] } }] }),
            json!({ "id": "c", "choices": [{ "index": 0, "delta": call(1, "b", "g", "[]") }] }),
            json!({ "id": "c", "choices": [{ "index": 0, "delta": call(0, "", "", "}"), "finish_reason": "tool_calls" }] }),
            json!({ "id": "c", "choices": [{ "index": 1, "delta": { "content": "y" }, "logprobs": { "content": [2] } }] }),
            json!({ "id": "c", "choices": [], "usage": { "total_tokens": 3 } }),
        ];
        let calls = json!([
            { "id": "a", "function": { "name": "f", "arguments": "{}" } },
            { "id": "b", "function": { "name": "g", "arguments": "[]" } },
        ]);
        let expected = json!({ "id": "c", "object": "chat.completion", "usage": { "total_tokens": 3 }, "choices": [
            { "index": 0, "finish_reason": "tool_calls", "message": { "role": "assistant", "content": null, "tool_calls": calls } },
            { "index": 1, "logprobs": { "content": [1, 2] }, "message": { "role": "assistant", "content": "xy" } },
        ] });
        for cut in 0..chunks.len() {
            let halves = [&chunks[..cut], &chunks[cut..]].map(|half| Value::Object(merged(half).fields));
            assert_eq!(Value::Object(merged(&halves).into_completion()), expected, "{cut}");
        }
        let as_chunk = MergedChunks::of_completion(&to_raw_value(&expected).unwrap());
        assert_eq!(as_chunk.fields["choices"][0]["delta"]["tool_calls"][1]["index"], 1);
        assert_eq!(Value::Object(as_chunk.into_completion()), expected);
    }
}

//! A provider's own reply, which is kept as it came. A run can be read streaming or not, so each form gives the other.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

/// In a delta, every other string is a piece of a longer one.
const WHOLE_STRINGS: [&str; 4] = ["id", "name", "role", "type"];

/// An upstream's refusal, for the client to get unchanged.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

/// Consecutive chunks as one.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Chunks(Map<String, Value>);

impl Chunks {
    /// A whole completion as the one chunk of a stream.
    pub fn of_completion(completion: &RawValue) -> Self {
        let mut chunk = Self(serde_json::from_str(completion.get()).unwrap_or_default());
        chunk.rename("message", "delta", "chat.completion.chunk");
        for delta in chunk.choices().filter_map(|choice| choice.get_mut("delta")) {
            calls(delta)
                .enumerate()
                .for_each(|(index, call)| drop(call.insert("index".into(), index.into())));
        }
        chunk
    }

    pub fn add(&mut self, chunk: &RawValue) {
        merge_fields(&mut self.0, serde_json::from_str(chunk.get()).unwrap_or_default(), false);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_raw(&self) -> Box<RawValue> {
        serde_json::value::to_raw_value(&self.0).unwrap_or_default()
    }

    pub fn into_completion(mut self) -> Map<String, Value> {
        self.rename("delta", "message", "chat.completion");
        for message in self.choices().filter_map(|choice| choice.get_mut("message")) {
            calls(message).for_each(|call| drop(call.remove("index")));
            if let Some(message) = message.as_object_mut() {
                message.entry("role").or_insert(json!("assistant"));
                message.entry("content").or_insert(Value::Null);
            }
        }
        self.0
    }

    /// Of the first choice.
    pub fn text(&self) -> &str {
        self.0.get("choices").and_then(|choices| choices[0]["delta"]["content"].as_str()).unwrap_or_default()
    }

    fn rename(&mut self, old: &str, new: &str, object: &str) {
        self.0.insert("object".into(), object.into());
        for choice in self.choices() {
            let body = choice.remove(old);
            choice.extend(body.map(|body| (new.into(), body)));
        }
    }

    fn choices(&mut self) -> impl Iterator<Item = &mut Map<String, Value>> {
        objects(self.0.get_mut("choices"))
    }
}

fn calls(message: &mut Value) -> impl Iterator<Item = &mut Map<String, Value>> {
    objects(message.get_mut("tool_calls"))
}

fn objects(list: Option<&mut Value>) -> impl Iterator<Item = &mut Map<String, Value>> {
    list.and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

/// `is_piecewise` where values go on from the earlier ones, rather than replace them.
fn merge_fields(whole: &mut Map<String, Value>, next: Map<String, Value>, is_piecewise: bool) {
    for (key, value) in next {
        let is_piecewise =
            (is_piecewise || key == "delta" || key == "logprobs") && !WHOLE_STRINGS.contains(&key.as_str());
        let is_list_of_pieces = is_piecewise || key == "choices";
        match (whole.entry(key).or_insert(Value::Null), value) {
            (Value::Object(whole), Value::Object(next)) => merge_fields(whole, next, is_piecewise),
            (Value::Array(whole), Value::Array(next)) if is_list_of_pieces => {
                merge_items(whole, next, is_piecewise)
            }
            (Value::String(whole), Value::String(next)) if is_piecewise || next.is_empty() => {
                whole.push_str(&next)
            }
            (_, Value::Null) => {}
            (whole, next) => *whole = next,
        }
    }
}

fn merge_items(whole: &mut Vec<Value>, next: Vec<Value>, is_piecewise: bool) {
    for item in next {
        let earlier =
            item.get("index").and_then(|index| whole.iter_mut().rfind(|earlier| earlier["index"] == *index));
        match (earlier, item) {
            (Some(Value::Object(earlier)), Value::Object(item)) => merge_fields(earlier, item, is_piecewise),
            (_, item) => whole.push(item),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn merged(chunks: &[Value]) -> Chunks {
        let mut whole = Chunks::default();
        chunks.iter().for_each(|chunk| whole.add(&serde_json::value::to_raw_value(chunk).unwrap()));
        whole
    }

    #[test]
    fn chunks_give_the_same_completion_wherever_they_were_folded() {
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
            let halves = [&chunks[..cut], &chunks[cut..]].map(|half| Value::Object(merged(half).0));
            assert_eq!(Value::Object(merged(&halves).into_completion()), expected, "{cut}");
        }
        let as_chunk = Chunks::of_completion(&serde_json::value::to_raw_value(&expected).unwrap());
        assert_eq!(as_chunk.0["choices"][0]["delta"]["tool_calls"][1]["index"], 1);
        assert_eq!(Value::Object(as_chunk.into_completion()), expected);
    }
}

//! The events of a provider's stream in the Responses or Messages dialect, joined into the whole reply.

use serde_json::{Map, Value, json};

/// The `type` under which joined events are stored as one chunk.
const JOINED: &str = "joined_events";
/// The fields of a Messages delta that hold a fragment to append.
const FRAGMENTS: [&str; 3] = ["text", "thinking", "partial_json"];

/// Consecutive events, in which each series of deltas has become one.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct NamedEvents(Vec<Value>);

impl NamedEvents {
    /// A chat stream may have a `ping` or an `error` too, so those do not count.
    pub fn takes(event: &Value) -> bool {
        ["response.", "message_", "content_block_", JOINED].iter().any(|start| kind(event).starts_with(start))
    }

    pub fn add(&mut self, mut event: Value) {
        match kind(&event) {
            JOINED => return take_list(&mut event, "events").into_iter().for_each(|event| self.add(event)),
            // These repeat everything before them.
            "response.completed" | "response.incomplete" if !event["response"]["output"][0].is_null() => {
                self.0.clear()
            }
            _ => {}
        }
        if self.0.last_mut().and_then(|last| append_delta(last, &event)).is_none() {
            self.0.push(event);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_chunk(&self) -> Value {
        json!({ "type": JOINED, "events": self.0 })
    }

    /// The text of the deltas, for a reply that broke off.
    pub fn text(&self) -> String {
        let texts = self.0.iter().filter_map(|event| match kind(event) {
            "response.output_text.delta" => event["delta"].as_str(),
            _ => event["delta"]["text"].as_str(),
        });
        texts.collect()
    }

    pub fn into_reply(self) -> Map<String, Value> {
        let is_response = self.0.iter().any(|event| kind(event).starts_with("response."));
        if is_response { join_response(self.0) } else { join_message(self.0) }
    }
}

/// `None` unless `next` continues the delta in `last`.
fn append_delta(last: &mut Value, next: &Value) -> Option<()> {
    let place = ["type", "index", "output_index", "content_index", "summary_index"];
    let is_same = place.iter().all(|field| last[field] == next[field]);
    let path = match FRAGMENTS.iter().find(|field| next["delta"][field].is_string()) {
        Some(field) => format!("/delta/{field}"),
        None => "/delta".into(),
    };
    let Value::String(text) = last.pointer_mut(&path).filter(|_| is_same)? else { return None };
    text.push_str(next.pointer(&path)?.as_str()?);
    Some(())
}

/// The response's latest state. Until that has an output of its own, it gets the items that are finished.
fn join_response(events: Vec<Value>) -> Map<String, Value> {
    let (mut response, mut items) = (Map::new(), Vec::new());
    for mut event in events {
        if kind(&event) == "response.output_item.done" {
            items.push(take_object(&mut event, "item").into());
        } else if event["response"].is_object() {
            response = take_object(&mut event, "response");
        }
    }
    if response.get("output").is_none_or(|output| output[0].is_null()) {
        response.insert("output".into(), Value::Array(items));
    }
    response
}

fn join_message(events: Vec<Value>) -> Map<String, Value> {
    let (mut message, mut blocks) = (Map::new(), Vec::new());
    for mut event in events {
        let (delta, index) = (take_object(&mut event, "delta"), event["index"].as_u64());
        match kind(&event) {
            "message_start" => message = take_object(&mut event, "message"),
            "content_block_start" => blocks.push((index, take_object(&mut event, "content_block"))),
            "content_block_delta" => {
                if let Some((_, block)) = blocks.iter_mut().rfind(|(at, _)| *at == index) {
                    add_to_block(block, delta);
                }
            }
            "message_delta" => {
                message.extend(delta);
                if let Value::Object(usage) = message.entry("usage").or_insert(json!({})) {
                    let counts = take_object(&mut event, "usage");
                    usage.extend(counts.into_iter().filter(|(_, count)| !count.is_null()));
                }
            }
            _ => {}
        }
    }
    let finish = |(_, mut block): (_, Map<String, Value>)| {
        let input = block.remove("partial_json").and_then(|text| serde_json::from_str(text.as_str()?).ok());
        block.extend(input.map(|input| ("input".into(), input)));
        Value::Object(block)
    };
    message.insert("content".into(), blocks.into_iter().map(finish).collect());
    message
}

fn add_to_block(block: &mut Map<String, Value>, delta: Map<String, Value>) {
    for (field, value) in delta.into_iter().filter(|(field, _)| field != "type") {
        let is_fragment = FRAGMENTS.contains(&field.as_str());
        let (field, value) =
            if field == "citation" { ("citations".into(), json!([value])) } else { (field, value) };
        match (block.entry(field).or_insert(Value::Null), value) {
            (Value::String(text), Value::String(more)) if is_fragment => text.push_str(&more),
            (Value::Array(list), Value::Array(more)) => list.extend(more),
            (whole, value) => *whole = value,
        }
    }
}

fn kind(event: &Value) -> &str {
    event["type"].as_str().unwrap_or_default()
}

fn take_object(event: &mut Value, field: &str) -> Map<String, Value> {
    event.get_mut(field).and_then(Value::as_object_mut).map(std::mem::take).unwrap_or_default()
}

fn take_list(event: &mut Value, field: &str) -> Vec<Value> {
    event.get_mut(field).and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(events: &[Value], text: &str, expected: &Value) {
        let joined = |events: &[Value]| {
            let mut whole = NamedEvents::default();
            events.iter().for_each(|event| whole.add(event.clone()));
            whole
        };
        for cut in 0..events.len() {
            let whole = joined(&[&events[..cut], &events[cut..]].map(|half| joined(half).to_chunk()));
            assert_eq!(whole.text(), text, "{cut}");
            assert_eq!(Value::Object(whole.into_reply()), *expected, "{cut}");
        }
    }

    #[test]
    fn a_message_is_the_same_however_its_events_are_grouped() {
        let start = |index: u8, block| json!({ "type": "content_block_start", "index": index, "content_block": block });
        let delta =
            |index: u8, delta| json!({ "type": "content_block_delta", "index": index, "delta": delta });
        let events = [
            json!({ "type": "message_start", "message": { "id": "m", "usage": { "input_tokens": 3, "output_tokens": 1 } } }),
            start(0, json!({ "type": "thinking", "thinking": "", "signature": "" })),
            delta(0, json!({ "type": "thinking_delta", "thinking": "hm" })),
            delta(0, json!({ "type": "signature_delta", "signature": "s" })),
            start(1, json!({ "type": "text", "text": "" })),
            delta(1, json!({ "type": "text_delta", "text": "a" })),
            delta(1, json!({ "type": "citations_delta", "citation": { "url": "u" } })),
            delta(1, json!({ "type": "text_delta", "text": "b" })),
            start(2, json!({ "type": "tool_use", "input": {} })),
            delta(2, json!({ "type": "input_json_delta", "partial_json": "{\"x\":" })),
            delta(2, json!({ "type": "input_json_delta", "partial_json": "1}" })),
            json!({ "type": "message_delta", "delta": { "stop_reason": "tool_use" }, "usage": { "input_tokens": null, "output_tokens": 9 } }),
        ];
        let content = json!([
            { "type": "thinking", "thinking": "hm", "signature": "s" },
            { "type": "text", "text": "ab", "citations": [{ "url": "u" }] },
            { "type": "tool_use", "input": { "x": 1 } },
        ]);
        let usage = json!({ "input_tokens": 3, "output_tokens": 9 });
        check(
            &events,
            "ab",
            &json!({ "id": "m", "content": content, "stop_reason": "tool_use", "usage": usage }),
        );
    }

    #[test]
    fn a_response_has_its_finished_items_until_its_last_event_has_them_all() {
        let delta = |text| json!({ "type": "response.output_text.delta", "output_index": 1, "delta": text });
        let mut events = vec![
            json!({ "type": "response.created", "response": { "id": "r", "output": [] } }),
            json!({ "type": "response.output_item.done", "item": { "id": "one" } }),
            delta("a"),
            delta("b"),
        ];
        check(&events, "ab", &json!({ "id": "r", "output": [{ "id": "one" }] }));
        let response = json!({ "id": "r", "output": [{ "id": "one" }, { "id": "two" }] });
        events.push(json!({ "type": "response.completed", "response": response }));
        check(&events, "", &response);
    }
}

//! The reply of an OpenAI-compatible provider. It is passed on whole, and read only for how it ends.

use serde_json::Value;
use serde_json::value::RawValue;

use super::client::{failure, refused};
use super::feed::{Body, Events};
use crate::turn::{Event, Failure, Refusal, Usage};

/// Its usage if it has told, and how many characters it has said.
type Counts = (Option<Usage>, usize);

pub async fn read_whole(body: Body, events: &mut Events) -> Result<Counts, Failure> {
    let (raw, completion) = parse(body.whole().await?)?;
    events.tell(Event::Completion(raw)).await;
    Ok((usage(&completion), chars_in(&completion, "message")))
}

pub async fn read_stream(mut body: Body, events: &mut Events) -> Result<Counts, Failure> {
    let (mut counts, mut has_finished) = ((None, 0), false);
    while let Some(frame) = body.frame().await? {
        match frame.data.trim() {
            "[DONE]" => return Ok(counts),
            "" => continue,
            _ => {}
        }
        let (raw, chunk) = parse(frame.data)?;
        has_finished |= choices(&chunk).any(|choice| choice["finish_reason"].is_string());
        counts = (usage(&chunk).or(counts.0), counts.1 + chars_in(&chunk, "delta"));
        events.tell(Event::Chunk(raw)).await;
    }
    if has_finished { Ok(counts) } else { Err(failure("ended its stream before its answer")) }
}

/// Providers differ too much for a type: one odd field must not fail the run.
fn parse(text: String) -> Result<(Box<RawValue>, Value), Failure> {
    let not_json = || failure(format!("sent something other than a completion: {:.200}", text.trim()));
    let value = serde_json::from_str::<Value>(&text).ok().filter(Value::is_object).ok_or_else(not_json)?;
    if !value["error"].is_null() {
        let headers = vec![("content-type".into(), "application/json".into())];
        return Err(refused("failed", Refusal { status: 502, headers, body: text }));
    }
    Ok((RawValue::from_string(text).map_err(|error| failure(error.to_string()))?, value))
}

fn usage(reply: &Value) -> Option<Usage> {
    let usage = &reply["usage"];
    Some(Usage {
        input_tokens: usage["prompt_tokens"].as_u64()?,
        cached_tokens: usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or_default(),
        output_tokens: usage["completion_tokens"].as_u64()?,
        cost_usd: usage["cost"].as_f64(),
        estimated: false,
    })
}

fn chars_in(reply: &Value, part: &str) -> usize {
    choices(reply)
        .filter_map(|choice| choice[part]["content"].as_str())
        .map(|text| text.chars().count())
        .sum()
}

fn choices(reply: &Value) -> impl Iterator<Item = &Value> {
    reply["choices"].as_array().into_iter().flatten()
}

//! Reads the reply of an OpenAI-compatible provider. It is forwarded unchanged, and parsed only for its usage and
//! for how it ends.

use futures_util::{Stream, TryStreamExt};
use serde_json::Value;
use serde_json::value::RawValue;

use super::estimate::message_chars;
use super::output::Output;
use super::reply::{NamedData, failure, relayed_failure};
use crate::model::{Event, Failure, RelayedError, Usage};

pub async fn read_whole(text: String, output: &mut Output) -> Result<(), Failure> {
    let (raw, completion) = parse(text)?;
    count_usage(&completion, "message", output);
    output.event(Event::Completion(raw)).await;
    Ok(())
}

pub async fn read_stream(
    mut events: impl Stream<Item = Result<NamedData, Failure>> + Unpin,
    output: &mut Output,
) -> Result<(), Failure> {
    let mut has_finished = false;
    while let Some((_, data)) = events.try_next().await? {
        match data.trim() {
            "[DONE]" => return Ok(()),
            "" => continue,
            _ => {}
        }
        let (raw, chunk) = parse(data)?;
        has_finished |= choices(&chunk).any(|choice| choice["finish_reason"].is_string());
        count_usage(&chunk, "delta", output);
        output.event(Event::Chunk(raw)).await;
    }
    if has_finished { Ok(()) } else { Err(failure("ended its stream before its answer")) }
}

/// Providers differ too much for a struct: one odd field must not fail the run.
fn parse(text: String) -> Result<(Box<RawValue>, Value), Failure> {
    let not_json = || failure(format!("sent something other than a completion: {:.200}", text.trim()));
    let value = serde_json::from_str::<Value>(&text).ok().filter(Value::is_object).ok_or_else(not_json)?;
    if !value["error"].is_null() {
        let headers = vec![("content-type".into(), "application/json".into())];
        return Err(relayed_failure("failed", RelayedError { status: 502, headers, body: text }));
    }
    Ok((RawValue::from_string(text).map_err(|error| failure(error.to_string()))?, value))
}

/// `field` is where each choice has its content.
fn count_usage(reply: &Value, field: &str, output: &mut Output) {
    output.answer_chars += choices(reply).map(|choice| message_chars(&choice[field])).sum::<usize>();
    let usage = &reply["usage"];
    if let [Some(input_tokens), Some(output_tokens)] =
        ["prompt_tokens", "completion_tokens"].map(|key| usage[key].as_u64())
    {
        let cached_tokens = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or_default();
        let cost_usd = usage["cost"].as_f64();
        output.usage =
            Some(Usage { input_tokens, cached_tokens, output_tokens, cost_usd, ..Usage::default() });
    }
}

fn choices(reply: &Value) -> impl Iterator<Item = &Value> {
    reply["choices"].as_array().into_iter().flatten()
}

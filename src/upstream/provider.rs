//! Reads the reply of a provider. It is forwarded unchanged, and parsed only for its usage and for how it ends.

use futures_util::{Stream, TryStreamExt};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::estimate::message_chars;
use super::output::Output;
use super::reply::{NamedData, failure, relayed_failure};
use super::usage;
use super::vendors::Route;
use crate::model::{Event, Failure, RelayedError};

const CUT_SHORT: &str = "ended its stream before its answer";

/// The parts of a whole reply that the bridge reads. It skips the rest, such as the many numbers of embeddings.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Whole {
    error: Value,
    usage: Value,
    choices: Value,
    output: Value,
    content: Value,
}

pub async fn read_whole(route: Route, text: String, output: &mut Output) -> Result<(), Failure> {
    let parsed = tokio::task::spawn_blocking(|| parse::<Whole>(text)).await;
    let (raw, reply) = parsed.map_err(|error| failure(error.to_string()))??;
    output.usage = usage::read(route, &reply.usage);
    if !reply.error.is_null() {
        return Err(reported_failure(raw.to_string()));
    }
    output.answer_chars += choice_chars(&reply.choices, "message")
        + message_chars(&reply.output)
        + message_chars(&reply.content);
    output.event(Event::Completion(raw)).await;
    Ok(())
}

pub async fn read_chat_stream(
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
        let (raw, chunk) = parse::<Value>(data)?;
        if !chunk["error"].is_null() {
            return Err(reported_failure(raw.to_string()));
        }
        has_finished |= list(&chunk["choices"]).any(|choice| choice["finish_reason"].is_string());
        output.answer_chars += choice_chars(&chunk["choices"], "delta");
        output.usage = usage::of_chunk(&chunk).or(output.usage.take());
        output.event(Event::Chunk(raw)).await;
    }
    if has_finished { Ok(()) } else { Err(failure(CUT_SHORT)) }
}

/// Reads a stream of Responses or Messages. An event that reports an error is forwarded too, since clients act on
/// its details.
pub async fn read_named_stream(
    route: Route,
    mut events: impl Stream<Item = Result<NamedData, Failure>> + Unpin,
    output: &mut Output,
) -> Result<(), Failure> {
    let (mut counts, mut error) = (Map::new(), None);
    loop {
        let data = match events.try_next().await {
            Ok(Some((_, data))) if ["", "[DONE]"].contains(&data.trim()) => continue,
            Ok(Some((_, data))) => data,
            Ok(None) => return Err(error.unwrap_or_else(|| failure(CUT_SHORT))),
            Err(broken) => return Err(error.unwrap_or(broken)),
        };
        let (raw, event) = parse::<Value>(data)?;
        let kind = event["type"].as_str().unwrap_or_default();
        if kind != "error" && !event["error"].is_null() {
            return Err(reported_failure(raw.to_string()));
        }
        // A message's counts come in two events, and the second may lack some.
        for holder in [&event["message"], &event["response"], &event] {
            let Some(reported) = holder["usage"].as_object() else { continue };
            counts.extend(reported.clone().into_iter().filter(|(_, count)| !count.is_null()));
            output.usage = usage::read(route, &Value::Object(counts.clone()));
        }
        if kind != "message_delta" {
            output.answer_chars += message_chars(&event["delta"]);
        }
        output.event(Event::Chunk(raw)).await;
        let with_cause = |cause: &Value| reported_failure(json!({ "error": cause }).to_string());
        match kind {
            "message_stop" | "response.completed" | "response.incomplete" => {
                return error.map_or(Ok(()), Err);
            }
            "response.failed" => return Err(error.unwrap_or_else(|| with_cause(&event["response"]["error"]))),
            "error" if route == Route::Messages => return Err(reported_failure(event.to_string())),
            // `response.failed` may follow.
            "error" => error = Some(with_cause(event.get("error").unwrap_or(&event))),
            _ => {}
        }
    }
}

/// Providers differ too much for typed fields: one odd field must not fail the run.
fn parse<T: DeserializeOwned>(text: String) -> Result<(Box<RawValue>, T), Failure> {
    let not_json = || failure(format!("sent something other than a completion: {:.200}", text.trim()));
    let value = serde_json::from_str(&text).ok().filter(|_| text.trim_start().starts_with('{'));
    let value = value.ok_or_else(not_json)?;
    Ok((RawValue::from_string(text).map_err(|error| failure(error.to_string()))?, value))
}

/// For an error in a reply whose status was a success.
fn reported_failure(body: String) -> Failure {
    let headers = vec![("content-type".into(), "application/json".into())];
    relayed_failure("failed", RelayedError { status: 502, headers, body })
}

/// `field` is where each choice has its content.
fn choice_chars(choices: &Value, field: &str) -> usize {
    list(choices).map(|choice| message_chars(&choice[field])).sum()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

//! A run as server-sent events. A frame depends only on what is stored, so a replay has the same bytes.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use serde::Serialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::{Heading, UsageBody, finish_reason};
use crate::http::error::ApiError;
use crate::runs::{Piece, Reader};
use crate::turn::{Chunks, Event, Outcome, Route};

pub fn stream(reader: Reader, heartbeat: Duration) -> Response {
    let (heading, is_relayed) =
        (Heading::new(&reader.run.head, "chat.completion.chunk"), reader.run.head.route == Route::Provider);
    // Some SDKs keep a stream's first id, and drop every chunk with another.
    let heading = if is_relayed { Heading { id: String::new(), ..heading } } else { heading };
    let mut frames = Frames { heading, is_relayed, bytes: Vec::new() };
    frames.open();
    let opening = std::mem::take(&mut frames.bytes);
    let rest = stream::unfold(Some((reader, frames)), move |state| async move {
        let (mut reader, mut frames) = state?;
        let piece = timeout(heartbeat, reader.next()).await;
        let goes_on = matches!(piece, Err(_) | Ok(Ok(Piece::Events { .. })));
        match piece {
            // A comment would crash openai-python, and would not reset LangChain's timer.
            Err(_) => frames.delta(None, Delta::default(), None),
            Ok(Ok(Piece::Events { batch, cursor })) => {
                batch.past(cursor).for_each(|(seq, event)| frames.event(seq, event))
            }
            Ok(Ok(Piece::End { seq, outcome })) => frames.end(seq, &outcome),
            Ok(Err(failure)) => frames.end(None, &Outcome::Failed(failure)),
        }
        Some((std::mem::take(&mut frames.bytes), goes_on.then_some((reader, frames))))
    });
    let body = Body::from_stream(stream::iter([opening]).chain(rest).map(Ok::<_, Infallible>));
    let headers = [(CONTENT_TYPE, "text/event-stream; charset=utf-8"), (CACHE_CONTROL, "no-cache")];
    // Otherwise nginx holds the tokens back.
    (headers, [("x-accel-buffering", "no")], body).into_response()
}

struct Frames {
    heading: Heading,
    /// Its own chunks say the role and the finish, and clients join a string that is said twice.
    is_relayed: bool,
    bytes: Vec<u8>,
}

#[derive(Serialize)]
struct Chunk<'a> {
    #[serde(flatten)]
    heading: &'a Heading,
    choices: [Choice<'a>; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<UsageBody>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bridge: Option<Activity<'a>>,
}

#[derive(Default, Serialize)]
struct Choice<'a> {
    index: u8,
    delta: Delta<'a>,
    finish_reason: Option<&'static str>,
}

#[derive(Default, Serialize)]
struct Delta<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    role: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
}

/// What the CLI did by itself. As `tool_calls`, a client would take its tools as an order to run them.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Activity<'a> {
    ToolUse { id: &'a str, name: &'a str, input: Option<&'a RawValue> },
    ToolResult { id: &'a str, output: &'a str, truncated: bool, is_error: bool },
    Retract { bytes: usize },
}

impl Frames {
    fn open(&mut self) {
        self.bytes.extend(b": connected\n\n");
        if !self.is_relayed {
            self.delta(None, Delta { role: Some("assistant"), content: Some(""), ..Delta::default() }, None);
        }
    }

    fn event(&mut self, seq: u64, event: &Event) {
        let none = Delta::default();
        let (delta, activity) = match event {
            Event::Chunk(chunk) => return write_frame(&mut self.bytes, Some(seq), chunk),
            Event::Completion(whole) => {
                return write_frame(&mut self.bytes, Some(seq), &Chunks::of_completion(whole).to_raw());
            }
            Event::Text(text) => (Delta { content: Some(text), ..none }, None),
            // Most clients cannot take text back, so they at least see the new attempt start a paragraph.
            &Event::Retract(bytes) => {
                (Delta { content: Some("\n\n"), ..none }, Some(Activity::Retract { bytes }))
            }
            Event::Reasoning(text) => (Delta { reasoning_content: Some(text), ..none }, None),
            Event::ToolUse { id, name, input } => {
                (none, Some(Activity::ToolUse { id, name, input: input.as_deref() }))
            }
            &Event::ToolResult { ref id, ref output, truncated, is_error } => {
                (none, Some(Activity::ToolResult { id, output, truncated, is_error }))
            }
        };
        self.delta(Some(seq), delta, activity);
    }

    /// A reader that already has the end is told a failure again, so that it cannot take it for a success.
    fn end(&mut self, seq: Option<u64>, outcome: &Outcome) {
        if let Some(error) = ApiError::of_outcome(outcome) {
            write_frame(&mut self.bytes, seq, &error.to_json());
        } else if let (Outcome::Done { finish, usage }, Some(_)) = (outcome, seq)
            // After a provider's own usage, another chunk would erase that in one SDK, or double it in another.
            && (!self.is_relayed || usage.estimated)
        {
            let choices = [Choice {
                finish_reason: (!self.is_relayed).then(|| finish_reason(*finish)),
                ..Choice::default()
            }];
            let chunk = Chunk { heading: &self.heading, choices, usage: Some(usage.into()), bridge: None };
            write_frame(&mut self.bytes, seq, &chunk);
        }
        self.bytes.extend(b"data: [DONE]\n\n");
    }

    fn delta(&mut self, seq: Option<u64>, delta: Delta<'_>, bridge: Option<Activity<'_>>) {
        let choices = [Choice { delta, ..Choice::default() }];
        write_frame(&mut self.bytes, seq, &Chunk { heading: &self.heading, choices, usage: None, bridge });
    }
}

fn write_frame(bytes: &mut Vec<u8>, seq: Option<u64>, data: &impl Serialize) {
    bytes.extend(b"data: ");
    serde_json::to_writer(&mut *bytes, data).expect("a frame holds only what JSON can express");
    if let Some(seq) = seq {
        bytes.extend(format!("\nid: {seq}").bytes());
    }
    bytes.extend(b"\n\n");
}

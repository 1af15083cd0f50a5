//! A run as the chunks of a chat completion.

use serde::Serialize;
use serde_json::value::RawValue;

use super::{Heading, ToolCall, UsageBody, completion, finish_reason};
use crate::http::error::ApiError;
use crate::http::reply::{Frames, Voice, Whole};
use crate::store::RunHead;
use crate::turn::{Chunks, Event, Outcome, Route};

pub struct Chat {
    heading: Heading,
    /// Its own chunks say the role and the finish, and clients join a string that is said twice.
    is_relayed: bool,
    /// This stream has had every event up to this one, and none of them was text.
    textless_until: u64,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_calls: Option<[ToolCall<'a>; 1]>,
}

/// What the CLI did by itself. As `tool_calls`, a client would take its tools as an order to run them.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Activity<'a> {
    ToolUse { id: &'a str, name: &'a str, input: Option<&'a RawValue> },
    ToolResult { id: &'a str, output: &'a str, truncated: bool, is_error: bool },
    Retract { bytes: usize },
}

impl Chat {
    pub fn new(run: &RunHead) -> Self {
        let (heading, is_relayed) =
            (Heading::new(run, "chat.completion.chunk"), run.route == Route::Provider);
        // Some SDKs keep a stream's first id, and drop every chunk with another.
        Self {
            heading: if is_relayed { Heading { id: String::new(), ..heading } } else { heading },
            is_relayed,
            textless_until: 0,
        }
    }

    fn delta(&self, seq: Option<u64>, delta: Delta<'_>, bridge: Option<Activity<'_>>, frames: &mut Frames) {
        let choices = [Choice { delta, ..Choice::default() }];
        frames.data(seq, &Chunk { heading: &self.heading, choices, usage: None, bridge });
    }
}

impl Voice for Chat {
    fn open(&mut self, frames: &mut Frames) {
        frames.line(": connected");
        if !self.is_relayed {
            self.delta(
                None,
                Delta { role: Some("assistant"), content: Some(""), ..Delta::default() },
                None,
                frames,
            );
        }
    }

    fn keep_alive(&mut self, frames: &mut Frames) {
        self.delta(None, Delta::default(), None, frames);
    }

    fn event(&mut self, seq: u64, event: &Event, frames: &mut Frames) {
        let none = Delta::default();
        let (delta, activity) = match event {
            Event::Chunk(chunk) => return frames.data(Some(seq), chunk),
            Event::Completion(whole) => {
                return frames.data(Some(seq), &Chunks::of_completion(whole).to_raw());
            }
            Event::Text(text) => (Delta { content: Some(text), ..none }, None),
            // Most clients cannot take text back, so they at least see the new attempt start a paragraph.
            &Event::Retract(bytes) => {
                (Delta { content: Some("\n\n"), ..none }, Some(Activity::Retract { bytes }))
            }
            Event::Reasoning(text) => (Delta { reasoning_content: Some(text), ..none }, None),
            Event::Call(index, call) => {
                (Delta { tool_calls: Some([ToolCall::new(Some(*index), call)]), ..none }, None)
            }
            Event::ToolUse { id, name, input } => {
                (none, Some(Activity::ToolUse { id, name, input: input.as_deref() }))
            }
            &Event::ToolResult { ref id, ref output, truncated, is_error } => {
                (none, Some(Activity::ToolResult { id, output, truncated, is_error }))
            }
        };
        if seq == self.textless_until + 1 && delta.content.is_none() {
            self.textless_until = seq;
        }
        self.delta(Some(seq), delta, activity, frames);
    }

    /// The line break has no id, since it is no part of the run.
    fn prevent_retry(&mut self, seq: Option<u64>, frames: &mut Frames) {
        if seq == Some(self.textless_until + 1) && !self.is_relayed {
            self.delta(None, Delta { content: Some("\n"), ..Delta::default() }, None, frames);
        }
    }

    /// A reader that already has the end is told a failure again, so that it cannot take it for a success.
    fn end(&mut self, seq: Option<u64>, outcome: &Outcome, frames: &mut Frames) {
        if let Some(error) = ApiError::of_outcome(outcome) {
            frames.data(seq, &error.to_json());
        } else if let (Outcome::Done { finish, usage }, Some(_)) = (outcome, seq)
            // After a provider's own usage, another chunk would erase that in one SDK, or double it in another.
            && (!self.is_relayed || usage.estimated)
        {
            let choices = [Choice {
                finish_reason: (!self.is_relayed).then(|| finish_reason(*finish)),
                ..Choice::default()
            }];
            let chunk = Chunk { heading: &self.heading, choices, usage: Some(usage.into()), bridge: None };
            frames.data(seq, &chunk);
        }
        frames.line("data: [DONE]");
    }

    fn whole(&mut self, whole: Whole) -> String {
        let Some(Outcome::Done { finish, usage }) = &whole.outcome else {
            return whole.error().map(|error| error.to_json()).unwrap_or_default().to_string();
        };
        let heading = Heading { object: "chat.completion", ..self.heading.clone() };
        match self.is_relayed {
            true => completion::relayed(whole.answer, usage),
            false => completion::own(heading, &whole.answer, *finish, usage),
        }
    }
}

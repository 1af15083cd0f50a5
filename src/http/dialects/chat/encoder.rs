//! Writes a run as a chat completion, or as a stream of its chunks.

use serde::Serialize;
use serde_json::value::RawValue;

use super::completion::{self, Metadata, finish_reason};
use super::tool_call::ToolCall;
use super::usage::UsageBody;
use crate::http::dialects::reply::{DialectEncoder, Frames, RunOutput};
use crate::http::error::ApiError;
use crate::http::interaction::{AskBody, InteractionStatus};
use crate::model::{BackendKind, Event, Input, Interaction, MergedChunks, Outcome};
use crate::store::RunInfo;

/// A larger input of the agent's own tool is left out, which keeps its line below 64 KiB.
const MAX_TOOL_INPUT_BYTES: usize = 60 * 1024;

pub struct ChatEncoder {
    metadata: Metadata,
    run_id: String,
    /// Whether a provider's chunks are passed on. They already have the role and the finish reason, and clients
    /// concatenate a string that is sent twice.
    is_relayed: bool,
    /// This stream has sent every event up to this number, and none of them was text.
    textless_until: u64,
}

#[derive(Serialize)]
struct Chunk<'a> {
    #[serde(flatten)]
    metadata: &'a Metadata,
    choices: [Choice<'a>; 1],
    #[serde(skip_serializing_if = "Option::is_none")]
    usage: Option<UsageBody>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bridge: Option<AgentActivity<'a>>,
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

/// What the CLI did by itself. If its tools were sent as `tool_calls`, a client would try to run them.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum AgentActivity<'a> {
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: Option<&'a RawValue>,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        truncated: bool,
    },
    ToolResult {
        id: &'a str,
        output: &'a str,
        truncated: bool,
        is_error: bool,
    },
    Retract {
        bytes: usize,
    },
    Interaction {
        id: &'a str,
        run_id: &'a str,
        #[serde(flatten)]
        ask: AskBody,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        truncated: bool,
    },
    InteractionClosed {
        id: &'a str,
        status: InteractionStatus,
    },
    Input {
        id: &'a str,
        text: &'a str,
    },
}

impl ChatEncoder {
    pub fn new(run: &RunInfo) -> Self {
        let is_relayed = run.backend == BackendKind::Provider;
        // Some SDKs keep a stream's first id, and would drop the provider's chunks for having another.
        let id = if is_relayed { String::new() } else { format!("chatcmpl-{}", run.key) };
        let (created, model) = (run.started_at / 1000, run.model.clone());
        let metadata = Metadata { id, object: "chat.completion.chunk", created, model };
        Self { metadata, run_id: run.id.clone(), is_relayed, textless_until: 0 }
    }

    fn delta(
        &self,
        seq: Option<u64>,
        delta: Delta<'_>,
        bridge: Option<AgentActivity<'_>>,
        frames: &mut Frames,
    ) {
        let choices = [Choice { delta, ..Choice::default() }];
        frames.data(seq, &Chunk { metadata: &self.metadata, choices, usage: None, bridge });
    }
}

impl DialectEncoder for ChatEncoder {
    fn set_model(&mut self, model: &str) {
        model.clone_into(&mut self.metadata.model);
    }

    fn start(&mut self, frames: &mut Frames) {
        frames.line(": connected");
        if !self.is_relayed {
            let delta = Delta { role: Some("assistant"), content: Some(""), ..Delta::default() };
            self.delta(None, delta, None, frames);
        }
    }

    fn keep_alive(&mut self, frames: &mut Frames) {
        self.delta(None, Delta::default(), None, frames);
    }

    fn event(&mut self, seq: u64, event: &Event, frames: &mut Frames) {
        let empty = Delta::default();
        let (delta, activity) = match event {
            Event::Chunk(chunk) => return frames.data(Some(seq), chunk),
            Event::Completion(completion) => {
                return frames.data(Some(seq), &MergedChunks::of_completion(completion).to_raw());
            }
            Event::Text(text) => (Delta { content: Some(text), ..empty }, None),
            // Most clients cannot take text back, so they at least see the new attempt start a paragraph.
            &Event::Retract(bytes) => {
                (Delta { content: Some("\n\n"), ..empty }, Some(AgentActivity::Retract { bytes }))
            }
            Event::Reasoning(text) => (Delta { reasoning_content: Some(text), ..empty }, None),
            Event::Call(index, call) => {
                let mut deltas = Vec::from_iter(ToolCall::deltas(*index, call));
                // Only an event's last chunk has its id.
                let last = deltas.pop().map(|delta| [delta]);
                for delta in deltas {
                    self.delta(None, Delta { tool_calls: Some([delta]), ..Delta::default() }, None, frames);
                }
                (Delta { tool_calls: last, ..empty }, None)
            }
            Event::ToolUse { id, name, input } => {
                let truncated = input.as_ref().is_some_and(|input| input.get().len() > MAX_TOOL_INPUT_BYTES);
                (
                    empty,
                    Some(AgentActivity::ToolUse {
                        id,
                        name,
                        input: input.as_deref().filter(|_| !truncated),
                        truncated,
                    }),
                )
            }
            &Event::ToolResult { ref id, ref output, truncated, is_error } => {
                (empty, Some(AgentActivity::ToolResult { id, output, truncated, is_error }))
            }
            Event::Interaction(Interaction { id, ask }) => {
                let mut ask = AskBody::from(ask.clone());
                let truncated = ask.fit(MAX_TOOL_INPUT_BYTES);
                (empty, Some(AgentActivity::Interaction { id, run_id: &self.run_id, ask, truncated }))
            }
            Event::Response(id, response) => {
                (empty, Some(AgentActivity::InteractionClosed { id, status: Some(response).into() }))
            }
            Event::Input(Input { id, text }) => (empty, Some(AgentActivity::Input { id, text })),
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

    /// A failure is repeated to a client that has already received it, so that the run never looks like a success.
    fn end(&mut self, seq: Option<u64>, outcome: &Outcome, frames: &mut Frames) {
        if let Some(error) = ApiError::of_outcome(outcome) {
            frames.data(seq, &error.to_json());
        } else if let (Outcome::Done { finish, usage }, Some(_)) = (outcome, seq)
            // After a provider's own usage, another chunk would erase that in one SDK, or double it in another.
            && (!self.is_relayed || usage.estimated)
        {
            let finish_reason = (!self.is_relayed).then(|| finish_reason(*finish));
            let choices = [Choice { finish_reason, ..Choice::default() }];
            let chunk = Chunk { metadata: &self.metadata, choices, usage: Some(usage.into()), bridge: None };
            frames.data(seq, &chunk);
        }
        frames.line("data: [DONE]");
    }

    fn final_json(&mut self, output: RunOutput) -> String {
        let Some(Outcome::Done { finish, usage }) = &output.outcome else {
            return output.error().map(|error| error.to_json()).unwrap_or_default().to_string();
        };
        let metadata = Metadata { object: "chat.completion", ..self.metadata.clone() };
        match self.is_relayed {
            true => completion::of_provider(output.answer, usage),
            false => completion::of_agent(metadata, &output.answer, *finish, usage),
        }
    }
}

//! Writes a run as one of Anthropic's messages, or as a stream of its events.

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::error::error_object;
use super::usage::Tokens;
use crate::http::dialects::reply::{DialectEncoder, Frames, RunOutput};
use crate::http::error::ApiError;
use crate::http::json::raw;
use crate::model::{Event, Finish, FunctionCall, Outcome, pieces};
use crate::store::{Answer, RunInfo};

/// The request's options that shape the reply.
#[derive(Default)]
pub struct ReplyOptions {
    pub shows_thinking: bool,
    pub stop: Vec<String>,
}

pub struct MessagesEncoder {
    id: String,
    model: String,
    options: ReplyOptions,
    blocks_closed: usize,
    /// The block that deltas are being added to, without its content.
    open_block: Option<Value>,
}

#[derive(Serialize, ToSchema)]
pub struct Message<'a> {
    id: &'a str,
    r#type: &'static str,
    role: &'static str,
    model: &'a str,
    content: Vec<Block<'a>>,
    #[serde(flatten)]
    stop: Stop<'a>,
    usage: Tokens,
}

#[derive(Serialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = OutputBlock)]
enum Block<'a> {
    Text {
        text: &'a str,
    },
    /// No CLI passes on the provider's signature.
    Thinking {
        thinking: &'a str,
        signature: &'a str,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        #[schema(value_type = Value)]
        input: &'a RawValue,
    },
}

#[derive(Default, Serialize, ToSchema)]
#[schema(as = MessageStop)]
struct Stop<'a> {
    stop_reason: Option<&'static str>,
    stop_sequence: Option<&'a str>,
}

impl MessagesEncoder {
    pub fn new(run: &RunInfo, options: ReplyOptions) -> Self {
        let (id, model) = (format!("msg_{}", run.key), run.model.clone());
        Self { id, model, options, blocks_closed: 0, open_block: None }
    }

    fn message<'a>(&'a self, content: Vec<Block<'a>>, stop: Stop<'a>, usage: Tokens) -> Message<'a> {
        Message {
            id: &self.id,
            r#type: "message",
            role: "assistant",
            model: &self.model,
            content,
            stop,
            usage,
        }
    }

    fn stop(&self, finish: Finish) -> Stop<'_> {
        let (reason, sequence) = match finish {
            Finish::Stop => ("end_turn", None),
            Finish::Sequence(index) => ("stop_sequence", self.options.stop.get(index)),
            Finish::Calls => ("tool_use", None),
            Finish::Length => ("max_tokens", None),
            Finish::Refusal => ("refusal", None),
        };
        Stop { stop_reason: Some(reason), stop_sequence: sequence.map(String::as_str) }
    }

    /// Adds a delta to the open block. If that is not this `empty_block`, it is closed, and this one is opened.
    fn append(&mut self, empty_block: Value, delta: Value, frames: &mut Frames) {
        if self.open_block.as_ref() != Some(&empty_block) {
            self.close_block(frames);
            self.block_event("content_block_start", json!({ "content_block": empty_block }), frames);
            self.open_block = Some(empty_block);
        }
        self.block_event("content_block_delta", json!({ "delta": delta }), frames);
    }

    fn append_text(&mut self, text: &str, frames: &mut Frames) {
        self.append(json!(Block::Text { text: "" }), json!({ "type": "text_delta", "text": text }), frames);
    }

    fn close_block(&mut self, frames: &mut Frames) {
        if self.open_block.take().is_some() {
            self.block_event("content_block_stop", json!({}), frames);
            self.blocks_closed += 1;
        }
    }

    fn block_event(&self, name: &str, mut fields: Value, frames: &mut Frames) {
        fields["index"] = self.blocks_closed.into();
        frames.named(name, &fields);
    }
}

impl DialectEncoder for MessagesEncoder {
    const NAMES_MODEL_ONCE: bool = true;

    fn set_model(&mut self, model: &str) {
        model.clone_into(&mut self.model);
    }

    fn start(&mut self, frames: &mut Frames) {
        let message = self.message(Vec::new(), Stop::default(), Tokens::default());
        frames.named("message_start", &json!({ "message": message }));
    }

    fn event(&mut self, _: u64, event: &Event, frames: &mut Frames) {
        match event {
            Event::Text(text) => self.append_text(text, frames),
            // Text cannot be taken back, so the new attempt at least starts a paragraph.
            Event::Retract(_) => self.append_text("\n\n", frames),
            Event::Reasoning(text) if self.options.shows_thinking => {
                let block = json!(Block::Thinking { thinking: "", signature: "" });
                self.append(block, json!({ "type": "thinking_delta", "thinking": text }), frames);
            }
            Event::Call(_, FunctionCall { id, name, arguments, .. }) => {
                let block = json!({ "type": "tool_use", "id": id, "name": name, "input": {} });
                for piece in pieces(arguments) {
                    self.append(
                        block.clone(),
                        json!({ "type": "input_json_delta", "partial_json": piece }),
                        frames,
                    );
                }
                self.close_block(frames);
            }
            // This dialect cannot show the other events, and a long series of them must not look like a dead connection.
            _ => self.keep_alive(frames),
        }
    }

    fn keep_alive(&mut self, frames: &mut Frames) {
        frames.named("ping", &json!({}));
    }

    fn end(&mut self, _: Option<u64>, outcome: &Outcome, frames: &mut Frames) {
        let Outcome::Done { finish, usage } = outcome else {
            return frames.named("error", &json!({ "error": ApiError::of_outcome(outcome).map(error) }));
        };
        self.close_block(frames);
        frames.named("message_delta", &json!({ "delta": self.stop(*finish), "usage": Tokens::from(usage) }));
        frames.named("message_stop", &json!({}));
    }

    fn final_json(&mut self, output: RunOutput) -> String {
        let Some(Outcome::Done { finish, usage }) = &output.outcome else {
            return json!({ "type": "error", "error": output.error().map(error) }).to_string();
        };
        let Answer { text, reasoning, calls, .. } = &output.answer;
        let mut content = Vec::new();
        if self.options.shows_thinking && !reasoning.is_empty() {
            content.push(Block::Thinking { thinking: reasoning, signature: "" });
        }
        content.extend((!text.is_empty()).then_some(Block::Text { text }));
        content.extend(calls.iter().map(|FunctionCall { id, name, arguments, .. }| Block::ToolUse {
            id,
            name,
            input: serde_json::from_str(arguments).unwrap_or(RawValue::NULL),
        }));
        raw(&self.message(content, self.stop(*finish), usage.into())).to_string()
    }
}

fn error(error: ApiError) -> Value {
    error_object(error.status, &error.body)
}

//! A run as a message, whole or in events.

use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::http::error::ApiError;
use crate::http::extract::raw;
use crate::http::reply::{Frames, Voice, Whole};
use crate::store::{Answer, RunHead};
use crate::turn::{Event, Finish, FunctionCall, Outcome, Usage};

/// What the request says about the reply.
#[derive(Default)]
pub struct Wishes {
    pub shows_thinking: bool,
    pub stop: Vec<String>,
}

pub struct Anthropic {
    id: String,
    model: String,
    wishes: Wishes,
    blocks_closed: usize,
    /// As it began.
    open_block: Option<Block<'static>>,
}

#[derive(Serialize, ToSchema)]
pub struct Message<'a> {
    id: &'a str,
    #[serde(rename = "type")]
    kind: &'static str,
    role: &'static str,
    model: &'a str,
    content: Vec<Block<'a>>,
    #[serde(flatten)]
    stop: Stop<'a>,
    usage: Tokens,
}

#[derive(Clone, Copy, Serialize, ToSchema)]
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

#[derive(Default, Serialize, ToSchema)]
#[schema(as = MessageUsage)]
struct Tokens {
    /// Less the cached ones.
    input_tokens: u64,
    cache_read_input_tokens: u64,
    cache_creation_input_tokens: u64,
    output_tokens: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    estimated: bool,
}

const TEXT: Block<'static> = Block::Text { text: "" };
const THINKING: Block<'static> = Block::Thinking { thinking: "", signature: "" };

impl Anthropic {
    pub fn new(run: &RunHead, wishes: Wishes) -> Self {
        Self {
            id: format!("msg_{}", run.key),
            model: run.model.clone(),
            wishes,
            blocks_closed: 0,
            open_block: None,
        }
    }

    fn message<'a>(&'a self, content: Vec<Block<'a>>, stop: Stop<'a>, usage: Tokens) -> Message<'a> {
        Message { id: &self.id, kind: "message", role: "assistant", model: &self.model, content, stop, usage }
    }

    fn stop(&self, finish: Finish) -> Stop<'_> {
        let (reason, sequence) = match finish {
            Finish::Stop => ("end_turn", None),
            Finish::Sequence(index) => ("stop_sequence", self.wishes.stop.get(index)),
            Finish::Calls => ("tool_use", None),
            Finish::Length => ("max_tokens", None),
            Finish::Refusal => ("refusal", None),
        };
        Stop { stop_reason: Some(reason), stop_sequence: sequence.map(String::as_str) }
    }

    /// Adds to a block of this kind, which may first have to be opened.
    fn add(&mut self, kind: Block<'static>, delta: &Value, frames: &mut Frames) {
        if self.open_block.as_ref().map(std::mem::discriminant) != Some(std::mem::discriminant(&kind)) {
            self.close_block(frames);
            self.open_block = Some(kind);
            self.about_block("content_block_start", json!({ "content_block": kind }), frames);
        }
        self.about_block("content_block_delta", json!({ "delta": delta }), frames);
    }

    fn call(&mut self, FunctionCall { id, name, arguments }: &FunctionCall, frames: &mut Frames) {
        self.close_block(frames);
        let block = json!({ "type": "tool_use", "id": id, "name": name, "input": {} });
        self.about_block("content_block_start", json!({ "content_block": block }), frames);
        let delta = json!({ "type": "input_json_delta", "partial_json": arguments });
        self.about_block("content_block_delta", json!({ "delta": delta }), frames);
        self.stop_block(frames);
    }

    fn close_block(&mut self, frames: &mut Frames) {
        if self.open_block.take().is_some() {
            self.stop_block(frames);
        }
    }

    fn stop_block(&mut self, frames: &mut Frames) {
        self.about_block("content_block_stop", json!({}), frames);
        self.blocks_closed += 1;
    }

    fn about_block(&self, name: &str, mut fields: Value, frames: &mut Frames) {
        fields["index"] = self.blocks_closed.into();
        frames.named(name, &fields);
    }
}

impl Voice for Anthropic {
    fn open(&mut self, frames: &mut Frames) {
        frames.named(
            "message_start",
            &json!({ "message": self.message(Vec::new(), Stop::default(), Tokens::default()) }),
        );
    }

    fn event(&mut self, _: u64, event: &Event, frames: &mut Frames) {
        match event {
            Event::Text(text) => self.add(TEXT, &json!({ "type": "text_delta", "text": text }), frames),
            // Text cannot be taken back, so the new attempt at least starts a paragraph.
            Event::Retract(_) => self.add(TEXT, &json!({ "type": "text_delta", "text": "\n\n" }), frames),
            Event::Reasoning(text) if self.wishes.shows_thinking => {
                self.add(THINKING, &json!({ "type": "thinking_delta", "thinking": text }), frames)
            }
            Event::Call(_, call) => self.call(call, frames),
            // A long run of these would otherwise look like a dead connection.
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

    fn whole(&mut self, whole: Whole) -> String {
        let Some(Outcome::Done { finish, usage }) = &whole.outcome else {
            return json!({ "type": "error", "error": whole.error().map(error) }).to_string();
        };
        let Answer { text, reasoning, calls, .. } = &whole.answer;
        let mut content = Vec::new();
        content.extend(
            (self.wishes.shows_thinking && !reasoning.is_empty())
                .then_some(Block::Thinking { thinking: reasoning, signature: "" }),
        );
        content.extend((!text.is_empty()).then_some(Block::Text { text }));
        content.extend(calls.iter().map(|FunctionCall { id, name, arguments }| Block::ToolUse {
            id,
            name,
            input: serde_json::from_str(arguments).unwrap_or(RawValue::NULL),
        }));
        raw(&self.message(content, self.stop(*finish), usage.into())).to_string()
    }
}

fn error(error: ApiError) -> Value {
    super::error(error.status, &error.body)
}

impl From<&Usage> for Tokens {
    fn from(usage: &Usage) -> Self {
        Self {
            input_tokens: usage.input_tokens.saturating_sub(usage.cached_tokens),
            cache_read_input_tokens: usage.cached_tokens,
            cache_creation_input_tokens: 0,
            output_tokens: usage.output_tokens,
            estimated: usage.estimated,
        }
    }
}

//! Turns Claude Code's output during one turn into steps.

use serde_json::Value;

use super::control;
use super::functions::Calls;
use super::messages::Messages;
use super::output::{AbandonedBlocks, Line, Message, StreamEvent};
use crate::harness::Step;
use crate::harness::json::{Text, part};
use crate::harness::shared::text_dedup::TextDedup;
use crate::model::{Event, Function, Usage};

#[derive(Default)]
pub struct ActiveTurn {
    /// The prompt, until it is sent.
    pub unsent: Option<Value>,
    prompt_id: String,
    /// While the prompt waits in the CLI's queue, whatever it prints belongs to a turn of its own.
    pub queued: bool,
    pub interrupted: bool,
    /// Whether the block that the next `assistant` line repeats has already come as deltas.
    streamed: bool,
    /// The id of the message whose stream has begun and not ended.
    streaming: Option<String>,
    pub dedup: TextDedup,
    pub calls: Calls,
    messages: Messages,
    /// The `error` of the last `assistant` line that had one, such as `rate_limit`.
    pub error_code: Option<String>,
    /// The usage of the CLI's turns that this one has gone on from, for a person's input.
    earlier_usage: Option<Usage>,
}

impl ActiveTurn {
    pub fn new(prompt: Value, prompt_id: String) -> Self {
        Self { unsent: Some(prompt), prompt_id, ..Self::default() }
    }

    /// Adds the usage of the CLI's turn that has just ended, and returns the total.
    pub fn add_usage(&mut self, usage: Option<Usage>) -> Option<Usage> {
        match (&mut self.earlier_usage, usage) {
            (Some(total), Some(more)) => {
                total.add(&more);
                // A turn's usage is that of several calls, and so says nothing of the context.
                total.context_tokens = None;
            }
            (total, usage) => *total = usage.or(total.take()),
        }
        self.earlier_usage.clone()
    }

    pub fn read(&mut self, line: Line<'_>, functions: &[Function], steps: &mut Vec<Step>) {
        if line.kind == "command_lifecycle" && line.command_uuid.as_ref() == Some(&self.prompt_id) {
            self.queued = part(line.state) == Some("queued");
        }
        if self.queued || line.parent_tool_use_id.is_some() {
            return;
        }
        match (line.kind, line.subtype) {
            ("system", Some("init")) => {
                steps.extend(line.session_id.clone().map(Step::Session));
                steps.push(Step::PromptRecorded(self.prompt_id.clone()));
                // The CLI ignores an interrupt that comes before the turn has started.
                steps.extend(self.interrupted.then(control::interrupt));
            }
            ("stream_event", _) => {
                if let Some(AbandonedBlocks { from_block_index }) = part(line.abandoned_blocks) {
                    self.abandon(from_block_index, steps);
                }
                if let Some(event) = part(line.event) {
                    self.on_stream_event(event, steps);
                }
            }
            ("assistant", _) if line.error.is_some() => self.error_code = part(line.error),
            ("assistant" | "user", _) => {
                if let Some(message) = part(line.message) {
                    self.on_message(message, line.kind == "assistant", functions, steps);
                }
            }
            _ => {}
        }
        self.messages.read(&line, &mut self.dedup, steps);
    }

    fn abandon(&mut self, first_block: u64, steps: &mut Vec<Step>) {
        self.dedup.drop_blocks_from(first_block);
        (self.streamed, self.streaming) = (false, None);
        self.calls.end_message(steps);
    }

    /// An older CLI does not report a broken stream. The only sign is that a message with another `id` begins.
    fn abandon_unless_streaming(&mut self, id: Option<&String>, steps: &mut Vec<Step>) {
        if self.streaming.as_ref().zip(id).is_some_and(|(streaming, id)| streaming != id) {
            self.abandon(0, steps);
        }
    }

    fn on_stream_event(&mut self, event: StreamEvent<'_>, steps: &mut Vec<Step>) {
        match event.kind {
            "message_start" => {
                let id = part::<Message<'_>>(event.message).and_then(|message| message.id);
                self.abandon_unless_streaming(id.as_ref(), steps);
                self.streaming = id;
            }
            "message_stop" => self.streaming = None,
            _ => {}
        }
        self.calls.on_stream_event(&event, steps);
        if event.kind == "message_start" {
            self.streamed = false;
            steps.extend(
                (!self.dedup.is_retrying() && !self.messages.is_unfinished()).then_some(Step::MessageEnded),
            );
            self.dedup.begin_message();
            steps.push(Step::Accepted);
        } else if let Some(text) = event.delta.and_then(|delta| text_event(delta.text, delta.thinking)) {
            self.streamed = true;
            self.dedup.push(event.index, text, steps);
        }
    }

    fn on_message(
        &mut self,
        message: Message<'_>,
        from_model: bool,
        functions: &[Function],
        steps: &mut Vec<Step>,
    ) {
        self.abandon_unless_streaming(message.id.as_ref().filter(|_| from_model), steps);
        // After a broken stream the CLI asks again without streaming, and the text comes only here.
        let is_unseen = from_model && !std::mem::take(&mut self.streamed);
        let is_unseen = is_unseen && message.model.as_deref() != Some("<synthetic>");
        for block in message.content {
            if self.calls.handle(&block, functions) {
                steps.extend(self.dedup.finish().map(Step::Event));
            } else if let Some(event) =
                block.tool_event().or_else(|| text_event(block.text, block.thinking).filter(|_| is_unseen))
            {
                self.dedup.push(0, event, steps);
            }
        }
    }
}

pub fn text_event(text: Option<Text>, thinking: Option<Text>) -> Option<Event> {
    let present = |text: Option<Text>| text.map(|text| text.0).filter(|text| !text.is_empty());
    present(text).map(Event::Text).or_else(|| present(thinking).map(Event::Reasoning))
}

//! Reads the lines of the turn under way.

use serde_json::Value;

use super::driver::interrupt_request;
use super::functions::Calls;
use super::output::{AbandonedBlocks, Line, Message, StreamEvent};
use crate::harness::Step;
use crate::harness::json::{Text, part};
use crate::harness::second_try::SecondTry;
use crate::turn::{Event, Function};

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
    pub second_try: SecondTry,
    pub calls: Calls,
    pub complaint: Option<String>,
}

impl ActiveTurn {
    pub fn new(prompt: Value, prompt_id: String) -> Self {
        Self { unsent: Some(prompt), prompt_id, ..Self::default() }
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
                steps.extend(line.session_id.map(Step::Session));
                steps.push(Step::Prompted(self.prompt_id.clone()));
                // The CLI ignores an interrupt that comes before the turn has started.
                steps.extend(self.interrupted.then(interrupt_request));
            }
            ("stream_event", _) => {
                if let Some(AbandonedBlocks { from_block_index }) = part(line.abandoned_blocks) {
                    self.abandon(from_block_index, steps);
                }
                if let Some(event) = part::<StreamEvent<'_>>(line.event) {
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
                    self.on_stream_event(event, steps);
                }
            }
            ("assistant", _) if line.error.is_some() => self.complaint = part(line.error),
            ("assistant" | "user", _) => {
                if let Some(message) = part(line.message) {
                    self.on_message(message, line.kind == "assistant", functions, steps);
                }
            }
            _ => {}
        }
    }

    fn abandon(&mut self, first_block: u64, steps: &mut Vec<Step>) {
        self.second_try.drop_blocks_from(first_block);
        (self.streamed, self.streaming) = (false, None);
        self.calls.end_message(steps);
    }

    /// An older CLI says nothing of a broken stream, and just goes on to the message of this id.
    fn abandon_unless_streaming(&mut self, id: Option<&String>, steps: &mut Vec<Step>) {
        if self.streaming.as_ref().zip(id).is_some_and(|(streaming, id)| streaming != id) {
            self.abandon(0, steps);
        }
    }

    fn on_stream_event(&mut self, event: StreamEvent<'_>, steps: &mut Vec<Step>) {
        if event.kind == "message_start" {
            self.streamed = false;
            steps.extend((!self.second_try.is_due()).then_some(Step::MessageEnded));
            self.second_try.begin_message();
            steps.push(Step::Accepted);
        } else if let Some(words) = event.delta.and_then(|delta| words(delta.text, delta.thinking)) {
            self.streamed = true;
            self.second_try.tell(event.index, words, steps);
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
        let is_news = from_model && !std::mem::take(&mut self.streamed);
        let is_news = is_news && message.model.as_deref() != Some("<synthetic>");
        for block in message.content {
            if self.calls.takes(&block, functions) {
                steps.extend(self.second_try.settle().map(Step::Event));
            } else if let Some(event) =
                block.tool_event().or_else(|| words(block.text, block.thinking).filter(|_| is_news))
            {
                self.second_try.tell(0, event, steps);
            }
        }
    }
}

pub fn words(text: Option<Text>, thinking: Option<Text>) -> Option<Event> {
    let present = |text: Option<Text>| text.map(|text| text.0).filter(|text| !text.is_empty());
    present(text).map(Event::Text).or_else(|| present(thinking).map(Event::Reasoning))
}

//! Follows the model's messages through one turn: how each one ends, and which of them the CLI takes back.

use super::output::{Line, Message, StreamEvent, early_finish};
use crate::harness::Step;
use crate::harness::json::part;
use crate::harness::shared::text_dedup::TextDedup;
use crate::model::Finish;

#[derive(Default)]
pub struct Messages {
    /// The uuid and the size of the text of each `assistant` line that has text.
    lines: Vec<(String, usize)>,
    /// Where the latest message begins in `lines`.
    latest: usize,
    /// How the provider ended the latest message, if it did so early.
    early_finish: Option<Finish>,
    has_tool_call: bool,
}

impl Messages {
    /// Whether the next message goes on where the provider cut the latest, perhaps in the middle of a word.
    pub fn is_unfinished(&self) -> bool {
        self.early_finish == Some(Finish::Length) && !self.has_tool_call
    }

    /// Call after `line` has been passed on.
    pub fn read(&mut self, line: &Line<'_>, dedup: &mut TextDedup, steps: &mut Vec<Step>) {
        match line.kind {
            "stream_event" => {
                part(line.event).into_iter().for_each(|event| self.on_stream_event(event, steps))
            }
            "assistant" => {
                let bytes = self.remove(line.supersedes.as_deref().unwrap_or_default());
                steps.extend((bytes > 0).then_some(Step::Supersede(bytes)));
                self.on_blocks(line);
            }
            // The retry has yet to begin, so the client need not get the text that it repeats.
            "user" => {
                let dropped = line.retracted_message_uuids.as_deref().unwrap_or_default();
                if self.lines[self.latest..].iter().any(|(uuid, _)| dropped.contains(uuid)) {
                    self.lines.truncate(self.latest);
                    dedup.drop_message();
                }
            }
            _ => {}
        }
    }

    fn on_stream_event(&mut self, event: StreamEvent<'_>, steps: &mut Vec<Step>) {
        match event.kind {
            "message_start" => {
                (self.latest, self.early_finish, self.has_tool_call) = (self.lines.len(), None, false)
            }
            "message_delta" => {
                self.early_finish = early_finish(event.delta.and_then(|delta| delta.stop_reason).as_deref())
            }
            "message_stop" => steps.extend(self.early_finish.map(Step::CutShort)),
            _ => {}
        }
    }

    fn on_blocks(&mut self, line: &Line<'_>) {
        let message = part::<Message<'_>>(line.message);
        let Some(message) = message.filter(|it| it.model.as_deref() != Some("<synthetic>")) else { return };
        self.has_tool_call |= message.content.iter().any(|block| block.kind == "tool_use");
        let bytes = message.content.iter().filter_map(|block| Some(block.text.as_ref()?.0.len())).sum();
        self.lines.extend(line.uuid.clone().filter(|_| bytes > 0).map(|uuid| (uuid, bytes)));
    }

    /// Forgets the earlier messages' lines that have these uuids, and returns the size of their text. Text can be taken
    /// back only from the end, so this stops at a line that stays.
    fn remove(&mut self, uuids: &[String]) -> usize {
        let kept = self.lines[..self.latest].iter().rposition(|(uuid, _)| !uuids.contains(uuid));
        let first = kept.map_or(0, |index| index + 1);
        self.lines.drain(first..std::mem::replace(&mut self.latest, first)).map(|(_, bytes)| bytes).sum()
    }
}

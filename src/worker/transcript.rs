//! Numbers a turn's events and keeps the counts that its end needs.

use super::link::Report;
use crate::turn::{Event, Turn, Usage};

#[derive(Default)]
pub struct Transcript {
    last_seq: u64,
    output_chars: usize,
    pub used_tools: bool,
    text: TextState,
}

#[derive(Default, Clone, Copy, PartialEq, Eq)]
enum TextState {
    #[default]
    AtLineStart,
    MidLine,
    /// A tool ran after unfinished text, so more text is a new paragraph.
    Broken,
}

impl Transcript {
    pub fn number(&mut self, mut event: Event) -> Report {
        match &mut event {
            Event::Text(text) => {
                self.output_chars += text.chars().count();
                if self.text == TextState::Broken {
                    text.insert_str(0, "\n\n");
                }
                self.text = if text.ends_with('\n') { TextState::AtLineStart } else { TextState::MidLine };
            }
            Event::Retract(_) | Event::Chunk(_) | Event::Completion(_) => {}
            Event::Reasoning(text) => self.output_chars += text.chars().count(),
            Event::ToolUse { .. } | Event::ToolResult { .. } => {
                self.used_tools = true;
                if self.text == TextState::MidLine {
                    self.text = TextState::Broken;
                }
            }
        }
        self.last_seq += 1;
        Report::Event(self.last_seq, event)
    }

    pub fn is_empty(&self) -> bool {
        self.last_seq == 0
    }

    /// For a CLI that reports no usage.
    pub fn estimate_usage(&self, turn: &Turn) -> Usage {
        let texts = turn.messages.iter().flat_map(|message| &message.parts).filter_map(|part| part.as_text());
        let input_chars: usize = texts.chain(turn.system.as_deref()).map(|text| text.chars().count()).sum();
        Usage::estimate(input_chars, self.output_chars)
    }
}

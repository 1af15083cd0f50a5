//! Assembles the live text of a turn. Its pieces come from hooks that run in parallel, and so in any order.

use std::collections::{BTreeMap, VecDeque};

const MAX_MESSAGES: usize = 64;

#[derive(Default)]
pub struct LiveText {
    /// Oldest first.
    messages: VecDeque<Message>,
    /// All the text that the transcript has given, which needs no preview.
    recorded: String,
}

#[derive(Default)]
struct Message {
    id: String,
    text: String,
    next_index: u64,
    /// Pieces that came ahead of `next_index`.
    early: BTreeMap<u64, String>,
    /// The message's stream broke, and the transcript has another message in its place.
    is_dropped: bool,
}

impl LiveText {
    pub fn add(&mut self, id: &str, index: u64, piece: String) {
        if self.messages.iter().all(|message| message.id != id) {
            if self.messages.len() == MAX_MESSAGES {
                self.messages.pop_front();
            }
            self.messages.push_back(Message { id: id.into(), ..Message::default() });
        }
        let Some(message) = self.messages.iter_mut().find(|message| message.id == id) else { return };
        message.early.insert(index, piece);
        while let Some(piece) = message.early.remove(&message.next_index) {
            message.text.push_str(&piece);
            message.next_index += 1;
        }
    }

    pub fn record(&mut self, block: &str) {
        self.recorded.push_str(block);
        let is_shown = |message: &Message| block.starts_with(&message.text) || message.text.contains(block);
        if !self.messages.iter().any(|message| !message.text.is_empty() && is_shown(message)) {
            self.messages.iter_mut().for_each(|message| message.is_dropped = true);
        }
    }

    /// The newest message, unless the transcript has it. Older messages are in the transcript, or were dropped.
    pub fn preview(&self) -> &str {
        let newest =
            self.messages.back().filter(|message| !message.is_dropped).map_or("", |message| &message.text);
        if self.recorded.contains(newest) { "" } else { newest }
    }
}

//! Puts the records of a session together into its prompts and answers.
//!
//! A CLI only appends to its log, so a turn that was taken back is still there. The dialogue is the branch that the last
//! record is on.

use std::collections::HashMap;
use std::iter::successors;

use crate::model::{Message, Role, Timestamp};

/// What one record means for the dialogue.
#[derive(Default)]
pub struct Entry {
    /// By which a later record can refer to this one.
    pub(super) id: Option<String>,
    pub(super) time: Option<Timestamp>,
    pub(super) rewind: Option<Rewind>,
    /// A prompt, or one block of an answer.
    pub(super) said: Option<(Role, String)>,
}

/// Where the dialogue goes on from.
pub(super) enum Rewind {
    /// The record with this id.
    After(String),
    /// Before this many of the latest prompts.
    Prompts(usize),
}

#[derive(Default)]
pub struct Dialogue {
    blocks: Vec<Block>,
    last: Option<usize>,
    /// The value of `last` after each record.
    last_at: HashMap<String, Option<usize>>,
}

struct Block {
    previous: Option<usize>,
    time: Option<Timestamp>,
    said: (Role, String),
}

impl Dialogue {
    pub fn add(&mut self, Entry { id, time, rewind, said }: Entry) {
        let said = said.filter(|(_, text)| !text.trim().is_empty());
        // Gemini writes a message again whenever one of its tool calls changes.
        let known = id.as_ref().and_then(|id| *self.last_at.get(id)?);
        if known.is_some_and(|index| Some(&self.blocks[index].said) == said.as_ref()) {
            return;
        }
        match rewind {
            Some(Rewind::After(id)) => self.last = self.last_at.get(&id).copied().unwrap_or(self.last),
            Some(Rewind::Prompts(count @ 1..)) => {
                let first = self.newest_first().filter(|block| block.said.0 == Role::User).nth(count - 1);
                self.last = first.and_then(|prompt| prompt.previous);
            }
            Some(Rewind::Prompts(0)) | None => {}
        }
        if let Some(said) = said {
            let previous = self.last.replace(self.blocks.len());
            self.blocks.push(Block { previous, time, said });
        }
        self.last_at.extend(id.map(|id| (id, self.last)));
    }

    /// Oldest first. With `since`, only those from that time on. The blocks of an answer are joined by a blank line.
    pub fn messages(&self, since: Option<Timestamp>) -> Vec<Message> {
        let blocks = self.newest_first().take_while(|block| block.time >= since);
        let mut said = Vec::from_iter(blocks.map(|block| &block.said));
        said.reverse();
        let messages = said.chunk_by(|one, next| one.0 == Role::Assistant && next.0 == Role::Assistant);
        let join =
            |blocks: &[&(Role, String)]| Vec::from_iter(blocks.iter().map(|it| it.1.as_str())).join("\n\n");
        messages.map(|blocks| Message::text(blocks[0].0, join(blocks))).collect()
    }

    /// When the last thing was said.
    pub fn last_time(&self) -> Option<Timestamp> {
        self.newest_first().next()?.time
    }

    fn newest_first(&self) -> impl Iterator<Item = &Block> {
        successors(self.last, |index| self.blocks[*index].previous).map(|index| &self.blocks[index])
    }
}

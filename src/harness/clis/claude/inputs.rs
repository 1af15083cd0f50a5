//! Follows the text that a person adds to a turn.
//!
//! Claude Code queues it, and shows it to the model with the next results of tools. If the model finishes first, the CLI
//! begins a turn of its own for it. The bridge counts that as more of the same turn.

use super::output::Line;
use crate::harness::json::part;

#[derive(Default)]
pub struct Inputs {
    /// The uuid of each that the model has not been shown.
    unread: Vec<String>,
    /// How many of those were queued when the CLI ended its last turn. Its next turn takes them together.
    queued_for_next_turn: usize,
}

impl Inputs {
    pub fn push(&mut self, uuid: String) {
        self.unread.push(uuid);
    }

    pub fn read(&mut self, line: &Line<'_>) {
        let shown = match (line.kind, line.subtype) {
            ("system", Some("init")) => {
                let count = std::mem::take(&mut self.queued_for_next_turn).min(self.unread.len());
                return drop(self.unread.drain(..count));
            }
            ("command_lifecycle", _) if part(line.state) == Some("started") => &line.command_uuid,
            ("user", _) => &line.uuid,
            _ => return,
        };
        if let Some(index) = self.unread.iter().position(|uuid| Some(uuid) == shown.as_ref()) {
            self.unread.remove(index);
            self.queued_for_next_turn -= usize::from(index < self.queued_for_next_turn);
        }
    }

    /// Call when the CLI has ended a turn. Returns whether it will begin another.
    pub fn starts_another_turn(&mut self) -> bool {
        self.queued_for_next_turn = self.unread.len();
        !self.unread.is_empty()
    }
}

//! Decides which question an answer is for, so that a late one does not approve the next dialog.

use crate::store::{Questions, WaitingQuestion};
use crate::turn::new_key;
use crate::turn::terminal::link::Asked;

const NO_DIALOG: &str = "no dialog is waiting on this session";
pub const STALE: &str = "stale answer: its question is no longer the one that waits";
const MAYBE_STALE: &str = "stale answer: it may be for an earlier question; check the one that waits with `dump`, \
                           and send its question_id";

/// What is known of the question that a command is for.
pub enum Meant {
    /// The client gave this `question_id`.
    Named(String),
    /// The oldest question that its connection has been sent and has not answered.
    Sent(String),
    /// Its connection has been sent none. When it connected, the events up to this one had gone to other clients.
    Unknown { delivered: u64 },
}

impl Questions {
    /// Returns its id. `last_event` is the newest event that is stored.
    pub(super) fn ask(&mut self, asked: &Asked, last_event: u64) -> String {
        let id = new_key();
        self.waiting = Some(WaitingQuestion {
            id: id.clone(),
            number: asked.number,
            text: asked.question.text.clone(),
            after_event: last_event,
        });
        self.expects_late_answer |= self.is_unanswered;
        (self.is_unanswered, self.count) = (true, self.count + 1);
        id
    }

    /// The question to give the answer to, or the message that refuses it.
    pub(super) fn take_answer(&mut self, meant: &Meant) -> Result<WaitingQuestion, &'static str> {
        let may_be_late = std::mem::take(&mut self.expects_late_answer);
        let Some(waiting) = &self.waiting else {
            self.is_unanswered &= may_be_late;
            return Err(NO_DIALOG);
        };
        match meant {
            Meant::Named(id) | Meant::Sent(id) if *id != waiting.id => Err(STALE),
            // A client that has reconnected may have had the earlier question on its last connection.
            Meant::Sent(_) | Meant::Unknown { .. } if may_be_late => Err(MAYBE_STALE),
            // Nobody had been sent the question when this answer was written.
            Meant::Unknown { delivered } if self.count > 1 && *delivered <= waiting.after_event => {
                Err(MAYBE_STALE)
            }
            _ => {
                (self.is_unanswered, self.expects_late_answer) = (false, may_be_late);
                Ok(waiting.clone())
            }
        }
    }

    /// A client has typed into the terminal, which is how it answers a dialog with no options.
    pub(super) fn note_typing(&mut self) {
        self.is_unanswered &= self.waiting.is_none();
    }
}

impl WaitingQuestion {
    pub(super) fn is_on(&self, screen: &str) -> bool {
        self.text.lines().all(|line| screen.contains(line))
    }
}

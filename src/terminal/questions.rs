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
        self.late_answers_due += u64::from(self.is_unanswered);
        (self.is_unanswered, self.count) = (true, self.count + 1);
        id
    }

    /// The question to give the answer to, or the message that refuses it.
    pub(super) fn take_answer(&mut self, meant: &Meant) -> Result<WaitingQuestion, &'static str> {
        let due = self.late_answers_due;
        let may_be_late = due > 0;
        self.late_answers_due = due.saturating_sub(1);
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
                (self.is_unanswered, self.late_answers_due) = (false, due);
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

#[cfg(test)]
#[test]
fn each_question_that_a_person_answered_may_have_a_late_answer() {
    let mut questions = Questions::default();
    for last_event in 1..=3 {
        let question = crate::turn::terminal::Question { text: "Go on?".into(), options: Vec::new() };
        questions.ask(&Asked { question, number: None }, last_event);
    }
    let taken = [(); 3].map(|()| questions.take_answer(&Meant::Unknown { delivered: 10 }).is_ok());
    assert_eq!(taken, [false, false, true]);
}

//! Decides which question an answer is for, so that a late one does not approve the next dialog.

use serde::{Deserialize, Serialize};

use crate::model::new_key;
use crate::terminal::link::{NumberedQuestion, RequestError};
use crate::terminal::protocol::Choice;

/// What is known of the question that a command is for.
pub enum QuestionRef {
    /// The client gave this `question_id`.
    Named(String),
    /// The oldest question that the client's connection has been sent and has not answered.
    Sent(String),
    /// The connection has been sent no question. When it opened, the events up to this one had gone to other clients.
    Unknown { delivered: u64 },
}

/// The state of one terminal's questions. It is stored as JSON.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Questions {
    pub waiting: Option<WaitingQuestion>,
    count: u64,
    /// No client has answered the latest question, though a person may have.
    is_unanswered: bool,
    /// How many earlier questions ended with no client's answer, less the answers that have been refused since.
    late_answers_due: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WaitingQuestion {
    pub id: String,
    /// The host's number for the question.
    pub number: Option<u64>,
    pub text: String,
    pub options: Vec<Choice>,
    /// The request number of the send whose turn asked it.
    pub send: Option<u64>,
    /// The question's event follows this one.
    pub after_event: u64,
}

impl Questions {
    /// Records a new question, and returns its id. `last_event` is the newest event that is stored.
    pub fn ask(&mut self, asked: &NumberedQuestion, send: Option<u64>, last_event: u64) -> String {
        let id = new_key();
        self.waiting = Some(WaitingQuestion {
            id: id.clone(),
            number: asked.number,
            text: asked.question.text.clone(),
            options: asked.question.options.clone(),
            send,
            after_event: last_event,
        });
        self.late_answers_due += u64::from(self.is_unanswered);
        (self.is_unanswered, self.count) = (true, self.count + 1);
        id
    }

    /// Takes a question that an earlier daemon has recorded. An older release stored less of it.
    pub fn restore(&mut self, asked: NumberedQuestion, send: Option<u64>) {
        if let Some(waiting) = self.waiting.as_mut().filter(|waiting| waiting.number == asked.number) {
            (waiting.text, waiting.options, waiting.send) =
                (asked.question.text, asked.question.options, send);
        }
    }

    /// Returns the question to give an answer to, unless the answer may be meant for another.
    pub fn take_answer(&mut self, question: &QuestionRef) -> Result<WaitingQuestion, RequestError> {
        let due = self.late_answers_due;
        let may_be_late = due > 0;
        self.late_answers_due = due.saturating_sub(1);
        let Some(waiting) = &self.waiting else {
            self.is_unanswered &= may_be_late;
            return Err(RequestError::NoDialog);
        };
        match question {
            QuestionRef::Named(id) | QuestionRef::Sent(id) if *id != waiting.id => Err(RequestError::Stale),
            // A client that has reconnected may have had the earlier question on its last connection.
            QuestionRef::Sent(_) | QuestionRef::Unknown { .. } if may_be_late => {
                Err(RequestError::MaybeStale)
            }
            // Nobody had been sent the question when this answer was written.
            QuestionRef::Unknown { delivered } if self.count > 1 && *delivered <= waiting.after_event => {
                Err(RequestError::MaybeStale)
            }
            _ => {
                (self.is_unanswered, self.late_answers_due) = (false, due);
                Ok(waiting.clone())
            }
        }
    }

    /// A client has typed into the terminal, which is how it answers a dialog with no options.
    pub fn note_typing(&mut self) {
        self.is_unanswered &= self.waiting.is_none();
    }
}

impl WaitingQuestion {
    pub fn is_on(&self, screen: &str) -> bool {
        self.text.lines().all(|line| screen.contains(line))
    }
}

#[cfg(test)]
#[test]
fn each_question_that_a_person_answered_may_have_a_late_answer() {
    let mut questions = Questions::default();
    for last_event in 1..=3 {
        let question = crate::terminal::protocol::Question { text: "Go on?".into(), options: Vec::new() };
        questions.ask(&NumberedQuestion { question, number: None }, None, last_event);
    }
    let taken = [(); 3].map(|()| questions.take_answer(&QuestionRef::Unknown { delivered: 10 }).is_ok());
    assert_eq!(taken, [false, false, true]);
}

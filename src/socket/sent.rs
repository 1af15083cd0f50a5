//! The questions that one connection has been sent.
//!
//! An answer with no `question_id` is taken to be for the oldest of them that has had none. Taking it for the newest
//! would let an answer that was already on its way approve a question that its sender had not read.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::terminal::Meant;

const MAX_QUESTIONS: usize = 1024;

pub struct SentQuestions {
    /// The events up to this one had gone to other clients when it connected.
    pub delivered: u64,
    questions: Mutex<VecDeque<Sent>>,
}

struct Sent {
    key: String,
    id: String,
    is_answered: bool,
}

impl SentQuestions {
    pub fn new(delivered: u64) -> Self {
        Self { delivered, questions: Mutex::default() }
    }

    pub fn add(&self, key: &str, id: &str) {
        let mut questions = self.questions();
        // A replay sends them again.
        if questions.iter().all(|sent| sent.id != id) {
            if questions.len() == MAX_QUESTIONS {
                questions.pop_front();
            }
            questions.push_back(Sent { key: key.into(), id: id.into(), is_answered: false });
        }
    }

    /// `named` is the command's `question_id`.
    pub fn take_answer(&self, key: &str, named: Option<String>) -> Meant {
        let mut questions = self.questions();
        let mut own = Vec::from_iter(questions.iter_mut().filter(|sent| sent.key == key));
        let position = match &named {
            Some(id) => own.iter().position(|sent| sent.id == *id),
            None => own.iter().position(|sent| !sent.is_answered).or(own.len().checked_sub(1)),
        };
        own.truncate(position.map_or(0, |position| position + 1));
        own.iter_mut().for_each(|sent| sent.is_answered = true);
        let sent = || own.last().map(|sent| Meant::Sent(sent.id.clone()));
        named.map(Meant::Named).or_else(sent).unwrap_or(Meant::Unknown { delivered: self.delivered })
    }

    /// The client has typed into the terminal, which counts as its answer to the newest question.
    pub fn note_typing(&self, key: &str) {
        if let Some(sent) = self.questions().iter_mut().rfind(|sent| sent.key == key) {
            sent.is_answered = true;
        }
    }

    fn questions(&self) -> MutexGuard<'_, VecDeque<Sent>> {
        self.questions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

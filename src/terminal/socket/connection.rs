//! What a connection's reader and writer share, above all the questions that the client has been sent.
//!
//! An answer with no `question_id` is taken to be for the oldest unanswered question. Taking it for the newest would let
//! an answer that was already on its way approve a question that its sender had not read.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::os::net::Activity;
use crate::terminal::protocol::{Notice, TerminalCommand};
use crate::terminal::service::{QuestionRef, Terminals};

pub const MAX_CONNECTIONS: usize = 256;
const MAX_QUESTIONS: usize = 1024;

pub struct Connection {
    pub terminals: Arc<Terminals>,
    /// Otherwise the connection is standard input and output.
    pub is_socket: bool,
    pub activity: Arc<Activity>,
    /// When the client connected, the events up to this one had gone to other clients.
    pub delivered: u64,
    questions: Mutex<VecDeque<SentQuestion>>,
}

struct SentQuestion {
    key: String,
    id: String,
    is_answered: bool,
}

impl Connection {
    pub fn new(terminals: Arc<Terminals>, is_socket: bool, activity: Arc<Activity>) -> Self {
        let delivered = terminals.events().delivered();
        Self { terminals, is_socket, activity, delivered, questions: Mutex::default() }
    }

    /// The open questions that other connections have had, which now count as sent on this one. The rest are among the
    /// events that it has yet to be sent.
    pub fn take_over_questions(&self) -> Vec<Notice> {
        let mut open = self.terminals.open_questions();
        open.retain(|_, question| question.after_event < self.delivered);
        open.iter().for_each(|(key, question)| self.on_question_sent(key, &question.id));
        open.into_values().map(|question| question.notice).collect()
    }

    pub fn on_question_sent(&self, key: &str, id: &str) {
        let mut questions = self.questions.lock();
        // A replay sends a question again.
        if questions.iter().all(|sent| sent.id != id) {
            if questions.len() == MAX_QUESTIONS {
                questions.pop_front();
            }
            questions.push_back(SentQuestion { key: key.into(), id: id.into(), is_answered: false });
        }
    }

    /// The question that `command` must be checked against, if any. `named` is the command's `question_id`.
    pub fn question_for(
        &self,
        key: &str,
        command: &TerminalCommand,
        named: Option<String>,
    ) -> Option<QuestionRef> {
        let mut questions = self.questions.lock();
        let mut own = Vec::from_iter(questions.iter_mut().filter(|sent| sent.key == key));
        let is_typing =
            matches!(command, TerminalCommand::Input(_) | TerminalCommand::Keys(_) | TerminalCommand::Cancel);
        let position = match &named {
            _ if !is_typing && !matches!(command, TerminalCommand::Answer(_)) => return None,
            Some(id) => own.iter().position(|sent| sent.id == *id),
            // Typing with no id is never refused, but counts as the client's answer to the newest question.
            None if is_typing => {
                own.last_mut()?.is_answered = true;
                return None;
            }
            None => own.iter().position(|sent| !sent.is_answered).or(own.len().checked_sub(1)),
        };
        own.truncate(position.map_or(0, |position| position + 1));
        own.iter_mut().for_each(|sent| sent.is_answered = true);
        Some(match (named, own.last()) {
            (Some(id), _) => QuestionRef::Named(id),
            (None, Some(sent)) => QuestionRef::Sent(sent.id.clone()),
            (None, None) => QuestionRef::Unknown { delivered: self.delivered },
        })
    }
}

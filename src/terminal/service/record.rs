//! A terminal as it is stored.

use serde::{Deserialize, Serialize};

use super::questions::Questions;
use crate::store::TerminalRow;
use crate::terminal::protocol::{Body, Listing, Notice, Question, RequestId, State};

pub type TerminalRecord = TerminalRow<State, OpenSend, Questions>;

/// A send whose turn has yet to end.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OpenSend {
    /// The number of its request to the host.
    pub request: u64,
    pub id: Option<RequestId>,
}

/// The question that a terminal waits at.
#[derive(Clone)]
pub struct OpenQuestion {
    pub id: String,
    pub question: Question,
    /// The question's event follows this one.
    pub(in crate::terminal) after_event: u64,
    /// That event again.
    pub(in crate::terminal) notice: Notice,
}

pub fn open_question(record: &TerminalRecord) -> Option<OpenQuestion> {
    let waiting = record.questions.waiting.clone()?;
    let question = Question { text: waiting.text, options: waiting.options };
    let body = Body::Question { question: question.clone(), id: Some(waiting.id.clone()) };
    let send = record.open_sends.iter().find(|send| Some(send.request) == waiting.send);
    let notice = notice(record, send.and_then(|send| send.id.clone()), body);
    Some(OpenQuestion { id: waiting.id, question, after_event: waiting.after_event, notice })
}

pub fn notice(record: &TerminalRecord, id: Option<RequestId>, body: Body) -> Notice {
    let TerminalRecord { key, channel_id, team, .. } = record;
    Notice { session: Some(key.clone()), channel_id: channel_id.clone(), team: team.clone(), id, body }
}

pub fn listing(record: &TerminalRecord) -> Listing {
    let (key, working_dir) = (record.key.clone(), record.working_dir.clone());
    Listing { key, state: record.state, message_count: record.message_count, working_dir }
}

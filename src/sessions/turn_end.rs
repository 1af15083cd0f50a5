//! Works out how a turn that has ended changes its session.

use super::{hashes, history};
use crate::harness::Description;
use crate::model::{Event, FailureKind, FunctionCall, Message, Outcome, Request, Status};
use crate::store::{self, Conversation, HistoryPosition, SessionChange, Store};

/// A longer answer is not recognised when a client sends it back as history.
const MAX_ANSWER_BYTES: usize = 1 << 20;

/// What a session needs to know of a run, gathered from the worker's reports.
#[derive(Default)]
pub struct TurnSummary {
    pub answer: Answer,
    pub has_output: bool,
    /// Whether the CLI resumed its session or started a new one. `None` if it did not get that far.
    pub resumed: Option<bool>,
    /// The CLI's id for the prompt, by which it can take the prompt out of its session.
    pub prompt_id: Option<String>,
    /// Whether a stop sequence or a length limit ended the answer. The CLI's session then has more than the client.
    pub was_truncated: bool,
    pub used_tools: bool,
    pub has_reasoned: bool,
}

#[derive(Default)]
pub struct Answer {
    /// Stops growing at about [`MAX_ANSWER_BYTES`].
    pub text: String,
    calls: Vec<FunctionCall>,
    /// The size of the whole answer.
    bytes: usize,
}

impl TurnSummary {
    pub fn add(&mut self, event: &Event) {
        let Answer { text, calls, bytes } = &mut self.answer;
        match event {
            Event::Text(more) => {
                *bytes += more.len();
                if text.len() <= MAX_ANSWER_BYTES {
                    text.push_str(more);
                }
            }
            Event::Retract(count) => {
                *bytes = bytes.saturating_sub(*count);
                text.truncate(text.floor_char_boundary(*bytes));
            }
            Event::Call(_, call) => {
                *bytes += call.arguments.len();
                calls.push(call.clone());
            }
            Event::Reasoning(_) => self.has_reasoned = true,
            Event::ToolUse { .. } | Event::ToolResult { .. } => self.used_tools = true,
            _ => {}
        }
    }
}

/// Returns the change and, for an implicit session, the history that a request must send to continue it.
/// `description` is `None` if the harness is no longer served.
pub async fn after_turn(
    store: &Store,
    conversation: &Conversation,
    description: Option<&Description>,
    request: &Request,
    turn: &TurnSummary,
    outcome: &Outcome,
) -> store::Result<(SessionChange, Option<HistoryPosition>)> {
    let (hashes, is_done) = (request.history_hashes.as_ref(), outcome.status() == Status::Done);
    let answer = Message::answer(turn.answer.text.clone(), turn.answer.calls.clone());
    let mut position =
        hashes.filter(|_| turn.answer.bytes <= MAX_ANSWER_BYTES).map(|hashes| HistoryPosition {
            hash: hashes::next(&hashes.whole, &answer),
            can_continue: is_done,
            used_tools: turn.used_tools,
            called: !answer.calls.is_empty(),
            instructions: hashes.instructions.clone(),
            keeps_instructions: description
                .is_none_or(|it| hashes::keeps_instructions(it, request, turn.has_reasoned)),
        });
    if is_done || turn.has_output && !description.is_some_and(|it| it.forgets_unfinished_turns) {
        // A CLI's session that stops at a function call can be continued only by the process that waits there.
        let forget_cli_session = turn.was_truncated || outcome.awaits_results();
        let (earlier, new) = messages_to_store(store, conversation, request, &answer).await?;
        return Ok((SessionChange::Messages { earlier, new, forget_cli_session }, position));
    }
    // The model gave no output, so the session is as it was before, and the same history leads to it again.
    if let Some(hash) = hashes.and_then(|hashes| hashes.resent.clone())
        && let Some(position) = position.as_mut().filter(|_| !turn.has_output)
        && store.has_history_hash(conversation.clone(), hash.clone()).await?
    {
        (position.hash, position.can_continue) = (hash, true);
    }
    // If the CLI cannot take the prompt back, the session is rebuilt, which loses the results of tools. A named session
    // is not rebuilt after a cancel, or after a prompt that the CLI itself refused. An implicit session always is,
    // since it must never hold more than its client's history.
    let is_worth_a_rebuild = hashes.is_some()
        || outcome
            .failure()
            .is_some_and(|it| it.kind != FailureKind::InvalidRequest || it.is_prompt_too_long());
    let change = match turn.resumed {
        Some(false) => SessionChange::ForgetCliSession,
        Some(true) if !turn.has_output && (turn.prompt_id.is_some() || is_worth_a_rebuild) => {
            SessionChange::UnansweredPrompt(turn.prompt_id.clone())
        }
        _ => SessionChange::Nothing,
    };
    Ok((change, position))
}

/// The history that the client resent, and the messages that the turn adds to it.
async fn messages_to_store(
    store: &Store,
    conversation: &Conversation,
    request: &Request,
    answer: &Message,
) -> store::Result<(Vec<Message>, Vec<Message>)> {
    // The client of an implicit session always sends its whole history, so none is stored.
    if request.history_hashes.is_some() {
        return Ok((Vec::new(), Vec::new()));
    }
    let stored = match request.messages[..] {
        // A single message cannot include any history, so there is nothing to compare it with.
        [_] => Vec::new(),
        _ => store.session(conversation.clone()).await?.map(|(_, stored)| stored).unwrap_or_default(),
    };
    let (resent, new) = history::split(&request.messages, &history::join_answers(stored));
    let new = new.iter().chain(Some(answer).filter(|answer| !answer.is_blank()));
    Ok((resent.iter().map(history::to_stored).collect(), new.map(history::to_stored).collect()))
}

//! Writes events and replies in the form that clients read.

use std::collections::BTreeMap;

use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};
use serde_json::json;

use super::notice::{Body, Listing, Notice};
use super::types::{Choice, Ending, State};
use crate::model::Event;

/// A row of the reply to `list`.
#[derive(Serialize)]
struct Row<'a> {
    name: &'a str,
    state: State,
    alive: bool,
    message_count: u64,
}

/// Adds `name: value` fields to a JSON object, in order. After `optional`, it leaves out those that are `None`.
macro_rules! put {
    ($line:ident, optional $($name:ident: $value:expr),+) => {{
        $(if let Some(value) = &$value { put!($line, $name: value) })+
    }};
    ($line:ident, $($name:ident: $value:expr),+) => {{ $($line.serialize_entry(stringify!($name), &$value)?;)+ }};
}

/// Appends the line for `notice`, if the protocol has an event for it. A reply has no `seq`.
pub fn encode_notice(seq: Option<u64>, notice: &Notice, lines: &mut Vec<u8>) -> serde_json::Result<()> {
    if let Body::Activity(event) = &notice.body
        && !matches!(event, Event::Text(_) | Event::ToolUse { .. } | Event::ToolResult { .. })
    {
        return Ok(());
    }
    let mut json = serde_json::Serializer::new(&mut *lines);
    let mut line = json.serialize_map(None)?;
    put!(line, optional session: notice.session);
    put_body(&mut line, &notice.body)?;
    put!(line, optional channel_id: notice.channel_id, team: notice.team, id: notice.id, seq: seq);
    line.end().map(|()| lines.push(b'\n'))
}

fn put_body<M: SerializeMap>(line: &mut M, body: &Body) -> Result<(), M::Error> {
    match body {
        Body::State { from, to } => put!(line, event: "state", from: from, to: to),
        Body::Question { question, id } => {
            let option = |it: &Choice| json!({ "digit": it.digit.to_string(), "label": it.label, "selected": it.selected });
            let options = Vec::from_iter(question.options.iter().map(option));
            put!(line, event: "question");
            put!(line, optional question_id: id);
            put!(line, source: "cli-dialog", text: question.text, options: options);
        }
        Body::UserInput(text) => put!(line, event: "user_input", text: text, organic: true),
        Body::Replace { text, organic, .. } => put!(line, event: "replace", text: text, organic: organic),
        Body::Activity(Event::Text(text)) => put!(line, event: "jsonl_text", text: text),
        // Clients know a tool's name, and its output, under either of two keys.
        Body::Activity(Event::ToolUse { id, name, input }) => {
            put!(line, event: "tool_use", tool: name, name: name, tool_use_id: id, input: input)
        }
        Body::Activity(Event::ToolResult { id, output, truncated, is_error }) => {
            put!(line, event: "tool_result", tool_use_id: id, stdout_preview: output, content: output);
            put!(line, truncated: truncated, is_error: is_error);
        }
        Body::Activity(_) => {}
        Body::Ended { content, ending: Ending::Failed(failure), organic, .. } => {
            put!(line, event: "error", message: failure.message, code: failure.kind);
            put!(line, content: content, organic: organic);
        }
        Body::Ended { content, ending, context_left, organic } => {
            put!(line, event: "complete", content: content, total_length: content.chars().count());
            put!(line, compact_pct_start: context_left.start, compact_pct_end: context_left.end, organic: organic);
            match ending {
                Ending::Interrupted => put!(line, reason: "interrupted"),
                Ending::Quiet => put!(line, reason: "quiescence"),
                Ending::Done | Ending::Failed(_) => {}
            }
        }
        Body::Tokens(tokens) => {
            put!(line, event: "metadata", input_tokens: tokens.input, output_tokens: tokens.output);
            put!(line, cache_read_tokens: tokens.cache_read, cache_create_tokens: tokens.cache_create);
            put!(line, num_steps: tokens.calls, model: tokens.model);
        }
        Body::Reaped { cli_session } => put!(line, event: "reaped", resume_session_id: cli_session),
        Body::Error(message) => put!(line, event: "error", message: message),
        Body::Ready { state, reused, resumed } => {
            put!(line, event: "ready", state: state);
            put!(line, optional reused: reused.then_some(true));
            put!(line, resumed: resumed);
        }
        Body::InputSent => put!(line, event: "input_sent"),
        Body::KeysSent(keys) => put!(line, event: "keystroke_sent", keys: keys),
        Body::AnswerSent(digit) => put!(line, event: "answer_sent", digit: digit.to_string()),
        Body::Cancelled(sends) => put!(line, event: "cancelled", sends: sends),
        Body::Killed => put!(line, event: "killed"),
        Body::Sessions(terminals) => {
            let rows = terminals.iter().map(|it| Row {
                name: &it.key,
                state: it.state,
                alive: it.is_alive(),
                message_count: it.message_count,
            });
            put!(line, event: "sessions", sessions: Vec::from_iter(rows));
        }
        Body::Status { listing, parser, version, cli_session, last_error } => {
            put!(line, event: "status", state: listing.state, alive: listing.is_alive());
            put!(line, message_count: listing.message_count, version: version, errors: last_error.as_slice());
            put!(line, parser: parser, working_dir: listing.working_dir, resume_session_id: cli_session);
        }
        Body::Dump { listing, in_turn, screen, question_id } => {
            put!(line, event: "dump", state: listing.state, count: listing.message_count);
            put!(line, observing: in_turn, capture: screen);
            put!(line, optional question_id: question_id);
        }
        Body::Pong => put!(line, event: "pong"),
        Body::Greeting { terminals, buffered } => {
            let info = |it: &Listing| (it.key.clone(), json!({ "working_dir": it.working_dir }));
            let session_info = buffered.map(|_| BTreeMap::from_iter(terminals.iter().map(info)));
            put!(line, event: "monitor_ready", sessions: terminals.len());
            put!(line, optional session_info: session_info, buffered: buffered);
        }
        Body::Replay { after, count } => put!(line, event: "replay", after: after, count: count),
        Body::Shutdown => put!(line, event: "monitor_shutdown"),
    }
    Ok(())
}

#[test]
fn a_listed_terminal_has_its_keys_in_the_released_order() {
    let listing = Listing { key: "a".into(), state: State::Idle, message_count: 2, working_dir: None };
    let mut line = Vec::new();
    encode_notice(None, &Notice::general(None, Body::Sessions(vec![listing])), &mut line).unwrap();
    assert!(line.ends_with(b"[{\"name\":\"a\",\"state\":\"idle\",\"alive\":true,\"message_count\":2}]}\n"));
}

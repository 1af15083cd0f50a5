//! The events and replies, as clients read them.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::value::RawValue;

use crate::process::link;
use crate::turn::terminal::{Body, Dump, Ending, Listing, Notice, Question, State, Status, Tokens};
use crate::turn::{self, FailureKind};

#[derive(Serialize)]
struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    session: Option<&'a str>,
    #[serde(flatten)]
    event: Event<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    channel_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    team: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    seq: Option<u64>,
}

#[derive(Serialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event<'a> {
    MonitorReady {
        sessions: usize,
        #[serde(skip_serializing_if = "Option::is_none")]
        session_info: Option<BTreeMap<&'a str, SessionInfo<'a>>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        buffered: Option<u64>,
    },
    MonitorShutdown,
    Replay {
        after: u64,
        count: u64,
    },
    State {
        from: State,
        to: State,
    },
    Question {
        #[serde(skip_serializing_if = "Option::is_none")]
        question_id: Option<&'a str>,
        source: &'static str,
        text: &'a str,
        options: Vec<Choice<'a>>,
    },
    UserInput {
        text: &'a str,
        organic: bool,
    },
    Replace {
        text: &'a str,
        organic: bool,
    },
    JsonlText {
        text: &'a str,
    },
    /// Clients know the tool's name, and its output, under either of two keys.
    ToolUse {
        tool: &'a str,
        name: &'a str,
        tool_use_id: &'a str,
        input: Option<&'a RawValue>,
    },
    ToolResult {
        tool_use_id: &'a str,
        stdout_preview: &'a str,
        content: &'a str,
        truncated: bool,
        is_error: bool,
    },
    Complete {
        content: &'a str,
        total_length: usize,
        compact_pct_start: Option<u8>,
        compact_pct_end: Option<u8>,
        organic: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        reason: Option<&'static str>,
    },
    #[serde(rename = "error")]
    FailedTurn {
        message: &'a str,
        code: FailureKind,
        content: &'a str,
        organic: bool,
    },
    Error {
        message: &'a str,
    },
    Metadata {
        input_tokens: u64,
        output_tokens: u64,
        cache_read_tokens: u64,
        cache_create_tokens: u64,
        num_steps: u64,
        model: Option<&'a str>,
    },
    Reaped {
        resume_session_id: Option<&'a str>,
    },
    Ready {
        state: State,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        reused: bool,
        resumed: bool,
    },
    InputSent,
    KeystrokeSent {
        keys: &'a [String],
    },
    AnswerSent {
        digit: String,
    },
    Killed,
    Sessions {
        sessions: Vec<Row<'a>>,
    },
    Status {
        state: State,
        alive: bool,
        message_count: u64,
        version: Option<&'a str>,
        errors: &'a [String],
        parser: &'a str,
        working_dir: Option<&'a str>,
        resume_session_id: Option<&'a str>,
    },
    Dump {
        state: State,
        count: u64,
        observing: bool,
        capture: &'a str,
        #[serde(skip_serializing_if = "Option::is_none")]
        question_id: Option<&'a str>,
    },
    Pong,
}

#[derive(Serialize)]
pub struct SessionInfo<'a> {
    working_dir: Option<&'a str>,
}

#[derive(Serialize)]
pub struct Choice<'a> {
    digit: String,
    label: &'a str,
    selected: bool,
}

#[derive(Serialize)]
pub struct Row<'a> {
    name: &'a str,
    state: State,
    alive: bool,
    message_count: u64,
}

pub fn encode(id: Option<&RawValue>, event: Event<'_>, lines: &mut Vec<u8>) -> serde_json::Result<()> {
    link::encode(&Line { session: None, event, channel_id: None, team: None, id, seq: None }, lines)
}

pub fn encode_notice(seq: Option<u64>, notice: &Notice, lines: &mut Vec<u8>) -> serde_json::Result<()> {
    let Some(event) = Event::of(&notice.body) else { return Ok(()) };
    let Notice { session, channel_id, team, id, .. } = notice;
    let [session, channel_id, team] = [session, channel_id, team].map(Option::as_deref);
    link::encode(&Line { session, event, channel_id, team, id: id.as_deref(), seq }, lines)
}

impl<'a> Event<'a> {
    /// Without `buffered`, in the short form.
    pub fn greeting(sessions: &'a [Listing], buffered: Option<u64>) -> Self {
        let info = |session: &'a Listing| {
            (session.key.as_str(), SessionInfo { working_dir: session.working_dir.as_deref() })
        };
        let session_info = buffered.map(|_| sessions.iter().map(info).collect());
        Self::MonitorReady { sessions: sessions.len(), session_info, buffered }
    }

    fn of(body: &'a Body) -> Option<Self> {
        Some(match body {
            &Body::State { from, to } => Self::State { from, to },
            Body::Question { question, id } => Self::question(question, id.as_deref()),
            Body::UserInput(text) => Self::UserInput { text, organic: true },
            Body::Replace { text, organic, .. } => Self::Replace { text, organic: *organic },
            Body::Activity(event) => return Self::activity(event),
            Body::Ended { content, ending: Ending::Failed(failure), organic, .. } => {
                Self::FailedTurn { message: &failure.message, code: failure.kind, content, organic: *organic }
            }
            Body::Ended { content, ending, context_left, organic } => Self::Complete {
                content,
                total_length: content.chars().count(),
                compact_pct_start: context_left.start,
                compact_pct_end: context_left.end,
                organic: *organic,
                reason: match ending {
                    Ending::Interrupted => Some("interrupted"),
                    Ending::Quiet => Some("quiescence"),
                    Ending::Done | Ending::Failed(_) => None,
                },
            },
            Body::Tokens(Tokens { input, output, cache_read, cache_create, calls, model }) => {
                Self::Metadata {
                    input_tokens: *input,
                    output_tokens: *output,
                    cache_read_tokens: *cache_read,
                    cache_create_tokens: *cache_create,
                    num_steps: *calls,
                    model: model.as_deref(),
                }
            }
            Body::Reaped { cli_session } => Self::Reaped { resume_session_id: cli_session.as_deref() },
            Body::Error(message) => Self::Error { message },
            &Body::Ready { state, reused, resumed } => Self::Ready { state, reused, resumed },
            Body::InputSent => Self::InputSent,
            Body::KeysSent(keys) => Self::KeystrokeSent { keys },
            Body::AnswerSent(digit) => Self::AnswerSent { digit: digit.to_string() },
            Body::Killed => Self::Killed,
            Body::Sessions(sessions) => Self::Sessions { sessions: sessions.iter().map(Row::of).collect() },
            Body::Status(Status { listing, parser, version, cli_session, last_error }) => Self::Status {
                state: listing.state,
                alive: listing.is_alive(),
                message_count: listing.message_count,
                version: version.as_deref(),
                errors: last_error.as_slice(),
                parser,
                working_dir: listing.working_dir.as_deref(),
                resume_session_id: cli_session.as_deref(),
            },
            Body::Dump(Dump { listing, in_turn, screen, question_id }) => Self::Dump {
                state: listing.state,
                count: listing.message_count,
                observing: *in_turn,
                capture: screen,
                question_id: question_id.as_deref(),
            },
            Body::Pong => Self::Pong,
        })
    }

    fn question(Question { text, options }: &'a Question, question_id: Option<&'a str>) -> Self {
        let options = options.iter().map(|it| Choice {
            digit: it.digit.to_string(),
            label: &it.label,
            selected: it.selected,
        });
        Self::Question { question_id, source: "cli-dialog", text, options: options.collect() }
    }

    fn activity(event: &'a turn::Event) -> Option<Self> {
        match event {
            turn::Event::Text(text) => Some(Self::JsonlText { text }),
            turn::Event::ToolUse { id, name, input } => {
                Some(Self::ToolUse { tool: name, name, tool_use_id: id, input: input.as_deref() })
            }
            &turn::Event::ToolResult { ref id, ref output, truncated, is_error } => Some(Self::ToolResult {
                tool_use_id: id,
                stdout_preview: output,
                content: output,
                truncated,
                is_error,
            }),
            _ => None,
        }
    }
}

impl<'a> Row<'a> {
    fn of(session: &'a Listing) -> Self {
        Self {
            name: &session.key,
            state: session.state,
            alive: session.is_alive(),
            message_count: session.message_count,
        }
    }
}

//! An event or a reply, in the form that is stored. `encode` writes the form that clients read.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::types::{ContextLeft, Ending, Question, State, Tokens};
use crate::model::Event;

/// Whatever the client chose to label a command with.
pub type RequestId = Box<RawValue>;

#[derive(Clone, Serialize, Deserialize)]
pub struct Notice {
    /// The terminal's key.
    pub session: Option<String>,
    pub channel_id: Option<String>,
    pub team: Option<String>,
    /// The id of the command that this answers, or of the `send` whose turn it is part of.
    pub id: Option<RequestId>,
    pub body: Body,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Body {
    State {
        from: State,
        to: State,
    },
    Question {
        #[serde(flatten)]
        question: Question,
        #[serde(default)]
        id: Option<String>,
    },
    UserInput(String),
    /// A turn's whole text so far. The store keeps only the latest for each `turn`. An `organic` turn was not sent.
    Replace {
        turn: String,
        text: String,
        organic: bool,
    },
    Activity(Event),
    Ended {
        content: String,
        ending: Ending,
        context_left: ContextLeft,
        organic: bool,
    },
    Tokens(Tokens),
    Reaped {
        cli_session: Option<String>,
    },
    Error(String),
    // The rest are for one client. Such a notice is stored only if it is about a terminal, and its client has gone.
    Ready {
        state: State,
        reused: bool,
        resumed: bool,
    },
    InputSent,
    KeysSent(Vec<String>),
    AnswerSent(u32),
    /// With the number of sends that were open.
    Cancelled(usize),
    Killed,
    Sessions(Vec<Listing>),
    Status {
        listing: Listing,
        parser: String,
        version: Option<String>,
        cli_session: Option<String>,
        last_error: Option<String>,
    },
    Dump {
        listing: Listing,
        in_turn: bool,
        screen: String,
        #[serde(default)]
        question_id: Option<String>,
    },
    Pong,
    /// A connection's first line. With no `buffered`, it gives only the number of terminals.
    Greeting {
        terminals: Vec<Listing>,
        buffered: Option<u64>,
    },
    Replay {
        after: u64,
        count: u64,
    },
    Shutdown,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Listing {
    pub key: String,
    pub state: State,
    pub message_count: u64,
    pub working_dir: Option<String>,
}

impl Listing {
    pub fn is_alive(&self) -> bool {
        self.state != State::Dead
    }
}

impl Body {
    /// The message includes the causes of an `anyhow` error.
    pub fn error(error: impl Display) -> Self {
        Self::Error(format!("{error:#}"))
    }
}

impl Notice {
    pub fn error(session: Option<String>, id: Option<RequestId>, error: impl Display) -> Self {
        Self { session, ..Self::general(id, Body::error(error)) }
    }

    /// A notice that is about no terminal.
    pub fn general(id: Option<RequestId>, body: Body) -> Self {
        Self { session: None, channel_id: None, team: None, id, body }
    }
}

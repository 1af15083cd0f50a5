//! What the clients of terminals are told.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{ContextLeft, Ending, Question, State, Tokens};
use crate::turn::Event;

/// Whatever the client chose to label a command with.
pub type RequestId = Box<RawValue>;

/// An event, or the reply to a command.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Notice {
    /// The terminal's key.
    pub session: Option<String>,
    pub channel_id: Option<String>,
    pub team: Option<String>,
    /// Of the command that it answers, or of the `send` whose turn it is part of.
    pub id: Option<RequestId>,
    pub body: Body,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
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
    /// `turn` names the turn, of which only the latest text is kept.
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

    Ready {
        state: State,
        reused: bool,
        resumed: bool,
    },
    InputSent,
    KeysSent(Vec<String>),
    AnswerSent(u32),
    Killed,
    Sessions(Vec<Listing>),
    Status(Status),
    Dump(Dump),
    Pong,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Listing {
    pub key: String,
    pub state: State,
    pub message_count: u64,
    pub working_dir: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub listing: Listing,
    pub parser: String,
    pub version: Option<String>,
    pub cli_session: Option<String>,
    pub last_error: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Dump {
    pub listing: Listing,
    pub in_turn: bool,
    pub screen: String,
    #[serde(default)]
    pub question_id: Option<String>,
}

impl Listing {
    pub fn is_alive(&self) -> bool {
        self.state != State::Dead
    }
}

impl Notice {
    /// One that is about no terminal.
    pub fn general(id: Option<RequestId>, body: Body) -> Self {
        Self { session: None, channel_id: None, team: None, id, body }
    }
}

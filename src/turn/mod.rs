//! The words every layer shares: what is asked, what happens, and how it ends.
//!
//! These types are written to the database and sent over the worker link, so their serde form is a
//! stored format. Add fields with `#[serde(default)]`; never rename or remove one.

mod access;
pub mod clock;
mod cutoff;
mod event;
mod format;
mod function;
mod mcp;
mod message;
mod outcome;
pub mod profile;
mod relayed;
pub mod terminal;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use access::{Access, Mode, SessionOptions};
pub use clock::{Timestamp, now};
pub use cutoff::{Cutoff, Cutter};
pub use event::Event;
pub use format::Format;
pub use function::{Calling, Function, FunctionCall};
pub use mcp::{Endpoint, McpServer, McpServers, Transport};
pub use message::{Image, Message, Part, Role, prompt_chars};
pub use outcome::{Failure, FailureKind, Finish, Outcome, Status, Usage};
pub use profile::{Profile, ToolKind};
pub use relayed::{Chunks, Refusal};

/// What a client asked for, whichever API it used.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Request {
    /// `None` leaves the choice to the CLI.
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub system: Option<String>,
    pub messages: Vec<Message>,
    /// An absolute path.
    pub cwd: Option<String>,
    pub access: Access,
    /// A request can only shorten its harness's deadline.
    pub timeout: Option<Duration>,
    /// For this turn alone. `None` switches off the profile's server of that name.
    #[serde(default)]
    pub mcp: BTreeMap<String, Option<McpServer>>,
    #[serde(default)]
    pub profile: Option<Profile>,
    #[serde(default)]
    pub cutoff: Cutoff,
    #[serde(default)]
    pub format: Option<Format>,
    #[serde(default)]
    pub functions: Vec<Function>,
    #[serde(default)]
    pub calling: Calling,
    /// Set if it names no session, and may be continued all the same.
    #[serde(default)]
    pub links: Option<Links>,
}

impl Request {
    pub fn options(&self) -> SessionOptions {
        SessionOptions { access: self.access, cwd: self.cwd.clone(), profile: self.profile.clone() }
    }

    /// Fills in what it leaves to its conversation.
    pub fn inherit(&mut self, earlier: SessionOptions) {
        SessionOptions { access: self.access, cwd: self.cwd, profile: self.profile } =
            self.options().after(earlier);
    }
}

/// A hash that stands for a conversation up to one of its messages.
pub type Link = String;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Links {
    /// Up to the last answer that the client resent.
    pub resent: Option<Link>,
    /// Up to the request's last message.
    pub asked: Link,
    /// A hash of all else that the request tells the model, such as its system prompt.
    #[serde(default)]
    pub instructions: String,
}

/// Who answers a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    Cli,
    /// A model's own API, whose reply is passed on as it is.
    Provider,
    Sandbox,
}

/// One exchange with a CLI.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Turn {
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub system: Option<String>,
    /// Whether the conversation has yet to see `system`.
    pub system_is_new: bool,
    /// If the CLI has a way of its own to ask for it. Otherwise the last message does.
    #[serde(default)]
    pub format: Option<Format>,
    /// The CLI's id for the session's last prompt, if the model never answered that. The driver takes it out first.
    #[serde(default)]
    pub unanswered_prompt: Option<String>,
    /// The worker sets this when a driver asks: the CLI's id for the last message that the session is to keep.
    #[serde(skip)]
    pub resume_at: Option<String>,
    /// Only what the conversation has not seen.
    pub messages: Vec<Message>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    #[serde(alias = "max")]
    Ultracode,
}

impl Effort {
    /// The closest of the levels that a CLI offers, by their usual names.
    pub fn nearest(self, levels: &[impl AsRef<str>]) -> Option<&str> {
        let distance = |level: &str| {
            let effort = match level {
                "off" => Self::None,
                "on" => Self::Medium,
                _ => serde_json::from_value(level.into()).ok()?,
            };
            Some((effort as u8).abs_diff(self as u8))
        };
        let known = levels.iter().filter_map(|level| Some((distance(level.as_ref())?, level.as_ref())));
        // Of two that are as close, the later, which CLIs list as the higher.
        known.rev().min_by_key(|(distance, _)| *distance).map(|(_, level)| level)
    }
}

/// Ordered from least to most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Permissions {
    None,
    ReadOnly,
    #[default]
    Full,
}

/// A fresh name for a run, worker or workspace: 24 hex digits.
pub fn new_key() -> String {
    let mut key = uuid::Uuid::new_v4().simple().to_string();
    key.truncate(KEY_DIGITS);
    key
}

/// Whether [`new_key`] could have made `name`. Clean-ups touch no other file.
pub fn is_key(name: &str) -> bool {
    name.len() == KEY_DIGITS && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

const KEY_DIGITS: usize = 24;

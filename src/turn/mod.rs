//! The words every layer shares: what is asked, what happens, and how it ends.
//!
//! These types are written to the database and sent over the worker link, so their serde form is a
//! stored format. Add fields with `#[serde(default)]`; never rename or remove one.

mod event;
mod message;
mod outcome;
pub mod terminal;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub use event::Event;
pub use message::{Image, Message, Part, Role};
pub use outcome::{Failure, FailureKind, Finish, Outcome, Status, Usage};

/// What a client asked for, whichever API it used.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    /// `None` leaves the choice to the CLI.
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub system: Option<String>,
    pub messages: Vec<Message>,
    /// An absolute path.
    pub cwd: Option<String>,
    /// A request can lower its harness's permissions, never raise them.
    pub permission_limit: Permissions,
    /// Likewise it can only shorten the deadline.
    pub timeout: Option<Duration>,
}

/// One exchange with a CLI.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Turn {
    pub model: Option<String>,
    pub effort: Option<Effort>,
    pub system: Option<String>,
    /// Whether the conversation has yet to see `system`.
    pub system_is_new: bool,
    /// Only what the conversation has not seen.
    pub messages: Vec<Message>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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

/// Ordered from least to most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Permissions {
    None,
    ReadOnly,
    #[default]
    Full,
}

/// Milliseconds since the Unix epoch.
pub type Timestamp = i64;

pub fn now() -> Timestamp {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    elapsed.as_millis().try_into().unwrap_or(Timestamp::MAX)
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

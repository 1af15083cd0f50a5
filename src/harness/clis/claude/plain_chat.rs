//! What keeps the user's own set-up out of a plain chat.
//!
//! The user's settings still load, since people keep their provider and their key's helper there.

use serde_json::{Map, Value, json};

use crate::config::Env;

pub const ARG: &str = "--disable-slash-commands";

const SWITCHES: [&str; 5] = [
    "CLAUDE_CODE_DISABLE_ADVISOR_TOOL",
    "CLAUDE_CODE_DISABLE_AUTO_MEMORY",
    "CLAUDE_CODE_DISABLE_CLAUDE_MDS",
    "CLAUDE_CODE_DISABLE_ENVIRONMENT_INFO",
    "CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS",
];

pub fn env() -> Env {
    Env::from_iter(SWITCHES.map(|name| (name.to_owned(), "1".to_owned())))
}

/// Resets the settings that would add to the system prompt.
pub fn settings() -> Map<String, Value> {
    let blank = [("agent", ""), ("language", ""), ("outputStyle", "default")];
    Map::from_iter(blank.map(|(key, value)| (key.to_owned(), json!(value))))
}

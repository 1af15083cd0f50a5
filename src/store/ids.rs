//! The keys that runs and sessions are stored under.

/// A run's row number. Numbers rise in the order that runs are accepted.
pub type RunNum = i64;

/// Identifies a session. The same name on two harnesses is two sessions.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Conversation {
    pub harness: String,
    pub name: String,
}

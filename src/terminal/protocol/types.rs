//! The types that clients, the store and the host's link all use. Their serialised form is released.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::{Failure, FailureKind};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = TerminalState)]
pub enum State {
    #[default]
    Starting,
    Idle,
    Thinking,
    Responding,
    Dialog,
    Dead,
}

/// A dialog. One with no options is a panel or a text field.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub text: String,
    pub options: Vec<Choice>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// The option's number on the screen, or counted from 1 where the screen has none.
    pub digit: u32,
    pub label: String,
    pub selected: bool,
}

impl Question {
    pub fn selected(&self) -> Option<u32> {
        self.options.iter().find(|option| option.selected).map(|option| option.digit)
    }

    /// Whether `other` is this question, wherever its cursor is.
    pub fn is_same(&self, other: &Self) -> bool {
        let [labels, other_labels] = [self, other].map(|question| question.options.iter().map(|o| &o.label));
        self.text == other.text && labels.eq(other_labels)
    }
}

/// How a turn ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Done,
    Interrupted,
    /// Nothing but a still screen shows that the turn is over, and the text was read from the screen.
    Quiet,
    Failed(Failure),
}

impl Ending {
    pub fn failed(kind: FailureKind, message: impl Into<String>) -> Self {
        Self::Failed(Failure::new(kind, message))
    }
}

/// The token usage of one model call, or of a whole turn.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    /// Not counting the tokens read from or written to the cache.
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_create: u64,
    pub calls: u64,
    pub model: Option<String>,
}

impl Tokens {
    pub fn plus(self, later: Self) -> Self {
        Self {
            input: self.input.saturating_add(later.input),
            output: self.output.saturating_add(later.output),
            cache_read: self.cache_read.saturating_add(later.cache_read),
            cache_create: self.cache_create.saturating_add(later.cache_create),
            calls: self.calls + later.calls,
            model: later.model.or(self.model),
        }
    }

    pub fn whole_input(&self) -> u64 {
        self.input.saturating_add(self.cache_read).saturating_add(self.cache_create)
    }
}

/// The percentage of the context that is left before compaction, if the CLI reports it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContextLeft {
    pub start: Option<u8>,
    pub end: Option<u8>,
}

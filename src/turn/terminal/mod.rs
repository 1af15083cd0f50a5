//! The shared words for a CLI that runs in a terminal.

pub mod link;
mod notice;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Failure;
pub use notice::{Body, Dump, Listing, Notice, RequestId, Status};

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
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Question {
    pub text: String,
    pub options: Vec<Choice>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    /// As on the screen, or counted from 1 where the screen has none.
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

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Done,
    Interrupted,
    /// Nothing but a still screen says that it is over, and the text was read from there.
    Quiet,
    Failed(Failure),
}

/// What the model was sent and said, over one call or a whole turn.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    /// Without those of the cache.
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

/// The percentage of the context that is left before compaction, where the CLI tells it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContextLeft {
    pub start: Option<u8>,
    pub end: Option<u8>,
}

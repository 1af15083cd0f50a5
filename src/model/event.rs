//! The events that make up a run's output.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{FunctionCall, Interaction, Response};

/// One piece of a turn's output.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Text(String),
    /// Removes this many bytes from the end of the text so far.
    Retract(usize),
    Reasoning(String),
    /// The CLI began one of its own tools.
    ToolUse {
        id: String,
        name: String,
        input: Option<Box<RawValue>>,
    },
    ToolResult {
        id: String,
        output: String,
        truncated: bool,
        is_error: bool,
    },
    /// The turn waits for a person.
    Interaction(Interaction),
    /// The wait for the interaction with this id is over.
    Response(String, Response),
    /// A person added text to the turn, and the CLI took it.
    Input(Input),
    /// The model called one of the client's functions. Calls are numbered from 0, and end the run.
    Call(usize, FunctionCall),
    /// A streaming chunk from a provider, unchanged.
    Chunk(Box<RawValue>),
    /// A provider's non-streaming reply, unchanged.
    Completion(Box<RawValue>),
}

/// More text for a turn that is under way.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    /// An input that is sent again with the same id takes effect once.
    pub id: String,
    pub text: String,
}

/// A tool's output is cut to this length. It is shown as activity, and is not part of the answer.
const TOOL_OUTPUT_BYTES: usize = 4096;

impl Event {
    pub fn tool_result(id: String, mut output: String, is_error: bool) -> Self {
        let truncated = output.len() > TOOL_OUTPUT_BYTES;
        output.truncate(output.floor_char_boundary(TOOL_OUTPUT_BYTES));
        Self::ToolResult { id, output, truncated, is_error }
    }
}

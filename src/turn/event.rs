use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::FunctionCall;

/// One piece of a turn's output.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Text(String),
    /// The last this many bytes of text are no part of the answer after all.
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
    /// The model called one of the client's functions. They are numbered from 0, and end the run.
    Call(usize, FunctionCall),
    /// One of a provider's own, as it came.
    Chunk(Box<RawValue>),
    /// Or else its whole reply.
    Completion(Box<RawValue>),
}

/// Tool results are shown as activity, not as the answer, so their start is enough.
const TOOL_OUTPUT_BYTES: usize = 4096;

impl Event {
    pub fn tool_result(id: String, mut output: String, is_error: bool) -> Self {
        let truncated = output.len() > TOOL_OUTPUT_BYTES;
        output.truncate(output.floor_char_boundary(TOOL_OUTPUT_BYTES));
        Self::ToolResult { id, output, truncated, is_error }
    }
}

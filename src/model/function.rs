//! Functions that the client runs when the model calls them.

use serde::{Deserialize, Serialize};

use super::Format;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    /// Letters, digits, `-` and `_`.
    pub name: String,
    pub description: String,
    /// The schema of the arguments, which always describes an object.
    pub parameters: Format,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionCall {
    pub id: String,
    pub name: String,
    /// JSON text, exactly as it was received.
    pub arguments: String,
}

/// A request's `tool_choice` and `parallel_tool_calls`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallRules {
    pub is_required: bool,
    pub one_at_a_time: bool,
}

impl CallRules {
    /// Text to add to the prompt if a call is required. No CLI can force a call, so the worker also checks the answer.
    pub fn instruction(self, functions: &[Function]) -> Option<String> {
        let names = Vec::from_iter(functions.iter().map(|function| function.name.as_str())).join(", ");
        self.is_required
            .then(|| format!("\nYou must now reply by calling one of these tools, not with text: {names}"))
    }
}

impl FunctionCall {
    /// Describes how the arguments break the schema of a `strict` function, if they do.
    pub fn schema_violation(&self, functions: &[Function]) -> Option<String> {
        let function = functions.iter().find(|it| it.name == self.name && it.parameters.is_strict)?;
        Some(format!("its call of {} {}", self.name, function.parameters.extract(&self.arguments).err()?))
    }
}

//! Functions that the client runs when the model calls them.

use serde::{Deserialize, Serialize};

use super::Format;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Function {
    /// Letters, digits, `-` and `_`.
    pub name: String,
    pub description: String,
    /// Always for an object.
    pub parameters: Format,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FunctionCall {
    pub id: String,
    pub name: String,
    /// JSON, as it was written.
    pub arguments: String,
}

/// What a client demands of the calls in one answer.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Calling {
    pub is_required: bool,
    pub one_at_a_time: bool,
}

impl Calling {
    /// No CLI can force a call, so the model is asked for one, and its answer is checked.
    pub fn instruction(self, functions: &[Function]) -> Option<String> {
        let names = Vec::from_iter(functions.iter().map(|function| function.name.as_str())).join(", ");
        self.is_required
            .then(|| format!("\nYou must now reply by calling one of these tools, not with text: {names}"))
    }
}

impl FunctionCall {
    /// Why the call breaks a `strict` function's promise, if it does.
    pub fn misfit(&self, functions: &[Function]) -> Option<String> {
        let function = functions.iter().find(|it| it.name == self.name && it.parameters.is_strict)?;
        Some(format!("its call of {} {}", self.name, function.parameters.extract(&self.arguments).err()?))
    }
}

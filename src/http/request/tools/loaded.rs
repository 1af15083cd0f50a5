//! Tools that a client loads in the middle of a conversation, when the model has searched for them.
//!
//! A CLI's tools cannot change during a turn. So the model reads about a loaded tool in the search's result, and calls
//! it through one function that is there from the start.

use super::function::Declared;
use crate::model::{Format, Function, Translation};

pub const FUNCTION_NAME: &str = "call_loaded_tool";

const DESCRIPTION: &str = "Calls a tool that a tool search has loaded. Such a tool is not in your list of tools, and can be \
                           called only through this one.";
const SCHEMA: &str = r#"{"type":"object","properties":{"name":{"type":"string"},"namespace":{"type":"string","description":"Only for a tool that has one."},"arguments":{"type":"object","additionalProperties":true,"description":"As the loaded tool's schema describes them."}},"required":["name","arguments"]}"#;

pub fn function() -> Function {
    Function {
        name: FUNCTION_NAME.into(),
        description: DESCRIPTION.into(),
        parameters: Format { schema: SCHEMA.into(), is_strict: false },
        translation: Some(Translation::Loaded),
    }
}

/// What the model is told of a tool when it is loaded.
pub fn announcement(Declared { id, tool, .. }: &Declared) -> String {
    let namespace = id.namespace.as_ref().map(|namespace| format!(" and the namespace `{namespace}`"));
    format!(
        "A tool is now loaded. To use it, call {FUNCTION_NAME} with the name `{}`{}.\nIts description: {}\nThe JSON Schema of its \
         arguments: {}",
        id.name,
        namespace.unwrap_or_default(),
        tool.description.as_deref().unwrap_or("none"),
        tool.schema(),
    )
}

//! Turns a request's `tools` and `tool_choice`, in any dialect, into what a CLI can be given.

mod declaration;
mod function;
mod loaded;
mod parameters;
#[cfg(test)]
mod tests;
mod toolbox;

pub use declaration::{ChosenTool, Tool};
pub use toolbox::{OfferedTools, ToolSelection, Toolbox};

//! A CLI's request for permission, in terms common to all CLIs. Drivers report these, and `worker/policy.rs` decides.

use serde_json::value::RawValue;

use crate::model::Question;

#[derive(Debug)]
pub struct PermissionRequest {
    pub tool: Tool,
    pub reason: Reason,
    /// False outside a client's turn, and once that turn has been interrupted.
    pub is_turn_running: bool,
    /// The id of the CLI's message. With `params`, it lets the driver reply at any later time without keeping state.
    pub id: Box<RawValue>,
    /// The body of the CLI's message, in its own protocol.
    pub params: Option<Box<RawValue>>,
    /// What the tool would be given, for a person to judge.
    pub input: Option<Box<RawValue>>,
    /// If there are any, the tool only puts these to a person.
    pub questions: Vec<Question>,
}

#[derive(Debug)]
pub struct Tool {
    /// For messages. A rule should test `action`: ACP gives only a call's title here, and some CLIs give nothing.
    pub name: String,
    pub action: Action,
    pub owner: Owner,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Read,
    Shell,
    Edit,
    Web,
    /// A search by the provider, which unlike a fetch reaches nothing from this machine.
    WebSearch,
    /// A question to a person.
    Question,
    Other,
}

/// Who provides a tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The tool is built in, or comes from the user's own settings.
    Cli,
    /// The tool is one of the client's functions, or belongs to an MCP server that the client's request names.
    Client,
    /// The CLI does not say, so it could be either.
    Unknown,
}

/// Why a CLI asks, which depends on how far it enforces the turn's tool set by itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The CLI offers the model only the granted tools, and wants a use of one confirmed.
    Confirmation,
    /// The CLI runs what the tool set allows without asking. It asks to go further: to read outside its directory, to
    /// leave its sandbox, or to change something.
    Escalation,
    /// The CLI may offer the model tools that were not granted, so the answer is what enforces the tool set.
    Enforcement,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    /// For this call only. A CLI may write an "always" answer to the user's settings.
    Allow,
    Deny,
    /// No turn wants the call. A CLI that has no such answer is told [`Self::Deny`].
    Cancel,
}

impl Tool {
    pub(super) fn unnamed(action: Action, owner: Owner) -> Self {
        Self { name: String::new(), action, owner }
    }
}

impl PermissionRequest {
    pub fn new(
        tool: Tool,
        reason: Reason,
        is_turn_running: bool,
        id: &RawValue,
        params: Option<&RawValue>,
    ) -> Self {
        let (id, params) = (id.to_owned(), params.map(ToOwned::to_owned));
        Self { tool, reason, is_turn_running, id, input: params.clone(), params, questions: Vec::new() }
    }
}

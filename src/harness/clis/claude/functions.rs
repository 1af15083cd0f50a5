//! Serves the client's functions to Claude Code, as an MCP server whose messages travel in control requests.

use std::collections::HashMap;

use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::content::content_block;
use super::control;
use super::output::{Block, StreamEvent, Tokens, early_finish};
use crate::harness::json::{field, part};
use crate::harness::shared::functions::OpenCalls;
use crate::harness::shared::functions::mcp::{self, Served};
use crate::harness::{FUNCTION_SERVER, Step};
use crate::model::{Function, Message, Part, Usage};

/// Where Claude Code cuts a tool's description by default.
pub const DESCRIPTION_LIMIT: usize = 2048;

/// The function calls of one turn.
#[derive(Default)]
pub struct Calls {
    open: OpenCalls<CallIds>,
    /// The results that have an image or a PDF, by the CLI's id for the call, until [`on_hook`] hands them over.
    with_attachments: HashMap<String, Vec<Part>>,
    /// The usage of the message being streamed. Calls are held until it ends: the CLI starts a tool as soon as it has
    /// the arguments, while the model may still be writing more calls.
    open_message: Option<Usage>,
    usage: Option<Usage>,
}

struct CallIds {
    control_request: Box<RawValue>,
    mcp_request: Box<RawValue>,
    tool_use: Option<String>,
}

/// The `hooks` of `initialize`. Claude Code saves a PDF or an image in an MCP result to a file, and tells the model its
/// path, which means nothing on the client's machine. A hook may replace the result with any blocks.
pub fn hooks() -> Value {
    json!({ "PostToolUse": [{ "matcher": format!("^mcp__{FUNCTION_SERVER}__"), "hookCallbackIds": ["result"] }] })
}

/// Answers the call of that hook, whose fields are in `params`.
pub fn on_hook(request: &RawValue, params: Option<&RawValue>, calls: Option<&mut Calls>) -> Step {
    let parts = field::<String>(params, "tool_use_id").and_then(|id| calls?.with_attachments.remove(&id));
    let output = parts.map(|parts| {
        // The CLI's own copies of the images have been scaled to what the provider takes.
        let prepared = field::<Vec<Value>>(params, "input.tool_response").unwrap_or_default();
        let mut images = prepared.into_iter().filter(|block| block["type"] == "image");
        let block = |part| {
            matches!(part, Part::Image(_))
                .then(|| images.next())
                .flatten()
                .unwrap_or_else(|| content_block(part))
        };
        let blocks =
            Vec::from_iter(parts.into_iter().filter(|part| !part.content().trim().is_empty()).map(block));
        json!({ "hookSpecificOutput": { "hookEventName": "PostToolUse", "updatedMCPToolOutput": blocks } })
    });
    control::success(request, &output.unwrap_or(json!({})).to_string())
}

/// Answers one MCP message. `calls` is `None` while no turn is running.
pub fn serve(
    functions: &[Function],
    request: &RawValue,
    message: &RawValue,
    calls: Option<&mut Calls>,
    steps: &mut Vec<Step>,
) {
    let response = match (mcp::serve(functions, message.get().as_bytes()), calls) {
        (Served::Reply(reply), _) => reply,
        (Served::Call(id, call), Some(calls)) => {
            let cli_id = field::<String>(call.meta, "claudecode/toolUseId");
            let reply_to = CallIds {
                control_request: request.to_owned(),
                mcp_request: id.to_owned(),
                tool_use: cli_id.clone(),
            };
            calls.open.request(cli_id.as_deref(), &call.name, call.arguments, reply_to);
            return calls.advance(steps);
        }
        (Served::Call(id, _), None) => mcp::refusal(id),
        // The CLI waits for an answer even to a notification.
        (Served::Nothing, _) => r#"{"jsonrpc":"2.0","id":0,"result":{}}"#.into(),
    };
    steps.push(respond(request, &response));
}

/// The long descriptions in full, for the system prompt of a version that would cut them.
pub fn long_descriptions(functions: &[Function]) -> impl Iterator<Item = String> {
    let long = functions.iter().filter(|function| function.description.len() > DESCRIPTION_LIMIT);
    long.map(|it| format!("The whole description of the tool {}:\n{}", tool_name(it), it.description))
}

/// The error message, if the CLI has silently left a function out of the tools that it `offered` the model.
pub fn missing_function_error(functions: &[Function], offered: &[String]) -> Option<String> {
    let missing = functions.iter().find(|function| !offered.contains(&tool_name(function)))?;
    Some(format!(
        "it does not take the function `{}`. Its schema must be valid, and your settings must not deny it",
        missing.name
    ))
}

impl Calls {
    pub fn on_stream_event(&mut self, event: &StreamEvent<'_>, steps: &mut Vec<Step>) {
        match (event.kind, &mut self.open_message) {
            ("message_start", open) => {
                *open = Some(field::<Tokens>(event.message, "usage").unwrap_or_default().usage())
            }
            ("message_delta", Some(usage)) => {
                *usage = part::<Tokens>(event.usage).unwrap_or_default().usage_since(usage);
                let stop_reason = event.delta.as_ref().and_then(|delta| delta.stop_reason.as_deref());
                self.open.refuse(|_| early_finish(stop_reason).is_some());
            }
            ("message_stop", _) => return self.end_message(steps),
            _ => return,
        }
        let mut spent = self.usage.clone().unwrap_or_default();
        self.open_message.iter().for_each(|usage| spent.add(usage));
        steps.push(Step::Usage(spent));
    }

    pub fn end_message(&mut self, steps: &mut Vec<Step>) {
        if let Some(usage) = self.open_message.take() {
            self.usage.get_or_insert_default().add(&usage);
        }
        self.advance(steps);
    }

    /// Returns `true` if the block is about a client's function, and so is not the CLI's own tool activity.
    pub fn handle(&mut self, block: &Block<'_>, functions: &[Function]) -> bool {
        match (block.kind, functions.iter().find(|function| tool_name(function) == block.name)) {
            ("tool_use", Some(function)) => {
                self.open.announce(&block.id, &function.name, block.input.as_deref());
                true
            }
            ("tool_result", _) => self.open.close(&block.id),
            _ => false,
        }
    }

    pub fn reply(&mut self, result: Message, steps: &mut Vec<Step>) {
        self.open.reply(result);
        self.advance(steps);
    }

    fn advance(&mut self, steps: &mut Vec<Step>) {
        for (ids, mut result) in self.open.take_results() {
            let is_error = result.reply_to.as_ref().is_some_and(|to| to.is_error);
            if !is_error && result.parts.iter().any(|part| part.as_text().is_none()) {
                self.with_attachments.extend(ids.tool_use.map(|id| (id, result.parts.clone())));
            }
            // The model gets this note if a policy has turned the hook off.
            for part in result.parts.iter_mut().filter(|part| matches!(part, Part::Pdf(_))) {
                *part = Part::Text(part.clone().into_text());
            }
            steps.push(respond(&ids.control_request, &mcp::result(&ids.mcp_request, result)));
        }
        if self.open_message.is_none() {
            steps.extend(self.open.take_batch(self.usage.as_ref()));
        }
    }
}

fn tool_name(function: &Function) -> String {
    format!("mcp__{FUNCTION_SERVER}__{}", function.name)
}

fn respond(request: &RawValue, message: &str) -> Step {
    control::success(request, &format!(r#"{{"mcp_response":{message}}}"#))
}

//! Follows an agent's tool calls, which arrive in pieces, and decides which are allowed.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::output::{PermissionRequest, Update};
use crate::harness::{FUNCTION_SERVER, Step, Toolbox};
use crate::turn::{Event, Function, Permissions, ToolKind};

/// Calls that an agent opens and never closes must not add up without end.
const MAX_OPEN_CALLS: usize = 1024;
/// How much of a long name's start every agent keeps.
const KEPT_OF_A_NAME: usize = 30;

pub struct Tools {
    toolbox: Toolbox,
    open: HashMap<String, Call>,
    pub were_used: bool,
}

#[derive(Default)]
struct Call {
    /// The first title. Later ones describe the arguments.
    name: Option<String>,
    kind: Option<String>,
    input: Option<Box<RawValue>>,
    announced: bool,
    refused: bool,
    /// It is a server's tool, and the only server is the one for functions.
    is_of_only_server: bool,
}

/// The agent completed a tool that its permissions forbid, without asking.
pub struct Trespass(pub String);

impl Tools {
    pub fn new(toolbox: Toolbox) -> Self {
        Self { toolbox, open: HashMap::new(), were_used: false }
    }

    pub fn on_update(&mut self, update: Update<'_>, steps: &mut Vec<Step>) -> Result<(), Trespass> {
        let (status, output) = (update.status.unwrap_or("pending"), update.tool_output());
        self.were_used = true;
        let Some((id, call)) = note(&mut self.open, update) else { return Ok(()) };
        let name = call.name.clone().unwrap_or_default();
        let is_over = matches!(status, "completed" | "failed");
        // The client hears of these through the relay.
        if is_function(&self.toolbox, &id, call) {
            self.open.retain(|other, _| !is_over || *other != id);
            return Ok(());
        }
        // The arguments are not known while a call is pending.
        if status != "pending" && !std::mem::replace(&mut call.announced, true) {
            steps.push(Step::Event(Event::ToolUse {
                id: id.clone(),
                name: name.clone(),
                input: call.input.take(),
            }));
        }
        if is_over {
            let call = self.open.remove(&id).unwrap_or_default();
            steps.push(Step::Event(Event::tool_result(id, output, status == "failed")));
            if status == "completed" && !call.refused && !allows(&self.toolbox, &call) {
                return Err(Trespass(name));
            }
        }
        Ok(())
    }

    pub fn are_at_work(&self) -> bool {
        !self.open.is_empty()
    }

    /// The id of the option to answer with. Never an "always" one, which an agent may write to its settings.
    pub fn choose(&mut self, request: PermissionRequest<'_>) -> Option<String> {
        // An older Gemini names a call nowhere if it has an argument `command`.
        let is_of_a_server = request.options.iter().any(|option| option.option_id == "proceed_always_server");
        let has_one_server =
            self.toolbox.is_limited() && self.toolbox.has_functions() && self.toolbox.mcp.is_empty();
        let allowed =
            note(&mut self.open, request.tool_call).map_or(!self.toolbox.is_limited(), |(id, call)| {
                call.is_of_only_server = is_of_a_server && has_one_server;
                call.refused = !is_function(&self.toolbox, &id, call) && !allows(&self.toolbox, call);
                !call.refused
            });
        let wanted = if allowed { "allow_once" } else { "reject_once" };
        request.options.into_iter().find(|option| option.kind == wanted).map(|option| option.option_id)
    }
}

fn note<'a>(open: &'a mut HashMap<String, Call>, update: Update<'_>) -> Option<(String, &'a mut Call)> {
    let id = update.tool_call_id?;
    if open.len() >= MAX_OPEN_CALLS {
        open.clear();
    }
    let call = open.entry(id.clone()).or_default();
    call.name = call.name.take().or(update.title.map(|title| title.0));
    call.kind = update.kind.or(call.kind.take());
    call.input = update.raw_input.or(call.input.take());
    Some((id, call))
}

/// Each agent has its own way to join the names of a server and its tool, and to shorten a long result.
/// Gemini makes a title of the arguments, and has the name only at the start of the id; older ones do the reverse.
fn is_function(toolbox: &Toolbox, id: &str, call: &Call) -> bool {
    let title = call.name.as_deref().unwrap_or_default();
    let names = |function: &Function| {
        let name = &function.name;
        [
            (title, format!("mcp__{FUNCTION_SERVER}__{name}")),
            (title, format!("{FUNCTION_SERVER}_{name}")),
            (title, format!("{name} ({FUNCTION_SERVER} MCP Server)")),
            (id, format!("mcp_{FUNCTION_SERVER}_{name}__")),
        ]
        .iter()
        .any(|(said, joined)| said.starts_with(joined.get(..KEPT_OF_A_NAME).unwrap_or(joined)))
    };
    call.is_of_only_server
        || matches!(call.kind.as_deref(), None | Some("other")) && toolbox.functions.iter().any(names)
}

fn allows(toolbox: &Toolbox, call: &Call) -> bool {
    match call.kind.as_deref() {
        Some("read" | "search" | "think") => toolbox.permissions > Permissions::None,
        Some("execute") => toolbox.has(ToolKind::Shell),
        Some("edit" | "delete" | "move") => toolbox.has(ToolKind::Edit),
        Some("fetch") => toolbox.has(ToolKind::Web),
        // A server's tools have no kind. An agent gets servers with limits only if its other tools are gone.
        _ => !toolbox.is_limited() || !toolbox.mcp.is_empty(),
    }
}

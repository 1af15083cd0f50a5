//! Follows an agent's tool calls, which arrive in pieces, and decides which are allowed.

use std::collections::HashMap;

use serde_json::value::RawValue;

use super::output::{PermissionRequest, Update};
use crate::harness::Step;
use crate::turn::{Event, Permissions};

/// Calls that an agent opens and never closes must not add up without end.
const MAX_OPEN_CALLS: usize = 1024;

pub struct Tools {
    permissions: Permissions,
    open: HashMap<String, Call>,
}

#[derive(Default)]
struct Call {
    /// The first title. Later ones describe the arguments.
    name: Option<String>,
    kind: Option<String>,
    input: Option<Box<RawValue>>,
    announced: bool,
    refused: bool,
}

/// The agent completed a tool that its permissions forbid, without asking.
pub struct Trespass(pub String);

impl Tools {
    pub fn new(permissions: Permissions) -> Self {
        Self { permissions, open: HashMap::new() }
    }

    pub fn on_update(&mut self, update: Update<'_>, steps: &mut Vec<Step>) -> Result<(), Trespass> {
        let (status, output) = (update.status.unwrap_or("pending"), update.tool_output());
        let Some((id, call)) = self.note(update) else { return Ok(()) };
        let name = call.name.clone().unwrap_or_default();
        // The arguments are not known while a call is pending.
        if status != "pending" && !std::mem::replace(&mut call.announced, true) {
            steps.push(Step::Event(Event::ToolUse {
                id: id.clone(),
                name: name.clone(),
                input: call.input.take(),
            }));
        }
        if let "completed" | "failed" = status {
            let call = self.open.remove(&id).unwrap_or_default();
            steps.push(Step::Event(Event::tool_result(id, output, status == "failed")));
            if status == "completed" && !call.refused && !allows(self.permissions, &call) {
                return Err(Trespass(name));
            }
        }
        Ok(())
    }

    /// The id of the option to answer with. Never an "always" one, which an agent may write to its settings.
    pub fn choose(&mut self, request: PermissionRequest<'_>) -> Option<String> {
        let permissions = self.permissions;
        let allowed = self.note(request.tool_call).map_or(permissions == Permissions::Full, |(_, call)| {
            call.refused = !allows(permissions, call);
            !call.refused
        });
        let wanted = if allowed { "allow_once" } else { "reject_once" };
        request.options.into_iter().find(|option| option.kind == wanted).map(|option| option.option_id)
    }

    fn note(&mut self, update: Update<'_>) -> Option<(String, &mut Call)> {
        let id = update.tool_call_id?;
        if self.open.len() >= MAX_OPEN_CALLS {
            self.open.clear();
        }
        let call = self.open.entry(id.clone()).or_default();
        call.name = call.name.take().or(update.title.map(|title| title.0));
        call.kind = update.kind.or(call.kind.take());
        call.input = update.raw_input.or(call.input.take());
        Some((id, call))
    }
}

fn allows(permissions: Permissions, call: &Call) -> bool {
    match permissions {
        Permissions::Full => true,
        Permissions::ReadOnly => matches!(call.kind.as_deref(), Some("read" | "search" | "think")),
        Permissions::None => false,
    }
}

//! The permission policy: the one place that answers a CLI's request to use a tool.
//!
//! It sees only the tools that a CLI asks about, and some CLIs never ask. So it is the second line of defence. The first
//! is that a CLI is started with only the tools in its [`ToolSet`].

use crate::harness::ToolSet;
use crate::harness::permission::{Action, Decision, Owner, PermissionRequest, Reason, Tool};
use crate::model::{Failure, FailureKind, Permissions, ToolKind};

/// Answers a CLI's request, given the tools that its turn was `granted`. `None` leaves the answer to a person.
pub fn decide(granted: &ToolSet, request: &PermissionRequest) -> Option<Decision> {
    match request.is_turn_running {
        false => Some(Decision::Cancel),
        true if needs_person(granted, &request.tool) => None,
        true if allows(granted, &request.tool, request.reason) => Some(Decision::Allow),
        true => Some(Decision::Deny),
    }
}

/// What a person allows by allowing this tool for the session.
pub fn scope(tool: &Tool) -> &str {
    match kind_of(tool.action) {
        Some(ToolKind::Shell) => "shell",
        Some(ToolKind::Edit) => "edit",
        Some(ToolKind::Web) => "web",
        // A title could read like one of the three above, and so stand for much more than its call.
        None if ["shell", "edit", "web"].contains(&tool.name.as_str()) => "other",
        None => &tool.name,
    }
}

fn needs_person(granted: &ToolSet, tool: &Tool) -> bool {
    match kind_of(tool.action) {
        _ if tool.owner == Owner::Client => false,
        Some(kind) => granted.asked.contains(&kind),
        // A CLI asks about a read only if that reaches outside its directory.
        None => granted.asks(),
    }
}

fn kind_of(action: Action) -> Option<ToolKind> {
    match action {
        Action::Shell => Some(ToolKind::Shell),
        Action::Edit => Some(ToolKind::Edit),
        Action::Web | Action::WebSearch => Some(ToolKind::Web),
        Action::Read | Action::Question | Action::Other => None,
    }
}

/// Fails the turn of an agent that has already run `tool`, if a request for it would not have been allowed.
pub fn check_completed(granted: &ToolSet, tool: &Tool) -> Result<(), Failure> {
    let is_asked = kind_of(tool.action).is_some_and(|kind| granted.asked.contains(&kind));
    if allows(granted, tool, Reason::Enforcement) && !is_asked {
        return Ok(());
    }
    let message = format!(
        "the agent used the tool `{}` without asking, which this harness's permissions forbid; set the agent to ask \
         first",
        tool.name
    );
    Err(Failure::new(FailureKind::Crashed, message))
}

/// The rules. `claude-tui` calls this directly, since its requests come to a hook in the terminal's host.
pub fn allows(granted: &ToolSet, tool: &Tool, reason: Reason) -> bool {
    match (reason, tool.action) {
        _ if tool.owner == Owner::Client => true,
        (_, Action::Question) => false,
        (_, Action::WebSearch) if granted.web_search.is_some() => true,
        (Reason::Confirmation, _) => true,
        (Reason::Escalation, _) => granted.permissions == Permissions::Full,
        (Reason::Enforcement, Action::Read) => granted.permissions > Permissions::None,
        (Reason::Enforcement, Action::Shell) => granted.has(ToolKind::Shell),
        (Reason::Enforcement, Action::Edit) => granted.has(ToolKind::Edit),
        (Reason::Enforcement, Action::Web | Action::WebSearch) => granted.has(ToolKind::Web),
        // A limited ACP agent is given MCP servers only if its forbidden tools are removed. So a tool whose owner is
        // unknown must belong to one of those servers.
        (Reason::Enforcement, Action::Other) => {
            !granted.is_limited() || (tool.owner == Owner::Unknown && !granted.mcp.is_empty())
        }
    }
}

#[cfg(test)]
#[test]
fn each_request_is_decided_by_the_granted_tools() {
    use crate::harness::tests::tool_sets;

    // `y` allows. The columns: none with a function, read-only, read-only with a server, full less the shell, full.
    for (reason, action, owner, expected) in [
        (Reason::Confirmation, Action::Shell, Owner::Unknown, "yyyyy"),
        (Reason::Escalation, Action::Read, Owner::Cli, "---yy"),
        (Reason::Escalation, Action::Edit, Owner::Cli, "---yy"),
        (Reason::Escalation, Action::Other, Owner::Client, "yyyyy"),
        (Reason::Enforcement, Action::Read, Owner::Cli, "-yyyy"),
        (Reason::Enforcement, Action::Shell, Owner::Cli, "----y"),
        (Reason::Enforcement, Action::Edit, Owner::Cli, "---yy"),
        (Reason::Enforcement, Action::Web, Owner::Cli, "---yy"),
        (Reason::Enforcement, Action::Other, Owner::Cli, "----y"),
        (Reason::Enforcement, Action::Other, Owner::Unknown, "--y-y"),
        (Reason::Enforcement, Action::Other, Owner::Client, "yyyyy"),
    ] {
        for (granted, expected) in tool_sets().iter().zip(expected.chars()) {
            let tool = Tool { name: "tool".into(), action, owner };
            let mut request = PermissionRequest::new(tool, reason, true, &Box::default(), None);
            let decision = if expected == 'y' { Decision::Allow } else { Decision::Deny };
            assert_eq!(decide(granted, &request), Some(decision), "{request:?} with {granted:?}");
            if reason == Reason::Enforcement {
                assert_eq!(check_completed(granted, &request.tool).is_ok(), expected == 'y', "{request:?}");
            }
            request.is_turn_running = false;
            assert_eq!(decide(granted, &request), Some(Decision::Cancel));
        }
    }
}

#[cfg(test)]
#[test]
fn a_search_that_was_asked_for_allows_no_fetch() {
    let granted = ToolSet {
        permissions: Permissions::None,
        web_search: Some(Default::default()),
        ..ToolSet::default()
    };
    for reason in [Reason::Escalation, Reason::Enforcement] {
        let is_allowed =
            |action| allows(&granted, &Tool { name: "tool".into(), action, owner: Owner::Cli }, reason);
        assert_eq!([Action::WebSearch, Action::Web].map(is_allowed), [true, false]);
    }
}

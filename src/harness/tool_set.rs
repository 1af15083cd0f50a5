//! The tools of a turn: what a request asks for, what a harness grants, and the lists that tell a CLI so.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::permission::Action;
use super::{Limits, Supports};
use crate::model::{Function, McpServer, McpServers, Permissions, ToolKind, Transport, WebSearch};

/// The name of the MCP server or namespace under which a CLI gets the client's functions.
pub const FUNCTION_SERVER: &str = "client";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolSet {
    pub permissions: Permissions,
    /// Kinds of tool that are removed even under `full`.
    pub withheld: BTreeSet<ToolKind>,
    /// Kinds of tool whose every use a person must approve. Once a tool set is granted, this stands for the level
    /// `ask`, and `permissions` is `full`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub asked: BTreeSet<ToolKind>,
    pub mcp: McpServers,
    #[serde(default)]
    pub functions: Vec<Function>,
    /// The CLI keeps its own web search, whatever `permissions` says.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub web_search: Option<WebSearch>,
}

/// What one CLI calls its tools.
pub(super) struct ToolNames {
    pub read: &'static [&'static str],
    pub shell: &'static [&'static str],
    pub edit: &'static [&'static str],
    pub web: &'static [&'static str],
}

/// Why a CLI cannot be given the tools that a request asks for.
#[derive(Debug, thiserror::Error)]
pub(super) enum GrantError {
    #[error(
        "its tools cannot be taken away, as a plain chat, `mode` or `agent_profile.permissions` needs. Its setting \
         `builtin_tools = true` makes a plain chat an agent's turn"
    )]
    RequestLimit,
    #[error("its tools cannot be taken away, as its permissions ask")]
    SettingsLimit,
    #[error("it cannot ask before it uses a tool, as the permissions `ask` need")]
    CannotAsk,
    #[error(
        "the bridge cannot make it ask before it uses a tool. If it asks by itself, set its harness's `permissions = \"ask\"`"
    )]
    MayNotAsk,
    #[error("the request's tools go by the name `{FUNCTION_SERVER}`, so rename that mcp server")]
    ReservedServerName,
    #[error("the mcp server `{name}` cannot be used: {reason}")]
    Server { name: String, reason: String },
}

impl ToolNames {
    pub fn action_of(&self, tool: &str) -> Action {
        let groups = [
            (self.read, Action::Read),
            (self.shell, Action::Shell),
            (self.edit, Action::Edit),
            (self.web, Action::Web),
        ];
        groups.iter().find(|(names, _)| names.contains(&tool)).map_or(Action::Other, |(_, action)| *action)
    }
}

impl ToolSet {
    pub fn has(&self, kind: ToolKind) -> bool {
        self.permissions == Permissions::Full && !self.withheld.contains(&kind)
    }

    /// Whether a person takes part in the turn, who can also be asked questions.
    pub fn asks(&self) -> bool {
        !self.asked.is_empty()
    }

    /// The built-in tools that a person must approve.
    pub(super) fn ask_list(&self, names: &ToolNames) -> Vec<&'static str> {
        let of_kind = |kind: &ToolKind| match kind {
            ToolKind::Shell => names.shell,
            ToolKind::Edit => names.edit,
            ToolKind::Web => names.web,
        };
        self.asked.iter().flat_map(of_kind).copied().collect()
    }

    pub fn has_functions(&self) -> bool {
        !self.functions.is_empty()
    }

    /// The MCP servers that the bridge gives the CLI: the request's, and the one for functions.
    pub(super) fn server_names(&self) -> impl Iterator<Item = &str> {
        self.mcp.keys().map(String::as_str).chain(self.has_functions().then_some(FUNCTION_SERVER))
    }

    pub(super) fn has_servers(&self) -> bool {
        self.server_names().next().is_some()
    }

    /// If so, nothing else may run a command either: neither a project's hooks nor the user's own MCP servers.
    pub fn is_limited(&self) -> bool {
        self.permissions < Permissions::Full || !self.withheld.is_empty() || self.asks()
    }

    /// The only built-in tools to offer, or `None` for all of them.
    pub(super) fn allow_list(&self, names: &ToolNames) -> Option<Vec<&'static str>> {
        let groups = [
            (self.permissions > Permissions::None, names.read),
            (self.has(ToolKind::Shell), names.shell),
            (self.has(ToolKind::Edit), names.edit),
            (self.has(ToolKind::Web), names.web),
        ];
        let allowed = groups.into_iter().filter(|(is_allowed, _)| *is_allowed).flat_map(|(_, names)| names);
        self.is_limited().then(|| allowed.copied().collect())
    }

    /// The tools to remove, for a CLI that takes no allow-list. `others` names its remaining tools, separated by
    /// spaces. A tool that a later version adds is left to the permission policy.
    pub(super) fn deny_list(&self, names: &ToolNames, others: &'static str) -> Vec<&'static str> {
        let Some(allowed) = self.allow_list(names) else { return Vec::new() };
        let all =
            [names.read, names.shell, names.edit, names.web].concat().into_iter().chain(others.split(' '));
        all.filter(|tool| !allowed.contains(tool)).collect()
    }

    /// For a CLI that has one timeout for all servers.
    pub(super) fn longest_mcp_timeout_ms(&self) -> u128 {
        let of_functions = self.has_functions().then_some(McpServer::DEFAULT_TIMEOUT);
        let longest = self.mcp.values().filter_map(|server| server.timeout).chain(of_functions).max();
        longest.unwrap_or(McpServer::DEFAULT_TIMEOUT).as_millis()
    }

    /// What a harness with these `permissions` grants a request that asks for `self`.
    pub(super) fn granted(
        mut self,
        permissions: Permissions,
        supports: &Supports,
    ) -> Result<Self, GrantError> {
        if !supports.asks {
            self.withheld.append(&mut self.asked);
        }
        if !self.withheld.is_empty() && supports.limits < Limits::ByTool {
            self.permissions = self.permissions.min(Permissions::ReadOnly);
        }
        if self.permissions < permissions.min(Permissions::Ask) && supports.limits < Limits::ByLevel {
            return Err(GrantError::RequestLimit);
        }
        // Whether such a CLI asks is up to its own settings, which only whoever sets its harness to `ask` can know.
        let wants_to_be_asked = self.permissions == Permissions::Ask || !self.asked.is_empty();
        if wants_to_be_asked
            && permissions == Permissions::Full
            && supports.asks
            && supports.limits < Limits::ByLevel
        {
            return Err(GrantError::MayNotAsk);
        }
        self.permissions = self.permissions.min(permissions);
        if self.permissions == Permissions::Ask {
            if !supports.asks {
                return Err(GrantError::CannotAsk);
            }
            (self.permissions, self.asked) = (Permissions::Full, ToolKind::ALL.into());
        }
        if self.permissions < Permissions::Full {
            (self.withheld, self.asked) = Default::default();
        }
        self.asked.retain(|kind| !self.withheld.contains(kind));
        if self.is_limited() && supports.limits == Limits::None {
            return Err(GrantError::SettingsLimit);
        }
        if self.has_functions() && self.mcp.contains_key(FUNCTION_SERVER) {
            return Err(GrantError::ReservedServerName);
        }
        match self.mcp.iter().find_map(|(name, server)| Some((name, self.refusal(server, supports)?))) {
            Some((name, reason)) => Err(GrantError::Server { name: name.clone(), reason }),
            None => Ok(self),
        }
    }

    /// Why this CLI cannot be given `server`, if it cannot.
    fn refusal(&self, server: &McpServer, supports: &Supports) -> Option<String> {
        let transport = server.transport();
        let offered = Vec::from_iter(supports.mcp.iter().map(|transport| transport.into_str())).join(" and ");
        Some(if supports.mcp.is_empty() {
            "this CLI takes none from a request".into()
        } else if !supports.mcp.contains(&transport) {
            format!("this CLI has no {} transport, only {offered}", transport.into_str())
        } else if transport == Transport::Stdio && !self.has(ToolKind::Shell) {
            "a stdio server is a command, and this turn's permissions allow none".into()
        } else if transport == Transport::Stdio && self.asked.contains(&ToolKind::Shell) {
            "a stdio server is a command, and this turn's permissions allow none unasked".into()
        } else if self.is_limited() && !supports.mcp_with_limits {
            "this CLI takes servers only with full permissions".into()
        } else if server.timeout.is_some() && !supports.mcp_timeout {
            "this CLI cannot be given a `timeout`".into()
        } else {
            return None;
        })
    }
}

//! The tools that a CLI is to have.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{FUNCTION_SERVER, Limits, Supports};
use crate::turn::{Function, McpServer, McpServers, Permissions, ToolKind, Transport};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Toolbox {
    pub permissions: Permissions,
    /// Left out even under `full`.
    pub withheld: BTreeSet<ToolKind>,
    pub mcp: McpServers,
    #[serde(default)]
    pub functions: Vec<Function>,
}

/// What one CLI calls its tools.
pub(super) struct ToolNames {
    pub read: &'static [&'static str],
    pub shell: &'static [&'static str],
    pub edit: &'static [&'static str],
    pub web: &'static [&'static str],
}

impl Toolbox {
    pub fn has(&self, kind: ToolKind) -> bool {
        self.permissions == Permissions::Full && !self.withheld.contains(&kind)
    }

    pub fn has_functions(&self) -> bool {
        !self.functions.is_empty()
    }

    /// The MCP servers that are lent to the CLI, the one for functions included.
    pub(super) fn server_names(&self) -> impl Iterator<Item = &str> {
        self.mcp.keys().map(String::as_str).chain(self.has_functions().then_some(FUNCTION_SERVER))
    }

    pub(super) fn has_servers(&self) -> bool {
        self.server_names().next().is_some()
    }

    /// Then nothing else may run a command either: no project's hook, and none of the user's own MCP servers.
    pub fn is_limited(&self) -> bool {
        self.permissions < Permissions::Full || !self.withheld.is_empty()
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

    /// For a CLI that can only be told what to drop; `others` are parted by spaces. A tool that a later version
    /// adds is refused when it asks.
    pub(super) fn deny_list(&self, names: &ToolNames, others: &'static str) -> Vec<&'static str> {
        let Some(allowed) = self.allow_list(names) else { return Vec::new() };
        let all =
            [names.read, names.shell, names.edit, names.web].concat().into_iter().chain(others.split(' '));
        all.filter(|tool| !allowed.contains(tool)).collect()
    }

    /// For a CLI that has one limit for all servers.
    pub(super) fn longest_mcp_timeout_ms(&self) -> u128 {
        let of_functions = self.has_functions().then_some(McpServer::DEFAULT_TIMEOUT);
        let longest = self.mcp.values().filter_map(|server| server.timeout).chain(of_functions).max();
        longest.unwrap_or(McpServer::DEFAULT_TIMEOUT).as_millis()
    }

    /// What a harness with these `permissions` gives a request that asks for `self`, or why it cannot.
    pub(super) fn granted(mut self, permissions: Permissions, supports: &Supports) -> Result<Self, String> {
        if !self.withheld.is_empty() && supports.limits < Limits::ByTool {
            self.permissions = self.permissions.min(Permissions::ReadOnly);
        }
        if self.permissions < permissions && supports.limits < Limits::ByLevel {
            return Err("its tools cannot be taken away, as a plain chat, `mode` or `agent_profile.permissions` needs. Its \
                 setting `builtin_tools = true` makes a plain chat an agent's turn".into());
        }
        self.permissions = self.permissions.min(permissions);
        if self.permissions < Permissions::Full {
            self.withheld.clear();
        }
        if self.is_limited() && supports.limits == Limits::None {
            return Err("its tools cannot be taken away, as its permissions ask".into());
        }
        if self.has_functions() && self.mcp.contains_key(FUNCTION_SERVER) {
            return Err(format!(
                "the request's tools go by the name `{FUNCTION_SERVER}`, so rename that mcp server"
            ));
        }
        match self.mcp.iter().find_map(|(name, server)| Some((name, self.objection(server, supports)?))) {
            Some((name, why)) => Err(format!("the mcp server `{name}` cannot be used: {why}")),
            None => Ok(self),
        }
    }

    fn objection(&self, server: &McpServer, supports: &Supports) -> Option<String> {
        let transport = server.transport();
        let offered = Vec::from_iter(supports.mcp.iter().map(|transport| transport.as_str())).join(" and ");
        Some(if supports.mcp.is_empty() {
            "this CLI takes none from a request".into()
        } else if !supports.mcp.contains(&transport) {
            format!("this CLI has no {} transport, only {offered}", transport.as_str())
        } else if transport == Transport::Stdio && !self.has(ToolKind::Shell) {
            "a stdio server is a command, and this turn's permissions allow none".into()
        } else if self.is_limited() && !supports.mcp_with_limits {
            "this CLI takes servers only with full permissions".into()
        } else if server.timeout.is_some() && !supports.mcp_timeout {
            "this CLI cannot be given a `timeout`".into()
        } else {
            return None;
        })
    }
}

//! Whether a conversation is with an agent or a plain model, and how much that agent may do.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Permissions, Profile};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    #[default]
    Byob,
    HostedSafe,
    HostedSandboxed,
}

/// What a request says about the CLI's own tools. Its conversation keeps this for later turns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Access {
    pub mode: Option<Mode>,
    pub builtin_tools: Option<bool>,
    /// It has a field that only an agent needs: a session id, `cwd`, profile, MCP servers or `mode`.
    pub implies_agent: bool,
    /// Its client has tools of its own.
    pub implies_model: bool,
    /// Its `tool_choice` is `none`. Unlike the rest, that is for one turn.
    pub forbids_calls: bool,
}

/// What holds for a conversation's later turns, until a request names something else.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct SessionOptions {
    pub access: Access,
    pub cwd: Option<String>,
    pub profile: Option<Profile>,
}

impl SessionOptions {
    /// What holds once this request has followed the `earlier` ones of its conversation.
    pub fn after(self, earlier: Self) -> Self {
        Self {
            access: self.access.after(earlier.access),
            cwd: self.cwd.or(earlier.cwd),
            profile: self.profile.or(earlier.profile),
        }
    }
}

impl Mode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Byob => "byob",
            Self::HostedSafe => "hosted-safe",
            Self::HostedSandboxed => "hosted-sandboxed",
        }
    }
}

impl Access {
    fn after(self, earlier: Self) -> Self {
        Self {
            mode: self.mode.or(earlier.mode),
            builtin_tools: self.builtin_tools.or(earlier.builtin_tools),
            implies_agent: self.implies_agent || earlier.implies_agent,
            implies_model: self.implies_model || earlier.implies_model,
            forbids_calls: self.forbids_calls,
        }
    }

    /// Whether an agent is only to do without its tools for this turn.
    pub fn pauses_tools(self, by_default: Option<bool>) -> bool {
        self.permission_limit(by_default) < Self { forbids_calls: false, ..self }.permission_limit(by_default)
    }

    /// `by_default` is the harness's `builtin_tools`. The harness's permissions may lower the result.
    pub fn permission_limit(self, by_default: Option<bool>) -> Permissions {
        let implied = !self.implies_model && !self.forbids_calls && by_default.unwrap_or(self.implies_agent);
        match (self.builtin_tools.unwrap_or(implied), self.mode.unwrap_or_default()) {
            (false, _) => Permissions::None,
            (true, Mode::Byob) => Permissions::Full,
            (true, Mode::HostedSafe | Mode::HostedSandboxed) => Permissions::ReadOnly,
        }
    }
}

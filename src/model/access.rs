//! Whether a conversation is with an agent or a plain model, and how much that agent may do.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What the CLI's own tools may do, from least to most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Permissions {
    None,
    ReadOnly,
    /// Reading is free. A person approves each command, edit and use of the web.
    Ask,
    #[default]
    Full,
}

// A request's `mode`. Both hosted modes limit an agent to reading.
#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::IntoStaticStr,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case", const_into_str)]
pub enum Mode {
    #[default]
    Byob,
    HostedSafe,
    HostedSandboxed,
}

/// What a request says about the CLI's own tools. The conversation keeps these values for later turns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolAccess {
    pub mode: Option<Mode>,
    pub builtin_tools: Option<bool>,
    pub permissions: Option<Permissions>,
    /// The request has a field that only an agent needs, such as a session id, `cwd` or profile.
    pub implies_agent: bool,
    /// The request declares tools of the client's own.
    pub implies_model: bool,
    /// The request's `tool_choice` is `none`. Later turns do not inherit this field.
    pub forbids_calls: bool,
}

impl ToolAccess {
    pub(super) fn after(self, earlier: Self) -> Self {
        Self {
            mode: self.mode.or(earlier.mode),
            builtin_tools: self.builtin_tools.or(earlier.builtin_tools),
            permissions: self.permissions.or(earlier.permissions),
            implies_agent: self.implies_agent || earlier.implies_agent,
            implies_model: self.implies_model || earlier.implies_model,
            forbids_calls: self.forbids_calls,
        }
    }

    /// Whether `tool_choice: none` takes an agent's tools away for this turn.
    pub fn pauses_tools(self, by_default: Option<bool>) -> bool {
        self.permission_limit(by_default) < Self { forbids_calls: false, ..self }.permission_limit(by_default)
    }

    /// The most that the request allows. `by_default` is the harness's `builtin_tools` setting. The harness's own
    /// `permissions` may lower the result further.
    pub fn permission_limit(self, by_default: Option<bool>) -> Permissions {
        let implied = !self.implies_model && !self.forbids_calls && by_default.unwrap_or(self.implies_agent);
        let of_mode = match (self.builtin_tools.unwrap_or(implied), self.mode.unwrap_or_default()) {
            (false, _) => Permissions::None,
            (true, Mode::Byob) => Permissions::Full,
            (true, Mode::HostedSafe | Mode::HostedSandboxed) => Permissions::ReadOnly,
        };
        of_mode.min(self.permissions.unwrap_or_default())
    }
}

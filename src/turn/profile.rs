use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Effort, McpServers, Permissions};

/// An agent profile. It stays with its session until a request brings another.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// As the client sent it. The other fields are what the bridge made of it.
    pub document: Map<String, Value>,
    /// Follows the system messages.
    pub preamble: Option<String>,
    pub mcp: McpServers,
    pub effort: Option<Effort>,
    pub permission_limit: Permissions,
    pub withheld: BTreeSet<ToolKind>,
}

/// What an agent has under `full` permissions and lacks under `read-only`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Shell,
    Edit,
    Web,
}

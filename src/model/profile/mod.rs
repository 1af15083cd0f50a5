//! Agent profiles: a JSON document with an agent's prompt, MCP servers and limits.

mod preamble;
mod redact;

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use redact::{is_label, masked};

use super::{Effort, McpServers, Permissions};

/// A session keeps its profile until a request sends another.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// The profile as the client sent it. The other fields are parsed from this one.
    pub document: Map<String, Value>,
    /// Only in rows from schema 9 or earlier. It could hold secrets, so it is never sent to a model again.
    #[serde(default, rename = "preamble", skip_serializing)]
    pub stored_preamble: Option<String>,
    pub mcp: McpServers,
    pub effort: Option<Effort>,
    pub permission_limit: Permissions,
    /// The kinds of tool that the profile denies.
    pub withheld: BTreeSet<ToolKind>,
    /// The kinds of tool whose every use a person must approve.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub asked: BTreeSet<ToolKind>,
}

impl Profile {
    /// The text that describes the profile to the model. It follows the system messages.
    pub fn preamble(&self) -> Option<String> {
        preamble::of(&self.document)
    }

    /// The same prompt and limits, with no servers.
    pub fn without_secrets(self) -> Self {
        Self { document: redact::only_safe(&self.document), mcp: McpServers::new(), ..self }
    }

    /// Whether the CLI's session was sent more than [`Self::preamble`]. The CLI may repeat that text on every turn.
    pub fn has_leaked_secrets(&self) -> bool {
        self.stored_preamble.is_some() && self.stored_preamble != self.preamble()
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Profile({})", Value::Object(masked(&self.document)))
    }
}

/// The tools that an agent has under `full` permissions and lacks under `read-only`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Shell,
    Edit,
    Web,
}

impl ToolKind {
    pub const ALL: [Self; 3] = [Self::Shell, Self::Edit, Self::Web];
}

//! Agent profiles.

mod preamble;
mod public;

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

pub use public::{is_label, masked};

use super::{Effort, McpServers, Permissions};

/// An agent profile. It stays with its session until a request brings another.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    /// As the client sent it. The other fields are what the bridge made of it.
    pub document: Map<String, Value>,
    /// Up to schema 9 the preamble was stored, and it could hold secrets. It is never told again.
    #[serde(default, rename = "preamble", skip_serializing)]
    pub stored_preamble: Option<String>,
    pub mcp: McpServers,
    pub effort: Option<Effort>,
    pub permission_limit: Permissions,
    pub withheld: BTreeSet<ToolKind>,
}

impl Profile {
    /// What follows the system messages.
    pub fn preamble(&self) -> Option<String> {
        preamble::of(&self.document)
    }

    /// The same prompt and limits, with no servers.
    pub fn without_secrets(self) -> Self {
        Self { document: public::only_safe(&self.document), mcp: McpServers::new(), ..self }
    }

    /// Whether the CLI's session was told more than [`Self::preamble`], which it may replay with every turn.
    pub fn has_leaked(&self) -> bool {
        self.stored_preamble.is_some() && self.stored_preamble != self.preamble()
    }
}

impl fmt::Debug for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Profile({})", Value::Object(masked(&self.document)))
    }
}

/// What an agent has under `full` permissions and lacks under `read-only`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolKind {
    Shell,
    Edit,
    Web,
}

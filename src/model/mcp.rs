//! MCP servers that a client attaches to a conversation.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Servers by name. A name has only letters, digits, `-` and `_`.
pub type McpServers = BTreeMap<String, McpServer>;

/// All strings are literal, even those that a CLI would expand in its own settings.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpServer {
    pub endpoint: Endpoint,
    /// The timeout for one tool call.
    pub timeout: Option<Duration>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
    Sse { url: String, headers: BTreeMap<String, String> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", const_into_str)]
pub enum Transport {
    Stdio,
    Http,
    Sse,
}

impl McpServer {
    /// Most CLIs' own limit is a minute, which is short for a tool that does real work.
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);

    pub fn timeout_or_default(&self) -> Duration {
        self.timeout.unwrap_or(Self::DEFAULT_TIMEOUT)
    }

    pub fn transport(&self) -> Transport {
        match self.endpoint {
            Endpoint::Stdio { .. } => Transport::Stdio,
            Endpoint::Http { .. } => Transport::Http,
            Endpoint::Sse { .. } => Transport::Sse,
        }
    }
}

/// Prints only the transport, because any string of a server may be a secret.
impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "McpServer({})", self.transport().into_str())
    }
}

impl Transport {
    pub const ALL: &[Self] = &[Self::Stdio, Self::Http, Self::Sse];
}

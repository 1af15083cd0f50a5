//! MCP servers that a client lends to a conversation.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// By name: letters, digits, `-` and `_`.
pub type McpServers = BTreeMap<String, McpServer>;

/// Every string in it is literal, whatever a CLI would expand in its own settings.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct McpServer {
    pub endpoint: Endpoint,
    /// For one call of a tool.
    pub timeout: Option<Duration>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
    Sse { url: String, headers: BTreeMap<String, String> },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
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

/// Any of its strings may be a secret.
impl fmt::Debug for McpServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "McpServer({})", self.transport().as_str())
    }
}

impl Transport {
    pub const ALL: &[Self] = &[Self::Stdio, Self::Http, Self::Sse];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Stdio => "stdio",
            Self::Http => "http",
            Self::Sse => "sse",
        }
    }
}

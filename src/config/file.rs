//! The shape and defaults of `config.toml`. `docs/configuration.md` describes each key.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::PathBuf;
use std::time::Duration;

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize};

use super::{pool, upstreams};
use crate::turn::Permissions;

const HOUR: u64 = 3_600_000;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub state_dir: Option<PathBuf>,
    /// When set, only these harnesses are served.
    pub backends: Option<Vec<String>>,
    #[serde(deserialize_with = "one_of")]
    pub default_executor: Option<Executor>,
    pub http: Http,
    pub admission: Admission,
    pub runs: Runs,
    pub sessions: Sessions,
    pub workers: Workers,
    pub pools: pool::Limits,
    pub health: Health,
    pub terminal: Terminal,
    pub cad: Cad,
    /// Where the systemd services may write, besides their home.
    pub workspaces: Vec<PathBuf>,
    pub units: Units,
    pub harnesses: BTreeMap<String, Harness>,
    pub providers: BTreeMap<String, upstreams::Table>,
    pub sandbox: upstreams::Table,
    pub profiles_dir: Option<PathBuf>,
    pub image_router: upstreams::Table,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub host: String,
    pub port: u16,
    pub bearer: Option<Secret>,
    pub bearer_file: Option<PathBuf>,
    pub allowed_users: Vec<String>,
    pub allowed_hosts: Vec<String>,
    pub allowed_origins: Vec<String>,
    #[serde(rename = "heartbeat_ms")]
    pub heartbeat: Period,
    #[serde(rename = "pad_json_after_ms")]
    pub pad_json_after: Period,
    #[serde(rename = "stalled_client_ms")]
    pub stalled_client: Period,
}

impl Default for Http {
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 3344,
            bearer: None,
            bearer_file: None,
            allowed_users: Vec::new(),
            allowed_hosts: Vec::new(),
            allowed_origins: Vec::new(),
            heartbeat: Period::seconds(15),
            // Node's fetch gives up after 300 s without headers.
            pad_json_after: Period::seconds(240),
            stalled_client: Period::seconds(60),
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admission {
    pub max_active: NonZeroU32,
    pub max_active_upstream: NonZeroU32,
    pub max_queue: u32,
    #[serde(rename = "queue_timeout_ms")]
    pub queue_timeout: Millis,
}

impl Default for Admission {
    fn default() -> Self {
        Self {
            max_active: const { NonZeroU32::new(8).unwrap() },
            max_active_upstream: const { NonZeroU32::new(64).unwrap() },
            max_queue: 16,
            queue_timeout: Millis(30_000),
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Runs {
    #[serde(rename = "timeout_ms")]
    pub timeout: Millis,
    pub max_output_bytes: NonZeroU64,
    pub max_replay_deltas: NonZeroU32,
    #[serde(rename = "reattach_ms")]
    pub reattach: Millis,
    #[serde(rename = "replay_retention_ms")]
    replay_retention: Option<Millis>,
    #[serde(rename = "result_retention_ms")]
    result_retention: Option<Millis>,
    #[serde(rename = "identity_retention_ms")]
    identity_retention: Option<Millis>,
}

impl Default for Runs {
    fn default() -> Self {
        Self {
            timeout: Millis(HOUR),
            max_output_bytes: const { NonZeroU64::new(256 << 20).unwrap() },
            max_replay_deltas: const { NonZeroU32::new(10_000).unwrap() },
            reattach: Millis(10_000),
            replay_retention: None,
            result_retention: None,
            identity_retention: None,
        }
    }
}

/// How long an ended run keeps its events, its answer and its id. Each is at least as long as the one before.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    pub replay: Duration,
    pub result: Duration,
    pub identity: Duration,
}

impl Runs {
    /// `is_stored` is `false` for a request that said `store: false`.
    pub fn retention(&self, is_stored: bool) -> Retention {
        let (day, month) = (Millis(24 * HOUR), Millis(30 * 24 * HOUR).get());
        let [replay, identity] =
            [self.replay_retention, self.identity_retention].map(|it| it.unwrap_or(day).get());
        // Whoever limits how long output or ids are kept does not expect answers to outlast that limit.
        let result = match (self.result_retention.or(self.replay_retention), self.identity_retention) {
            (Some(result), _) => result.get(),
            (None, Some(_)) => identity.clamp(replay, month),
            (None, None) => month,
        };
        let replay = replay.min(result);
        let result = if is_stored { result } else { replay };
        Retention { replay, result, identity: identity.max(result) }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sessions {
    #[serde(rename = "retention_ms")]
    pub retention: Millis,
}

impl Default for Sessions {
    fn default() -> Self {
        Self { retention: Millis(90 * 24 * HOUR) }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Workers {
    /// For each harness in use.
    pub spares: usize,
    pub max_idle: usize,
    #[serde(rename = "idle_ms")]
    pub idle: Millis,
    #[serde(rename = "orphan_ms")]
    pub orphan: Millis,
    pub max_waiting: usize,
    #[serde(rename = "result_wait_ms")]
    pub result_wait: Millis,
}

impl Default for Workers {
    fn default() -> Self {
        Self {
            spares: 1,
            max_idle: 8,
            idle: Millis(900_000),
            orphan: Millis(30_000),
            max_waiting: 8,
            result_wait: Millis(900_000),
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Health {
    #[serde(rename = "cache_ms")]
    pub cache: Millis,
    #[serde(rename = "probe_timeout_ms")]
    pub probe_timeout: Period,
}

impl Default for Health {
    fn default() -> Self {
        Self { cache: Millis(600_000), probe_timeout: Period::seconds(30) }
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Terminal {
    pub socket: Option<PathBuf>,
    pub tmux_socket: Option<PathBuf>,
    pub max_sessions: usize,
    #[serde(rename = "idle_ms")]
    pub idle: Millis,
    #[serde(rename = "event_retention_ms")]
    pub event_retention: Millis,
}

impl Default for Terminal {
    fn default() -> Self {
        Self {
            socket: None,
            tmux_socket: None,
            max_sessions: 64,
            idle: Millis(HOUR),
            event_retention: Millis(24 * HOUR),
        }
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cad {
    pub enabled: bool,
    #[serde(rename = "timeout_ms")]
    pub timeout: Period,
    pub max_renders: NonZeroU32,
    /// Lets source read the host's files where bubblewrap cannot be had.
    pub allow_unconfined: bool,
}

impl Default for Cad {
    fn default() -> Self {
        Self {
            enabled: true,
            timeout: Period::seconds(60),
            max_renders: const { NonZeroU32::new(2).unwrap() },
            allow_unconfined: false,
        }
    }
}

/// Where the helper units listen. The daemon's unit sets both.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Units {
    pub worker_socket: Option<PathBuf>,
    pub tmux_socket: Option<PathBuf>,
}

impl Units {
    pub fn are_in_use(&self) -> bool {
        self.worker_socket.is_some()
    }
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Harness {
    pub enabled: Option<bool>,
    #[serde(deserialize_with = "one_of")]
    pub kind: Option<Kind>,
    pub command: Option<Vec<String>>,
    #[serde(deserialize_with = "one_of")]
    pub permissions: Option<Permissions>,
    #[serde(deserialize_with = "one_of")]
    pub executor: Option<Executor>,
    pub pool: Option<pool::Table>,
    pub env: BTreeMap<String, Secret>,
    pub env_files: Vec<PathBuf>,
    pub models: Option<Vec<String>>,
    #[serde(rename = "timeout_ms")]
    pub timeout: Option<Millis>,
    pub builtin_tools: Option<bool>,
    pub cancel_on_disconnect: Option<bool>,
    pub tools_as_reasoning: bool,
    pub resume_by_history: Option<bool>,
    pub spares: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// Any agent that speaks the protocol.
    Acp,
    Amp,
    Claude,
    ClaudeTui,
    Claudish,
    Codex,
    Echo,
    Factory,
    Forge,
    Gemini,
    Kimi,
    Opencode,
    Pi,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Executor {
    Host,
    /// Or Podman, where there is no `docker`.
    Docker,
    Podman,
}

impl Executor {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Docker => "docker",
            Self::Podman => "podman",
        }
    }
}

/// Reads an enum in any case. Unlike the `config` crate's error, this one lists the choices.
pub(super) fn one_of<'de, D: Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    serde_json::from_value(String::deserialize(deserializer)?.trim().to_lowercase().into())
        .map_err(D::Error::custom)
}

/// Text that must stay out of logs.
#[derive(Clone, Deserialize)]
pub struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

/// A length of time in milliseconds.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(from = "u64")]
pub struct Millis(u64);

impl From<u64> for Millis {
    fn from(millis: u64) -> Self {
        // People write a row of nines for "never"; a century does that without overflowing a clock.
        const CENTURY: u64 = 100 * 365 * 24 * 3_600_000;
        Self(millis.min(CENTURY))
    }
}

impl Millis {
    pub fn get(self) -> Duration {
        Duration::from_millis(self.0)
    }

    /// For settings where 0 means "no limit".
    pub fn limit(self) -> Option<Duration> {
        (self.0 > 0).then(|| self.get())
    }
}

/// A length of time that cannot be zero.
#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(from = "NonZeroU64")]
pub struct Period(Millis);

impl From<NonZeroU64> for Period {
    fn from(millis: NonZeroU64) -> Self {
        Self(millis.get().into())
    }
}

impl Period {
    const fn seconds(seconds: u64) -> Self {
        Self(Millis(seconds * 1000))
    }

    pub fn get(self) -> Duration {
        self.0.get()
    }
}

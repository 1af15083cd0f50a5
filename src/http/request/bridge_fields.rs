//! The bridge's own fields and headers, which are the same in every dialect.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::options::refuse_unsupported;
use super::{mcp, profile, side_request};
use crate::config::SANDBOX;
use crate::harness::canonical_name;
use crate::http::error::{ApiError, Result, require};
use crate::http::extract::{either, header};
use crate::model::{Effort, ForkFrom, FromAlias, JailMode, JailRequest, Mode, OnLimit, Permissions, Profile};

const MAX_NAME_CHARS: usize = 256;
const MAX_RUN_ID_CHARS: usize = 128;

/// The headers that can stand in for a field. The body wins, and then the first header in the list.
const FROM_HEADERS: &[(&str, &[&str])] =
    &[("session_id", &["X-Session-Id", "X-Resume", "X-Conversation-Id"]), ("mode", &["X-Bridge-Mode"])];
/// Keys of `metadata` that the original cli-bridge's clients send as headers. They are part of the request's digest.
const METADATA_FROM_HEADERS: &[(&str, &str)] = &[
    ("tangleClient", "X-Tangle-Client"),
    ("tangleSource", "X-Tangle-Source"),
    ("forwardedAuthorization", "X-Tangle-Forwarded-Authorization"),
];
const ALIASES: &[(&str, &str)] = &[("session_id", "resume_id"), ("effort", "reasoning_effort")];

/// Where a request goes, and the bridge's own fields.
#[derive(Deserialize, ToSchema)]
pub struct BridgeFields {
    /// `<harness>/<model>`.
    #[schema(example = "echo/fast")]
    pub model: String,
    #[serde(default)]
    pub stream: bool,
    /// Makes a repeat of this request attach to the same run.
    pub run_id: Option<String>,
    pub session_id: Option<String>,
    /// An absolute path where the agent works.
    pub cwd: Option<String>,
    /// Gives the session a git worktree and a branch of its own, made from the repository of `cwd`.
    #[serde(default)]
    pub worktree: bool,
    pub fork_from: Option<ForkSource>,
    pub mode: Option<Mode>,
    pub permissions: Option<Permissions>,
    pub on_limit: Option<OnLimit>,
    #[serde(default)]
    pub mcp: mcp::Config,
    #[schema(value_type = Option<Object>)]
    pub agent_profile: Option<Map<String, Value>>,
    #[serde(default)]
    pub execution: Execution,
    #[serde(skip)]
    pub from_alias: FromAlias,
}

/// The session whose messages and directory a new session starts with.
#[derive(Clone, Deserialize, ToSchema)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a session's id, or an object with `session_id` and `harness`"
)]
pub enum ForkSource {
    Name(String),
    OnHarness { session_id: String, harness: Option<String> },
}

impl From<ForkSource> for ForkFrom {
    fn from(source: ForkSource) -> Self {
        match source {
            ForkSource::Name(name) => Self { name, harness: None },
            ForkSource::OnHarness { session_id: name, harness } => {
                Self { name, harness: harness.as_deref().map(canonical_name) }
            }
        }
    }
}

/// The bridge's own fields that only an agent reads.
#[derive(Deserialize, ToSchema)]
pub struct AgentOptions {
    pub effort: Option<Effort>,
    pub builtin_tools: Option<bool>,
}

/// What the body of a request has in every dialect.
#[derive(Deserialize, ToSchema)]
#[expect(dead_code, reason = "only for the OpenAPI document; its parts are deserialised one by one")]
pub struct CommonFields {
    #[serde(flatten)]
    bridge: BridgeFields,
    #[serde(flatten)]
    options: AgentOptions,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Execution {
    kind: Option<ExecutionKind>,
    jail: Option<Jail>,
    net_jail: Option<NetJail>,
    #[schema(value_type = Option<u64>, minimum = 1)]
    timeout_ms: Option<NonZeroU64>,
    #[schema(value_type = Option<u64>, minimum = 1)]
    ttl_seconds: Option<NonZeroU64>,
    repo_url: Option<String>,
    git_ref: Option<String>,
    capability: Option<String>,
}

#[derive(PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum ExecutionKind {
    Host,
    Sandbox,
}

/// Confines the turn at least this tightly.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Jail {
    /// `write-jail` if it is left out.
    mode: Option<JailMode>,
    /// The only directory in `cwd` that the agent may write to.
    root: Option<String>,
}

#[derive(Deserialize, ToSchema)]
struct NetJail {
    mode: Option<String>,
}

impl Execution {
    pub fn jail(&self) -> Option<JailRequest> {
        let Jail { mode, root } = self.jail.as_ref()?;
        let root = root.as_deref().filter(|root| !root.is_empty()).map(PathBuf::from);
        Some(JailRequest { mode: mode.unwrap_or(JailMode::WriteJail), root })
            .filter(|jail| jail.mode != JailMode::Off)
    }

    pub fn is_sandboxed(&self) -> bool {
        self.kind == Some(ExecutionKind::Sandbox)
    }

    pub fn timeout(&self) -> Option<Duration> {
        let ttl = self.ttl_seconds.map(|seconds| Duration::from_secs(seconds.get().min(u32::MAX.into())));
        self.timeout_ms.map(|millis| Duration::from_millis(millis.get())).into_iter().chain(ttl).min()
    }
}

/// Moves each value that came in a header or under an alias to its own field.
pub fn normalise(fields: &mut Map<String, Value>, headers: &HeaderMap) -> Result<()> {
    // Form builders send an empty string for a field that was left blank.
    fields.retain(|_, value| !value.is_null() && *value != "");
    for (field, alias) in ALIASES {
        if let Some(value) = fields.remove(*alias) {
            fields.entry(*field).or_insert(value);
        }
    }
    for (field, names) in FROM_HEADERS {
        for name in *names {
            if let Some(value) = header(headers, name)?
                && !(*name == "X-Session-Id" && side_request::is_cache_hint(headers, value)?)
            {
                fields.entry(*field).or_insert(value.into());
            }
        }
    }
    let sandbox = header(headers, "X-Sandbox")?.map(str::to_lowercase);
    if matches!(sandbox.as_deref(), Some("1" | "true" | "yes")) {
        fields.entry("mode").or_insert(json!(Mode::HostedSandboxed));
    }

    let metadata = fields.entry("metadata").or_insert(json!({})).as_object_mut();
    let metadata = metadata.ok_or_else(|| ApiError::invalid_param("metadata", "must be an object"))?;
    for (key, name) in METADATA_FROM_HEADERS {
        metadata.extend(header(headers, name)?.map(|value| (key.to_string(), value.into())));
    }
    mcp::merge_header(fields, headers)
}

/// Gives a request that has no run id a new one, and a request that has no session id its run's.
pub fn name_run_and_session(fields: &mut Map<String, Value>, headers: &HeaderMap) -> Result<()> {
    normalise(fields, headers)?;
    let given = run_id(fields.get("run_id").and_then(Value::as_str), headers)?;
    let id = given.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
    fields.entry("run_id").or_insert(id.as_str().into());
    fields.entry("session_id").or_insert(id.into());
    Ok(())
}

impl BridgeFields {
    pub fn profile(&self) -> Result<Option<Profile>> {
        self.agent_profile.clone().map(profile::compile).transpose()
    }

    /// Whether the request has a field that only an agent needs. An empty profile or list of servers asks for nothing.
    pub fn implies_agent(&self) -> bool {
        self.session_id.is_some() || self.fork_from.is_some() || self.asks_for_agent()
    }

    /// As [`Self::implies_agent`], apart from a session id, which a plain chat can use too.
    pub fn asks_for_agent(&self) -> bool {
        self.cwd.is_some()
            || self.mode.is_some()
            || self.permissions.is_some_and(|level| level > Permissions::None)
            || self.agent_profile.as_ref().is_some_and(|profile| !profile.is_empty())
            || self.mcp.mcp_servers.0.values().any(Option::is_some)
    }

    /// Refuses the fields that only a CLI of this machine can honour. `backend` names what would get the request.
    pub fn require_no_cli(&self, backend: &str) -> Result<()> {
        let problem = format_args!("{backend} is no CLI of this machine, so it cannot take this");
        require(!self.worktree, "worktree", problem)?;
        require(self.fork_from.is_none(), "fork_from", problem)?;
        require(self.on_limit != Some(OnLimit::Wait), "on_limit", problem)
    }

    pub fn check(&self) -> Result<()> {
        let not_a_name = format_args!("must be one line of at most {MAX_NAME_CHARS} characters");
        require(is_name(&self.model), "model", not_a_name)?;
        require(self.session_id.as_deref().is_none_or(is_name), "session_id", not_a_name)?;
        let is_absolute = self.cwd.as_ref().is_none_or(|cwd| cwd.starts_with('/'));
        require(is_absolute, "cwd", "must be an absolute path on the bridge's machine")?;

        let Execution { net_jail, repo_url, git_ref, capability, .. } = &self.execution;
        let limits_network = net_jail.as_ref().is_some_and(|jail| jail.mode.as_deref() != Some("off"));
        let is_elsewhere = self.execution.is_sandboxed()
            || self.model.split('/').next().is_some_and(|name| name.eq_ignore_ascii_case(SANDBOX));
        let is_hosted_sandboxed = self.mode == Some(Mode::HostedSandboxed);
        refuse_unsupported(&[
            ("mode", is_hosted_sandboxed, "this mode; `execution.kind` asks for a sandbox"),
            ("execution.jail", is_elsewhere && self.execution.jail().is_some(), "a jail in a sandbox"),
            ("execution.netJail", limits_network, "a limit on the network"),
            ("execution.repoUrl", repo_url.is_some(), "a checkout"),
            ("execution.gitRef", git_ref.is_some(), "a checkout"),
            ("execution.capability", capability.is_some(), "a choice of sandbox"),
        ])
    }
}

/// Whether a text can be the name of a model or a session.
pub fn is_name(name: &str) -> bool {
    name.chars().count() <= MAX_NAME_CHARS && !name.contains(char::is_control)
}

/// Whether an id is safe in a header, as a file name and as a command-line argument.
pub fn is_plain_id(id: &str) -> bool {
    id.starts_with(|first: char| first.is_ascii_alphanumeric())
        && id.chars().all(|other| other.is_ascii_alphanumeric() || "._:-".contains(other))
}

pub fn run_id(in_body: Option<&str>, headers: &HeaderMap) -> Result<Option<String>> {
    let id = either(["run_id", "X-Run-Id"], [in_body, header(headers, "X-Run-Id")?])?;
    let problem =
        format!("must be 1 to {MAX_RUN_ID_CHARS} of A-Z a-z 0-9 . _ : - and begin with a letter or digit");
    require(id.is_none_or(|id| id.len() <= MAX_RUN_ID_CHARS && is_plain_id(id)), "run_id", problem)?;
    Ok(id.map(String::from))
}

//! The bridge's own fields and headers, which are the same in every dialect.

use std::num::NonZeroU64;
use std::time::Duration;

use axum::http::HeaderMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::{mcp, profile, refuse_unsupported};
use crate::http::error::{ApiError, Result};
use crate::http::extract::{either, header};
use crate::turn::{Mode, Profile};

const MAX_NAME_CHARS: usize = 256;
const MAX_RUN_ID_CHARS: usize = 128;

/// Fields, and the headers that stand in for them in this order.
const FROM_HEADERS: &[(&str, &[&str])] =
    &[("session_id", &["X-Session-Id", "X-Resume", "X-Conversation-Id"]), ("mode", &["X-Bridge-Mode"])];
const METADATA_FROM_HEADERS: &[(&str, &str)] = &[
    ("tangleClient", "X-Tangle-Client"),
    ("tangleSource", "X-Tangle-Source"),
    ("forwardedAuthorization", "X-Tangle-Forwarded-Authorization"),
];
const OTHER_NAMES: &[(&str, &str)] = &[("session_id", "resume_id"), ("effort", "reasoning_effort")];

/// Where a request goes, and the bridge's own fields.
#[derive(Deserialize, ToSchema)]
#[schema(as = BridgeFields)]
pub struct Envelope {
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
    pub mode: Option<Mode>,
    #[serde(default)]
    pub mcp: mcp::Config,
    #[schema(value_type = Option<Object>)]
    pub agent_profile: Option<Map<String, Value>>,
    #[serde(default)]
    pub execution: Execution,
}

#[derive(Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Execution {
    kind: Option<ExecutionKind>,
    jail: Option<Jail>,
    net_jail: Option<Jail>,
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

#[derive(Deserialize, ToSchema)]
struct Jail {
    mode: Option<String>,
}

impl Execution {
    pub fn is_sandboxed(&self) -> bool {
        self.kind == Some(ExecutionKind::Sandbox)
    }

    pub fn timeout(&self) -> Option<Duration> {
        let life = self.ttl_seconds.map(|seconds| Duration::from_secs(seconds.get().min(u32::MAX.into())));
        self.timeout_ms.map(|millis| Duration::from_millis(millis.get())).into_iter().chain(life).min()
    }
}

/// Brings each value to its one field, however it was given.
pub fn gather(fields: &mut Map<String, Value>, headers: &HeaderMap) -> Result<()> {
    // Form builders send an empty string for a field that was left blank.
    fields.retain(|_, value| !value.is_null() && *value != "");
    for (field, other_name) in OTHER_NAMES {
        if let Some(value) = fields.remove(*other_name) {
            fields.entry(*field).or_insert(value);
        }
    }
    for (field, name) in
        FROM_HEADERS.iter().flat_map(|(field, names)| names.iter().map(move |name| (field, name)))
    {
        if let Some(value) = header(headers, name)? {
            fields.entry(*field).or_insert(value.into());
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
    mcp::gather(fields, headers)
}

impl Envelope {
    pub fn profile(&self) -> Result<Option<Profile>> {
        self.agent_profile.clone().map(profile::compile).transpose()
    }

    /// Whether it has a field that only an agent needs. An empty profile or list of servers asks for nothing.
    pub fn implies_agent(&self) -> bool {
        self.session_id.is_some()
            || self.cwd.is_some()
            || self.mode.is_some()
            || self.agent_profile.as_ref().is_some_and(|profile| !profile.is_empty())
            || self.mcp.mcp_servers.0.values().any(Option::is_some)
    }

    pub fn check(&self) -> Result<()> {
        check_name("model", &self.model)?;
        self.session_id.iter().try_for_each(|name| check_name("session_id", name))?;
        if self.cwd.as_ref().is_some_and(|cwd| !cwd.starts_with('/')) {
            return Err(ApiError::invalid_param("cwd", "must be an absolute path on the bridge's machine"));
        }

        let Execution { jail, net_jail, repo_url, git_ref, capability, .. } = &self.execution;
        let is_on =
            |jail: &Option<Jail>| jail.as_ref().is_some_and(|jail| jail.mode.as_deref() != Some("off"));
        refuse_unsupported(&[
            (
                "mode",
                self.mode == Some(Mode::HostedSandboxed),
                "this mode; `execution.kind` asks for a sandbox",
            ),
            ("execution.jail", is_on(jail), "a jail"),
            ("execution.netJail", is_on(net_jail), "a jail"),
            ("execution.repoUrl", repo_url.is_some(), "a checkout"),
            ("execution.gitRef", git_ref.is_some(), "a checkout"),
            ("execution.capability", capability.is_some(), "a choice of sandbox"),
        ])
    }
}

pub fn check_name(field: &str, name: &str) -> Result<()> {
    if name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control) {
        return Err(ApiError::invalid_param(
            field,
            format!("must be one line of at most {MAX_NAME_CHARS} characters"),
        ));
    }
    Ok(())
}

pub fn run_id(in_body: Option<&str>, headers: &HeaderMap) -> Result<Option<String>> {
    let Some(id) = either(["run_id", "X-Run-Id"], [in_body, header(headers, "X-Run-Id")?])? else {
        return Ok(None);
    };
    let is_valid = id.len() <= MAX_RUN_ID_CHARS
        && id.starts_with(|first: char| first.is_ascii_alphanumeric())
        && id.chars().all(|other| other.is_ascii_alphanumeric() || "._:-".contains(other));
    let problem =
        format!("must be 1 to {MAX_RUN_ID_CHARS} of A-Z a-z 0-9 . _ : - and begin with a letter or digit");
    is_valid.then(|| Some(id.to_owned())).ok_or_else(|| ApiError::invalid_param("run_id", problem))
}

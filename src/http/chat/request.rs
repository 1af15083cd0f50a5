//! From a chat request's body and headers to a submission.
//!
//! Sampling options and unknown keys are ignored. What would change the answer's meaning works, or is refused.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use axum::http::HeaderMap;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::digest::digest;
use super::messages::{self, Message};
use super::{mcp, profile};
use crate::config::backend_name;
use crate::harness::{Catalog, Harness, Images, Limits};
use crate::http::error::{ApiError, Result};
use crate::http::extract::{self, either, header};
use crate::http::harnesses::unknown_model;
use crate::runs::{Reading, Submission};
use crate::turn::{Effort, Image, Part, Permissions, Request};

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

pub struct Chat {
    pub submission: Submission,
    pub reading: Reading,
    pub mode: Mode,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Mode {
    Byob,
    HostedSafe,
    HostedSandboxed,
}

#[derive(Deserialize)]
struct Body {
    model: String,
    messages: Vec<Message>,
    #[serde(default)]
    stream: bool,
    run_id: Option<String>,
    session_id: Option<String>,
    cwd: Option<String>,
    effort: Option<Effort>,
    mode: Mode,
    #[serde(default)]
    mcp: mcp::Config,
    agent_profile: Option<Map<String, Value>>,

    n: Option<u64>,
    #[serde(default)]
    tools: Vec<IgnoredAny>,
    #[serde(default)]
    functions: Vec<IgnoredAny>,
    tool_choice: Option<ToolChoice>,
    builtin_tools: Option<bool>,
    web_search_options: Option<IgnoredAny>,
    #[serde(default)]
    modalities: Vec<String>,
    #[serde(default)]
    logprobs: bool,
    response_format: Option<ResponseFormat>,

    #[serde(default)]
    execution: Execution,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum ToolChoice {
    Mode(String),
    Named(IgnoredAny),
}

#[derive(Deserialize)]
struct ResponseFormat {
    #[serde(rename = "type")]
    kind: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Execution {
    kind: Option<String>,
    jail: Option<Jail>,
    net_jail: Option<Jail>,
    timeout_ms: Option<NonZeroU64>,
}

#[derive(Deserialize)]
struct Jail {
    mode: Option<String>,
}

impl Chat {
    pub fn parse(catalog: &Catalog, headers: &HeaderMap, bytes: &[u8]) -> Result<Self> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        extract::limit_json_values(bytes)?;
        let mut fields: Map<String, Value> = serde_json::from_slice(bytes)
            .map_err(|error| ApiError::invalid(format!("invalid JSON body: {error}")))?;
        gather(&mut fields, headers)?;
        let body: Body =
            serde_path_to_error::deserialize(&fields).map_err(|error| match error.path().to_string() {
                path if path == "." => ApiError::invalid(format!("invalid chat request: {}", error.inner())),
                path => ApiError::invalid_param(path, error.inner()),
            })?;
        body.check()?;

        let (harness, model) =
            catalog.resolve(&body.model).ok_or_else(|| unknown_model(catalog, &body.model))?;
        if model.is_some_and(|model| model.starts_with('-')) {
            return Err(ApiError::invalid_param("model", "a model's name cannot start with `-`"));
        }
        let (system, messages) = messages::convert(body.messages)?;
        let permission_limit =
            if body.mode == Mode::HostedSafe { Permissions::ReadOnly } else { Permissions::Full };
        let model = model.map(String::from);
        let timeout = body.execution.timeout_ms.map(|millis| Duration::from_millis(millis.get()));
        let request = Request {
            model,
            effort: body.effort,
            system,
            messages,
            cwd: body.cwd,
            permission_limit,
            timeout,
            mcp: body.mcp.mcp_servers.0,
            profile: body.agent_profile.map(profile::compile).transpose()?,
        };
        check_abilities(harness, &request)?;

        let reading = match (body.stream, extract::cursor(headers)?) {
            (true, cursor) => Reading::EventsAfter(cursor.unwrap_or(0)),
            (false, None) => Reading::Answer,
            (false, Some(_)) => {
                return Err(ApiError::invalid_param("Last-Event-ID", "needs \"stream\": true"));
            }
        };
        let submission = Submission {
            run_id: run_id(body.run_id.as_deref(), headers)?,
            digest: digest(backend_name(harness.name()), fields)
                .map_err(|error| ApiError::invalid(error.to_string()))?,
            is_retry: header(headers, "X-Stainless-Retry-Count")?.is_some_and(|count| count != "0"),
            harness: Arc::clone(harness),
            model: body.model,
            session_name: body.session_id,
            request,
        };
        Ok(Self { submission, reading, mode: body.mode })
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

/// Brings each value to its one field, however it was given.
fn gather(fields: &mut Map<String, Value>, headers: &HeaderMap) -> Result<()> {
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
    let mode = if matches!(sandbox.as_deref(), Some("1" | "true" | "yes")) {
        Mode::HostedSandboxed
    } else {
        Mode::Byob
    };
    fields.entry("mode").or_insert(json!(mode));

    let metadata = fields.entry("metadata").or_insert(json!({})).as_object_mut();
    let metadata = metadata.ok_or_else(|| ApiError::invalid_param("metadata", "must be an object"))?;
    for (key, name) in METADATA_FROM_HEADERS {
        metadata.extend(header(headers, name)?.map(|value| (key.to_string(), value.into())));
    }
    mcp::gather(fields, headers)
}

impl Body {
    fn check(&self) -> Result<()> {
        for (field, name) in [("model", Some(&self.model)), ("session_id", self.session_id.as_ref())] {
            if name
                .is_some_and(|name| name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control))
            {
                let problem = format!("must be one line of at most {MAX_NAME_CHARS} characters");
                return Err(ApiError::invalid_param(field, problem));
            }
        }
        if self.cwd.as_ref().is_some_and(|cwd| !cwd.starts_with('/')) {
            return Err(ApiError::invalid_param("cwd", "must be an absolute path on the bridge's machine"));
        }

        let Execution { kind, jail, net_jail, .. } = &self.execution;
        let forces_a_call = match &self.tool_choice {
            Some(ToolChoice::Mode(mode)) => !["auto", "none"].contains(&mode.as_str()),
            other => other.is_some(),
        };
        let is_on =
            |jail: &Option<Jail>| jail.as_ref().is_some_and(|jail| jail.mode.as_deref() != Some("off"));
        let unsupported = [
            ("n", self.n.is_some_and(|n| n != 1), "more than one choice"),
            ("tools", !self.tools.is_empty(), "function calling"),
            ("functions", !self.functions.is_empty(), "function calling"),
            ("tool_choice", forces_a_call, "function calling"),
            (
                "builtin_tools",
                self.builtin_tools == Some(false),
                "a way to take the CLI's tools away by request",
            ),
            ("web_search_options", self.web_search_options.is_some(), "a web search by request"),
            ("modalities", self.modalities.iter().any(|kind| kind != "text"), "output other than text"),
            ("logprobs", self.logprobs, "log probabilities"),
            (
                "response_format",
                self.response_format.as_ref().is_some_and(|format| format.kind != "text"),
                "structured output",
            ),
            ("mode", self.mode == Mode::HostedSandboxed, "a sandbox"),
            ("execution.kind", kind.as_ref().is_some_and(|kind| kind != "host"), "a sandbox"),
            ("execution.jail", is_on(jail), "a jail"),
            ("execution.netJail", is_on(net_jail), "a jail"),
        ];
        match unsupported.into_iter().find(|(_, is_asked, _)| *is_asked) {
            Some((field, _, what)) => {
                Err(ApiError::invalid_param(field, format!("this version does not offer {what}")))
            }
            None => Ok(()),
        }
    }
}

fn check_abilities(harness: &Harness, request: &Request) -> Result<()> {
    let (name, supports) = (harness.name(), &harness.description.supports);
    if request.permission_limit < Permissions::Full && supports.limits < Limits::ByLevel {
        return Err(ApiError::invalid_param("mode", format!("the tools of {name} cannot be taken away")));
    }
    let refusal = |part: &Part| match (part, supports.images) {
        (Part::Image(_), Images::None) => Some("takes no images"),
        (Part::Image(Image::Url(_)), Images::Inline) => Some("takes an image only as a base64 data: URL"),
        _ => None,
    };
    let refusal = request.messages.iter().flat_map(|message| &message.parts).find_map(refusal);
    refusal.map_or(Ok(()), |why| Err(ApiError::invalid_param("messages", format!("{name} {why}"))))
}

fn run_id(in_body: Option<&str>, headers: &HeaderMap) -> Result<Option<String>> {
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

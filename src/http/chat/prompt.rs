//! What a chat request asks of an agent.
//!
//! Sampling options and unknown keys are ignored. What would change the answer's meaning works, or is refused.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::messages::{self, Message};
use super::request::{Envelope, Mode};
use crate::harness::{Harness, Images, Limits};
use crate::http::error::{ApiError, Result};
use crate::http::extract;
use crate::turn::{Cutoff, Effort, Format, Image, Part, Permissions, Request};

const MAX_SCHEMA_KIB: usize = 256;
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 256;

#[derive(Deserialize)]
pub struct Prompt {
    messages: Vec<Message>,
    effort: Option<Effort>,
    stop: Option<Stop>,
    /// Some languages write 100 as `100.0`.
    max_tokens: Option<f64>,
    max_completion_tokens: Option<f64>,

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
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "must be a string, or a list of them")]
enum Stop {
    One(String),
    Many(Vec<String>),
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
    kind: FormatKind,
    #[serde(default)]
    json_schema: SchemaOptions,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FormatKind {
    Text,
    JsonObject,
    JsonSchema,
}

#[derive(Default, Deserialize)]
struct SchemaOptions {
    strict: Option<bool>,
}

impl Prompt {
    /// `body` is what it was read from.
    pub fn into_request(self, envelope: &Envelope, model: Option<&str>, body: &[u8]) -> Result<Request> {
        self.check()?;
        if model.is_some_and(|model| model.starts_with('-')) {
            return Err(ApiError::invalid_param("model", "a model's name cannot start with `-`"));
        }
        let (cutoff, format) = (self.cutoff()?, self.format(body)?);
        if format.is_some() && !cutoff.stop.is_empty() {
            return Err(ApiError::invalid_param(
                "stop",
                "would break the JSON that response_format asks for",
            ));
        }
        let (system, messages) = messages::convert(self.messages)?;
        Ok(Request {
            model: model.map(String::from),
            effort: self.effort,
            system,
            messages,
            cwd: envelope.cwd.clone(),
            permission_limit: if envelope.mode == Mode::HostedSafe {
                Permissions::ReadOnly
            } else {
                Permissions::Full
            },
            timeout: envelope.execution.timeout(),
            mcp: envelope.mcp.mcp_servers.0.clone(),
            profile: envelope.profile()?,
            cutoff,
            format,
        })
    }

    fn format(&self, body: &[u8]) -> Result<Option<Format>> {
        let is_strict = match &self.response_format {
            None | Some(ResponseFormat { kind: FormatKind::Text, .. }) => return Ok(None),
            Some(ResponseFormat { kind: FormatKind::JsonObject, .. }) => {
                return Ok(Some(Format::any_object()));
            }
            Some(ResponseFormat { kind: FormatKind::JsonSchema, json_schema }) => {
                json_schema.strict == Some(true)
            }
        };
        let invalid = |why: &str| ApiError::invalid_param("response_format.json_schema.schema", why);
        let schema = extract::text_at(body, &["response_format", "json_schema", "schema"])
            .ok_or_else(|| invalid("is missing"))?;
        if schema.len() > MAX_SCHEMA_KIB << 10 {
            return Err(invalid(&format!("is larger than the limit of {MAX_SCHEMA_KIB} KiB")));
        }
        let format = Format { schema: schema.replace(['\n', '\r'], " "), is_strict };
        format.validator().map_err(|why| invalid(&why))?;
        Ok(Some(format))
    }

    fn cutoff(&self) -> Result<Cutoff> {
        let mut stop = match &self.stop {
            None => Vec::new(),
            Some(Stop::One(stop)) => vec![stop.clone()],
            Some(Stop::Many(stops)) => stops.clone(),
        };
        stop.retain(|stop| !stop.is_empty());
        if stop.len() > MAX_STOPS || stop.iter().any(|stop| stop.len() > MAX_STOP_BYTES) {
            let problem = format!("takes up to {MAX_STOPS} strings, of up to {MAX_STOP_BYTES} bytes each");
            return Err(ApiError::invalid_param("stop", problem));
        }
        // Clients of llama.cpp and Ollama write "no limit" as -1.
        let limits = [self.max_tokens, self.max_completion_tokens]
            .into_iter()
            .flatten()
            .filter(|tokens| *tokens >= 1.0);
        Ok(Cutoff { stop, max_tokens: limits.map(|tokens| tokens as usize).min() })
    }

    fn check(&self) -> Result<()> {
        let forces_a_call = match &self.tool_choice {
            Some(ToolChoice::Mode(mode)) => !["auto", "none"].contains(&mode.as_str()),
            other => other.is_some(),
        };
        refuse_unsupported(&[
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
        ])
    }
}

/// Each row is a field, whether the request uses it, and what it would need.
pub fn refuse_unsupported(rows: &[(&str, bool, &str)]) -> Result<()> {
    match rows.iter().find(|(_, is_asked, _)| *is_asked) {
        Some((field, _, what)) => {
            Err(ApiError::invalid_param(*field, format!("this version does not offer {what}")))
        }
        None => Ok(()),
    }
}

pub fn check_abilities(harness: &Harness, request: &Request) -> Result<()> {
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

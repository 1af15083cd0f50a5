//! From a request's body and headers to a submission. Each dialect reads only its own [`Prompt`].

mod content;
mod digest;
mod envelope;
mod mcp;
pub mod options;
mod passthrough;
mod profile;
mod sandbox;

use std::sync::Arc;

use axum::http::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

pub use content::{Conversation, TextOr, image};
pub use envelope::check_name;

use super::error::{ApiError, Result};
use super::extract::{self, header};
use super::models::Target;
use crate::harness::{Catalog, Functions, Harness, Images, Limits};
use crate::runs::{Reading, Submission, Work};
use crate::sessions::links;
use crate::turn::{
    Access, Cutoff, Effort, Format, Image, Message, Mode, Part, Permissions, Request, SessionOptions,
};
use crate::upstream::{Client, Upstreams};
use envelope::Envelope;
use options::Offer;
use sandbox::Agent;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Chat,
    Responses,
    Messages,
}

/// What a request asks of the model.
///
/// Sampling options and unknown keys are ignored. What would change the answer's meaning works, or is refused.
pub struct Prompt {
    pub system: Option<String>,
    pub messages: Vec<Message>,
    pub effort: Option<Effort>,
    pub cutoff: Cutoff,
    pub format: Option<Format>,
    pub offer: Offer,
    /// Those of the response that it follows.
    pub inherited: SessionOptions,
}

pub struct Ask {
    pub submission: Submission,
    pub reading: Reading,
    pub mode: Mode,
    /// Its client retries by the status alone.
    pub ignores_should_retry: bool,
}

/// Who can be asked.
#[derive(Clone)]
pub struct Backends {
    pub catalog: Arc<Catalog>,
    pub upstreams: Arc<Upstreams>,
}

/// The bridge's own fields that only an agent reads.
#[derive(Deserialize, ToSchema)]
struct AgentOptions {
    effort: Option<Effort>,
    builtin_tools: Option<bool>,
}

/// What the body of a request has in every dialect.
#[derive(Deserialize, ToSchema)]
#[expect(dead_code, reason = "its parts are read one by one")]
pub struct CommonFields {
    #[serde(flatten)]
    envelope: Envelope,
    #[serde(flatten)]
    options: AgentOptions,
}

impl Ask {
    /// `read` is given the body's fields, unless a provider is to have them as they are. Blocks.
    pub fn parse(
        dialect: Dialect,
        Backends { catalog, upstreams }: &Backends,
        headers: &HeaderMap,
        bytes: &[u8],
        read: impl FnOnce(&Map<String, Value>) -> Result<Prompt>,
    ) -> Result<Self> {
        if Client::is_own(headers) {
            return Err(ApiError::calls_itself());
        }
        let mut fields: Map<String, Value> = extract::object(bytes)?;
        envelope::gather(&mut fields, headers)?;
        let envelope: Envelope = extract::typed(&fields)?;
        envelope.check()?;

        let request = |model, calls_functions| {
            read(&fields)?.into_request(&envelope, extract::typed(&fields)?, model, calls_functions)
        };
        let work = match Target::of(catalog, upstreams, &envelope.model)? {
            (Target::Provider(upstream), model) if dialect == Dialect::Chat => {
                Work::Upstream(passthrough::call(upstream, model, &envelope, fields.get("messages"), bytes)?)
            }
            (Target::Provider(upstream), _) => {
                let problem = format!(
                    "{} is passed through, and so is served at /v1/chat/completions alone",
                    upstream.name
                );
                return Err(ApiError::invalid_param("model", problem));
            }
            (Target::Sandbox, profile) => Work::Upstream(sandbox::call(
                upstreams,
                Agent::Profile(profile),
                &envelope,
                request(None, false)?,
                &fields,
            )?),
            (Target::Harness(harness), model) if envelope.execution.is_sandboxed() => {
                Work::Upstream(sandbox::call(
                    upstreams,
                    Agent::Harness(harness, model),
                    &envelope,
                    request(None, false)?,
                    &fields,
                )?)
            }
            (Target::Harness(harness), model) => {
                let mut request = request(model, harness.description.supports.functions != Functions::None)?;
                check_abilities(harness, &request)?;
                // A call's result has no other way back to the CLI that waits for it.
                if envelope.session_id.is_none()
                    && (harness.settings.resume_by_history || !request.functions.is_empty())
                {
                    request.links = Some(links::of_request(harness.name(), user(&fields), &request));
                }
                Work::Cli { harness: Arc::clone(harness), request: Box::new(request) }
            }
        };

        let reading = match (envelope.stream, extract::cursor(headers)?) {
            (false, None) => Reading::Answer,
            (true, None) => Reading::EventsAfter(0),
            (true, Some(cursor)) if dialect == Dialect::Chat => Reading::EventsAfter(cursor),
            (_, Some(_)) => {
                return Err(ApiError::invalid_param(
                    "Last-Event-ID",
                    "needs a chat completion with \"stream\": true",
                ));
            }
        };
        let submission = Submission {
            run_id: envelope::run_id(envelope.run_id.as_deref(), headers)?,
            is_stored: fields.get("store") != Some(&Value::Bool(false)),
            digest: digest::digest(dialect, &work, fields)
                .map_err(|error| ApiError::invalid(error.to_string()))?,
            is_retry: header(headers, "X-Stainless-Retry-Count")?.map(|count| count != "0"),
            model: envelope.model,
            session_name: envelope.session_id,
            follows: None,
            is_background: false,
            response: None,
            work,
        };
        let client = headers.get("User-Agent").and_then(|client| client.to_str().ok());
        let ignores_should_retry = client.is_some_and(|client| client.contains("ai-sdk/"));
        Ok(Self { submission, reading, mode: envelope.mode.unwrap_or_default(), ignores_should_retry })
    }
}

impl Prompt {
    fn into_request(
        self,
        envelope: &Envelope,
        options: AgentOptions,
        model: Option<&str>,
        calls_functions: bool,
    ) -> Result<Request> {
        if model.is_some_and(|model| model.starts_with('-')) {
            return Err(ApiError::invalid_param("model", "a model's name cannot start with `-`"));
        }
        let Offer { has_tools, forbids_calls, functions, calling } = self.offer;
        // Some clients leave `tools` out of the request that brings the results.
        let brings_results = self.messages.last().is_some_and(|last| last.reply_to.is_some());
        let access = Access {
            mode: envelope.mode,
            builtin_tools: options.builtin_tools,
            implies_agent: envelope.implies_agent(),
            implies_model: has_tools || (calls_functions && brings_results),
            forbids_calls: calls_functions && forbids_calls,
        };
        let mut request = Request {
            model: model.map(String::from),
            effort: options.effort.or(self.effort),
            system: self.system,
            messages: self.messages,
            cwd: envelope.cwd.clone(),
            access,
            timeout: envelope.execution.timeout(),
            mcp: envelope.mcp.mcp_servers.0.clone(),
            profile: envelope.profile()?,
            cutoff: self.cutoff,
            format: self.format,
            functions,
            calling,
            links: None,
        };
        request.inherit(self.inherited);
        Ok(request)
    }
}

/// The person behind a request, as each dialect names them.
fn user(fields: &Map<String, Value>) -> Option<&Value> {
    fields.get("user").or(fields.get("safety_identifier")).or_else(|| fields.get("metadata")?.get("user_id"))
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

fn check_abilities(harness: &Harness, request: &Request) -> Result<()> {
    let (name, supports) = (harness.name(), &harness.description.supports);
    let refusal = match supports.functions {
        Functions::None => Some("cannot call a client's functions"),
        Functions::ByRelay if harness.settings.pool.is_some() => {
            Some("cannot call a client's functions from a pool")
        }
        Functions::ByRelay | Functions::OneByOne | Functions::InBand => None,
    };
    if let Some(why) = refusal.filter(|_| !request.functions.is_empty()) {
        return Err(ApiError::invalid_param("tools", format!("{name} {why}")));
    }
    if supports.limits < Limits::ByLevel {
        check_keeps_tools(harness, request.access)?;
    }
    let refusal = |part: &Part| match (part, supports.images) {
        (Part::Image(_), Images::None) => Some("takes no images"),
        (Part::Image(Image::Url(_)), Images::Inline) => Some("takes an image only as a base64 data: URL"),
        _ => None,
    };
    let refusal = request.messages.iter().flat_map(|message| &message.parts).find_map(refusal);
    refusal.map_or(Ok(()), |why| Err(ApiError::invalid_param("messages", format!("{name} {why}"))))
}

/// For a harness whose tools cannot be taken away.
fn check_keeps_tools(harness: &Harness, access: Access) -> Result<()> {
    let name = harness.name();
    let problem = format!("the tools of {name} cannot be taken away");
    match access.permission_limit(harness.settings.builtin_tools) {
        Permissions::Full => Ok(()),
        Permissions::ReadOnly => Err(ApiError::invalid_param("mode", problem)),
        Permissions::None => Err(ApiError::invalid_param(
            "builtin_tools",
            format!(
                "{problem}, and this request asks for no agent. To get one, send \"builtin_tools\": true, or set \
                 harnesses.{name}.builtin_tools = true"
            ),
        )),
    }
}

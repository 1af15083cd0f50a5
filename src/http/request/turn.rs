//! Builds a [`TurnRequest`]: picks the backend, and checks that it can do what the request asks.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::HeaderMap;
use serde_json::{Map, Value};

use super::bridge_fields::{self, BridgeFields};
use super::dialect::Dialect;
use super::prompt::Prompt;
use super::sandbox::{self, Agent};
use super::target::{Backends, Target};
use super::{alias, digest, passthrough, side_request, supported};
use crate::harness::{Functions, Harness};
use crate::http::error::{ApiError, Result, require};
use crate::http::extract::{self, header};
use crate::keys::{ApiKey, not_allowed};
use crate::model::{HistoryHashes, KeyId, Mode, OnLimit, Request};
use crate::runs::{ReadMode, Submission, Work};
use crate::sessions::hashes;

/// A validated request for a turn, in no particular dialect.
pub struct TurnRequest {
    pub submission: Submission,
    pub read_mode: ReadMode,
    pub mode: Mode,
    /// Whether the client decides to retry by the status alone, whatever `x-should-retry` says.
    pub ignores_should_retry: bool,
    /// For each harness that may answer, what its model would not get of the request.
    pub omitted: BTreeMap<String, Vec<String>>,
    /// Whether the client is Codex, whose older versions learn only from a stream's events that a prompt is too long.
    pub wants_too_long_in_stream: bool,
}

impl TurnRequest {
    /// `read_prompt` reads the dialect's own fields. It is not called for a provider, which gets them unchanged. Blocks.
    pub fn parse(
        dialect: Dialect,
        backends: &Backends,
        headers: &HeaderMap,
        bytes: &[u8],
        read_prompt: impl FnOnce(&Map<String, Value>) -> Result<Prompt>,
    ) -> Result<Self> {
        extract::refuse_own_request(headers)?;
        let mut fields: Map<String, Value> = extract::object(bytes)?;
        bridge_fields::normalise(&mut fields, headers)?;
        let is_side_request = side_request::detach(&mut fields, headers)?;
        let mut bridge: BridgeFields = extract::typed(&fields)?;
        bridge.check()?;
        let is_background =
            dialect == Dialect::Responses && fields.get("background") == Some(&Value::Bool(true));

        let (key, alias) = (backends.key.as_deref(), backends.catalog.alias(&bridge.model));
        let targets =
            alias.map(|alias| alias::usable_targets(backends, alias)).transpose()?.unwrap_or_default();
        let alias_target = targets.first().map(ToString::to_string);
        let id = match &alias_target {
            Some(target) => target.clone(),
            None => backends.expand_vendor_name(&bridge.model)?.unwrap_or_else(|| bridge.model.clone()),
        };
        backends.refuse_loop(&bridge.model)?;
        let (target, model) = backends.resolve(&id)?;
        backends.check_allowed(&target, model)?;
        key.map_or(Ok(()), |key| check_fields(key, &target, &bridge, &fields))?;
        let asks_for_agent = bridge.asks_for_agent();
        let default_effort = match alias.filter(|_| !is_side_request) {
            Some(alias) => alias::apply_defaults(backends, alias, &target, &mut bridge)?,
            None => None,
        };

        let request = |model, calls_functions| -> Result<Request> {
            let request = read_prompt(&fields)?.into_request(
                &bridge,
                extract::typed(&fields)?,
                model,
                calls_functions,
            )?;
            Ok(Request { effort: request.effort.or(default_effort), ..request })
        };
        let in_sandbox =
            |agent, request| sandbox::call(backends, agent, &bridge, request, &fields).map(Work::Upstream);
        let (mut route, mut omitted) = (None, BTreeMap::new());
        let work = match (target, model) {
            (Target::Provider(upstream), model) => {
                Work::Upstream(passthrough::call(dialect, upstream, model, &bridge, &fields, bytes)?)
            }
            (Target::Sandbox, profile) => in_sandbox(Agent::Profile(profile), request(None, false)?)?,
            (Target::Harness(harness), model) if bridge.execution.is_sandboxed() => {
                in_sandbox(Agent::Harness(harness, model), request(None, false)?)?
            }
            (Target::Harness(harness), model) => {
                let harnesses = alias::harnesses(backends, &targets);
                let all = || harnesses.iter().map(|(_, harness)| *harness).chain([harness]);
                let mut request =
                    request(model, all().any(|it| it.description.supports.functions != Functions::None))?;
                if is_background && bridge.on_limit.is_none() {
                    request.on_limit = OnLimit::Wait;
                }
                // For a key that may have no agent, a session id names a plain chat.
                if key.is_some_and(|key| !key.limits.agent) {
                    request.access.implies_agent = asks_for_agent;
                }
                omitted.extend(all().map(|it| (it.name().to_owned(), supported::omitted(it, &request, key))));
                let prepare = |harness: &Harness| {
                    supported::check(harness, &request)?;
                    // With no session id, only the history can lead a function's result back to the CLI that waits for it.
                    let needs_history = harness.settings.resume_by_history || !request.functions.is_empty();
                    let api_key = key.map_or(KeyId::OWNER, |key| key.id);
                    let hashes = || hashes::of_request(api_key, harness.name(), user(&fields), &request);
                    Ok(match request.on_limit {
                        _ if bridge.session_id.is_some() => None,
                        _ if needs_history => Some(hashes()),
                        // A turn goes on after a limit in its session, so it gets a new one.
                        OnLimit::Wait => Some(HistoryHashes { resent: None, ..hashes() }),
                        OnLimit::Fail => None,
                    })
                };
                match alias {
                    Some(alias) => route = Some(alias::route(alias, &harnesses, prepare)?),
                    None => request.history_hashes = prepare(harness)?,
                }
                Work::Cli { harness: Arc::clone(harness), request: Box::new(request) }
            }
        };

        let cursor = extract::cursor(headers)?;
        let can_resume = bridge.stream && dialect == Dialect::Chat;
        let problem = "needs a chat completion with \"stream\": true";
        require(cursor.is_none() || can_resume, "Last-Event-ID", problem)?;
        let read_mode =
            if bridge.stream { ReadMode::EventsAfter(cursor.unwrap_or(0)) } else { ReadMode::Answer };
        let submission = Submission {
            key: backends.key.clone(),
            run_id: bridge_fields::run_id(bridge.run_id.as_deref(), headers)?,
            is_stored: fields.get("store") != Some(&Value::Bool(false)),
            digest: digest::digest(dialect, &work, alias.is_some(), fields)
                .map_err(|error| ApiError::invalid(error.to_string()))?,
            is_retry: header(headers, "X-Stainless-Retry-Count")?.map(|count| count != "0"),
            model: alias_target.unwrap_or(bridge.model),
            session_name: bridge.session_id,
            previous_session: None,
            is_background: false,
            can_queue: false,
            response: None,
            work,
            route,
        };
        let client = headers.get("User-Agent").and_then(|client| client.to_str().ok());
        let ignores_should_retry = client.is_some_and(|client| client.contains("ai-sdk/"));
        let (mode, wants_too_long_in_stream) =
            (bridge.mode.unwrap_or_default(), headers.contains_key("originator"));
        Ok(Self { submission, read_mode, mode, ignores_should_retry, wants_too_long_in_stream, omitted })
    }
}

/// The client's id for its end user. Each dialect has its own field for it.
fn user(fields: &Map<String, Value>) -> Option<&Value> {
    fields.get("user").or(fields.get("safety_identifier")).or_else(|| fields.get("metadata")?.get("user_id"))
}

/// Refuses the fields that would take a key's request somewhere else than its model id says. A CLI's tools and
/// directory are checked later, on the turn's plan.
fn check_fields(
    key: &ApiKey,
    target: &Target<'_>,
    bridge: &BridgeFields,
    fields: &Map<String, Value>,
) -> Result<()> {
    match target {
        Target::Harness(_) if bridge.execution.is_sandboxed() => Ok(key.check_sandbox(None)?),
        // These replace parts of the profile that the model id names.
        Target::Sandbox
            if bridge.agent_profile.is_some() || fields.get("mcp").is_some_and(|mcp| !mcp.is_null()) =>
        {
            Ok(key.check_sandbox(None)?)
        }
        // OpenRouter falls back on the models in this list.
        Target::Provider(_) if key.limits.models.is_some() && fields.contains_key("models") => {
            Err(not_allowed("this key is limited to some models, so it may not send `models`").into())
        }
        _ => Ok(()),
    }
}

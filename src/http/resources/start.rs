//! `POST /v1/runs`: starts an agent in the background, and returns at once.

use std::sync::Arc;

use axum::http::HeaderMap;
use axum::response::Response;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::run_body::RunBody;
use super::runs::poll_response;
use crate::http::api::Caller;
use crate::http::dialects::chat;
use crate::http::error::{Result, require};
use crate::http::extract::{self, JsonBytes};
use crate::http::openapi::TurnHeaders;
use crate::http::request::{CommonFields, name_run_and_session};
use crate::model::{BackendKind, OnLimit};
use crate::runs::{ReadMode, Run, Work};

/// `on_limit` is `wait` unless it is set. With no `session_id`, the session is named after the run.
#[derive(ToSchema)]
#[schema(as = NewRun)]
#[expect(dead_code, reason = "only for the OpenAPI document; its parts are deserialised one by one")]
struct Body {
    #[serde(flatten)]
    task: Task,
    #[serde(flatten)]
    common: CommonFields,
}

#[derive(Deserialize, ToSchema)]
struct Task {
    prompt: String,
    system: Option<String>,
}

/// Start an agent in the background
#[utoipa::path(
    post, path = "/v1/runs", tag = "runs", params(TurnHeaders), request_body = Body,
    responses(
        (status = 202, body = RunBody),
        (status = 200, body = RunBody, description = "The run has ended already"),
        (status = 404, description = "There is no such model"),
        (status = 409, description = "The run's id belongs to another request"),
        (status = 410), (status = 429), (status = 503),
    ),
)]
pub async fn create(caller: Caller, headers: HeaderMap, body: JsonBytes) -> Result<Response> {
    let fields = body.parse_with(|bytes| extract::object(bytes)).await?;
    let run = submit(&caller, &headers, fields).await?.snapshot();
    Ok(poll_response(&run, RunBody::new(&caller, &run)))
}

/// Starts the run that these fields ask for, or finds the one that they have started before.
pub async fn submit(
    caller: &Caller,
    headers: &HeaderMap,
    mut fields: Map<String, Value>,
) -> Result<Arc<Run>> {
    require(!fields.contains_key("messages"), "messages", "this route takes `prompt`, and `system`")?;
    let Task { prompt, system } = extract::typed(&fields)?;
    require(!prompt.trim().is_empty(), "prompt", "is empty")?;
    fields.retain(|name, _| !["prompt", "system"].contains(&name.as_str()));
    require(fields.get("stream").is_none_or(|it| *it != true), "stream", "read the run's /events instead")?;
    let system =
        system.filter(|text| !text.is_empty()).map(|text| json!({ "role": "system", "content": text }));
    let messages = system.into_iter().chain([json!({ "role": "user", "content": prompt })]);
    fields.insert("messages".into(), messages.collect());

    let (backends, headers) = (caller.backends(), headers.clone());
    let parse = move |bytes: &[u8]| {
        let mut fields = extract::object(bytes)?;
        name_run_and_session(&mut fields, &headers)?;
        let waits = !fields.contains_key("on_limit");
        let mut submission =
            chat::parse(&backends, &headers, Value::from(fields).to_string().as_bytes())?.submission;
        if let (Work::Cli { request, .. }, true) = (&mut submission.work, waits) {
            request.on_limit = OnLimit::Wait;
        }
        submission.is_background = true;
        submission.can_queue = submission.work.backend() == BackendKind::Cli;
        Ok(submission)
    };
    let submission = JsonBytes::from(Value::from(fields).to_string()).parse_with(parse).await?;
    Ok(Arc::clone(&caller.api.runs.submit(submission, ReadMode::Answer).await?.run))
}

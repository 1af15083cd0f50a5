//! Builds `/openapi.json`. Each handler describes itself in its attribute, and this file adds what they have in common.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use utoipa::openapi::header::HeaderBuilder;
use utoipa::openapi::path::{Operation, Parameter, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, AllOfBuilder, Content, Ref, RefOr, Required, Response};
use utoipa::{IntoParams, IntoResponses, OpenApi, PartialSchema, ToSchema};

use super::error::ErrorResponse;
use super::request::CommonFields;

const RUN_HEADERS: [(&str, &str); 3] = [
    ("X-Run-Id", "The run's id"),
    ("X-Run-Request-Digest", "What the id is bound to"),
    ("X-Session-Resumed", "Whether the CLI continued its session, if that is known yet"),
];

#[derive(OpenApi)]
// The empty alternative says that a bearer is needed only where one is set.
#[openapi(components(schemas(ErrorResponse)), security(("bearer" = []), ()))]
struct Document;

/// The request headers of a route that starts a turn. Its body is also given the [`CommonFields`].
pub struct TurnHeaders;

impl IntoParams for TurnHeaders {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        vec![header("X-Run-Id", "The same as `run_id`"), header("X-Session-Id", "The same as `session_id`")]
    }
}

/// The request header of a route whose stream can be resumed.
pub struct CursorHeader;

impl IntoParams for CursorHeader {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        vec![header("Last-Event-ID", "Resumes a run's stream after this event")]
    }
}

/// The statuses with which a run can be refused, or fail.
pub struct TurnFailures;

impl IntoResponses for TurnFailures {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        [402, 404, 409, 410, 424, 429, 502, 503, 504, 508, 529].map(undescribed).into()
    }
}

pub fn complete(routes: openapi::OpenApi) -> openapi::OpenApi {
    let mut document = Document::openapi().merge_from(routes);
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("bearer", bearer);
    for (path, mut item) in std::mem::take(&mut document.paths.paths) {
        let operations = [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete];
        for operation in operations.into_iter().flatten() {
            // A handler's name, such as `list`, is unique only together with its tag.
            let names = operation.tags.iter().flatten().chain(&operation.operation_id);
            operation.operation_id = Some(Vec::from_iter(names.cloned()).join("_"));
            add_errors(operation);
            let mut parameters = operation.parameters.iter().flatten();
            let starts_turn = parameters.any(|it| matches!(it, RefOr::T(it) if it.name == "X-Run-Id"));
            if starts_turn {
                add_common_fields(operation);
            }
            if starts_turn || path.starts_with("/v1/runs/") {
                add_run_headers(operation);
            }
        }
        // axum writes a parameter that may contain slashes as `{*id}`. OpenAPI has no such form.
        document.paths.paths.insert(path.replace("{*", "{"), item);
    }
    document
}

fn add_errors(operation: &mut Operation) {
    let body_errors = [408, 413, 415].into_iter().filter(|_| operation.request_body.is_some());
    let responses = &mut operation.responses.responses;
    responses.extend([400, 401, 403, 500].into_iter().chain(body_errors).map(undescribed));
    for (status, response) in responses {
        let (Ok(status), RefOr::T(response)) = (status.parse::<StatusCode>(), response) else { continue };
        if response.description.is_empty() {
            response.description = status.canonical_reason().unwrap_or("Overloaded").into();
        }
        if !status.is_success() && response.content.is_empty() {
            let error = Content::new(Some(Ref::from_schema_name(ErrorResponse::name())));
            response.content.insert("application/json".into(), error.into());
        }
    }
}

fn add_common_fields(operation: &mut Operation) {
    if let Some(RefOr::T(body)) = &mut operation.request_body
        && let Some(RefOr::T(content)) = body.content.get_mut("application/json")
    {
        let both =
            |own| AllOfBuilder::new().item(Ref::from_schema_name(CommonFields::name())).item(own).into();
        content.schema = content.schema.take().map(both);
    }
}

fn add_run_headers(operation: &mut Operation) {
    for (status, response) in &mut operation.responses.responses {
        let RefOr::T(response) = response else { continue };
        let headers = match status.as_str() {
            "200" => &RUN_HEADERS[..],
            "202" | "429" | "503" => &[("Retry-After", "In seconds, if it is known")],
            _ => &[],
        };
        for (name, meaning) in headers {
            let header = HeaderBuilder::new().schema(Some(String::schema())).description(Some(*meaning));
            response.headers.insert(name.to_string(), header.build().into());
        }
    }
}

fn header(name: &str, description: &str) -> Parameter {
    let header = ParameterBuilder::new().parameter_in(ParameterIn::Header).name(name);
    header.required(Required::False).description(Some(description)).schema(Some(String::schema())).build()
}

fn undescribed(status: u16) -> (String, RefOr<Response>) {
    (status.to_string(), Response::new("").into())
}

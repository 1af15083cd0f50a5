//! `/openapi.json`. Each handler describes itself; what they have in common is added here.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use utoipa::openapi::header::HeaderBuilder;
use utoipa::openapi::path::{Operation, ParameterBuilder, ParameterIn};
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, AllOfBuilder, Content, Ref, RefOr, Response};
use utoipa::{IntoResponses, OpenApi, PartialSchema, ToSchema};

use super::ask::CommonFields;
use super::chat::messages::ContentPart;
use super::error::Envelope;
use super::messages::InputBlock;
use super::responses::InputItem;
use super::{
    backup, cad, chat, health, images, messages, metrics, models, profiles, responses, runs, sessions,
    status, terminals,
};

const TURN_ROUTES: [&str; 3] = ["/v1/chat/completions", "/v1/responses", "/v1/messages"];
/// The routes that take each, its name and its meaning.
const REQUEST_HEADERS: [(&[&str], &str, &str); 3] = [
    (&TURN_ROUTES, "X-Run-Id", "The same as `run_id`"),
    (&TURN_ROUTES, "X-Session-Id", "The same as `session_id`"),
    (
        &["/v1/chat/completions", "/v1/runs/{id}/events"],
        "Last-Event-ID",
        "Resumes a run's stream after this event",
    ),
];
const RUN_HEADERS: [(&str, &str); 3] = [
    ("X-Run-Id", "The run's id"),
    ("X-Run-Request-Digest", "What the id is bound to"),
    ("X-Session-Resumed", "Whether the CLI continued its session, if that is known yet"),
];

#[derive(OpenApi)]
#[openapi(
    paths(
        chat::complete,
        responses::create, responses::show, responses::cancel, responses::delete,
        messages::create, messages::count_tokens,
        runs::list, runs::show, runs::cancel, runs::events, runs::result,
        sessions::list, sessions::delete, sessions::import::import,
        models::list, models::show, profiles::list, profiles::show,
        images::generate, cad::render,
        health::health, status::index, status::status, status::usage, status::checks,
        terminals::list, backup::take, metrics::scrape,
    ),
    components(schemas(CommonFields, ContentPart, Envelope, InputBlock, InputItem)),
    // A bearer is needed only where one is set.
    security(("bearer" = []), ()),
)]
struct Document;

/// The statuses with which a run can be refused, or fail.
pub struct TurnFailures;

impl IntoResponses for TurnFailures {
    fn responses() -> BTreeMap<String, RefOr<Response>> {
        [404, 409, 410, 424, 429, 502, 503, 504, 508].map(undescribed).into()
    }
}

pub async fn document() -> Json<openapi::OpenApi> {
    let mut document = Document::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("bearer", bearer);
    for (path, item) in &mut document.paths.paths {
        for operation in [&mut item.get, &mut item.post, &mut item.delete].into_iter().flatten() {
            name(operation);
            add_errors(operation);
            if TURN_ROUTES.contains(&path.as_str()) {
                add_common_fields(operation);
            }
            add_headers(path, operation);
        }
    }
    Json(document)
}

/// By its module and its handler, which alone is not unique.
fn name(operation: &mut Operation) {
    let module = operation.tags.iter().flatten();
    operation.operation_id = Some(Vec::from_iter(module.chain(&operation.operation_id).cloned()).join("_"));
}

fn add_errors(operation: &mut Operation) {
    let of_a_body = [408, 413, 415].into_iter().filter(|_| operation.request_body.is_some());
    let responses = &mut operation.responses.responses;
    responses.extend([400, 401, 403, 500].into_iter().chain(of_a_body).map(undescribed));
    for (status, response) in responses {
        let (Ok(status), RefOr::T(response)) = (status.parse::<StatusCode>(), response) else { continue };
        if response.description.is_empty() {
            response.description = status.canonical_reason().unwrap_or_default().into();
        }
        if !status.is_success() && response.content.is_empty() {
            let error = Content::new(Some(Ref::from_schema_name(Envelope::name())));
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

fn add_headers(path: &str, operation: &mut Operation) {
    for (_, name, meaning) in REQUEST_HEADERS.into_iter().filter(|(routes, ..)| routes.contains(&path)) {
        let header = ParameterBuilder::new().parameter_in(ParameterIn::Header).name(name);
        let header = header
            .required(openapi::Required::False)
            .description(Some(meaning))
            .schema(Some(String::schema()));
        operation.parameters.get_or_insert_default().push(header.build().into());
    }
    let is_of_a_run = TURN_ROUTES.contains(&path) || path.starts_with("/v1/runs/");
    for (status, response) in operation.responses.responses.iter_mut().filter(|_| is_of_a_run) {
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

fn undescribed(status: u16) -> (String, RefOr<Response>) {
    (status.to_string(), Response::new("").into())
}

#[cfg(test)]
#[test]
fn every_route_is_described() {
    let routes = include_str!("mod.rs")
        .split(".route(\"")
        .skip(1)
        .filter_map(|route| route.lines().next()?.split_once('"'));
    let (mut served, paths) = (0, Document::openapi().paths.paths);
    for (path, handlers) in routes.filter(|(path, _)| !path.starts_with("/ui") && *path != "/openapi.json") {
        let item = &paths[&path.replace('*', "")];
        let methods = ["get(", "post(", "delete("].map(|method| handlers.contains(method));
        assert_eq!([&item.get, &item.post, &item.delete].map(Option::is_some), methods, "{path}");
        served += 1;
    }
    assert_eq!(served, paths.len());
}

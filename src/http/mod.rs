//! The HTTP API. Its JSON shapes stop here; `docs/http-api.md` describes them.

mod ask;
mod cad;
mod chat;
mod error;
mod extract;
mod guard;
mod health;
mod images;
mod messages;
mod models;
mod profiles;
mod reply;
mod responses;
mod runs;
mod server;
mod sessions;

use std::sync::Arc;

use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use serde_json::{Value, json};
use tower_http::timeout::RequestBodyTimeoutLayer;

pub use guard::Guards;
pub use health::{Backend, Reason};
pub use server::{Listener, Server};

use crate::cad::Renderer;
use crate::config;
use crate::executor::Readiness;
use crate::harness::Catalog;
use crate::runs::Runs;
use crate::sessions::Sessions;
use crate::upstream::Upstreams;
use error::ApiError;

/// What the handlers work with.
pub struct Api {
    pub runs: Arc<Runs>,
    pub sessions: Arc<Sessions>,
    pub catalog: Arc<Catalog>,
    pub readiness: Arc<Readiness>,
    pub upstreams: Arc<Upstreams>,
    pub cad: Renderer,
    pub settings: config::Http,
}

impl Api {
    fn backends(&self) -> ask::Backends {
        ask::Backends { catalog: Arc::clone(&self.catalog), upstreams: Arc::clone(&self.upstreams) }
    }
}

type State = axum::extract::State<Arc<Api>>;

pub fn router(api: Api, guards: Guards) -> Router {
    let guards = Arc::new(guards);
    Router::new()
        .route("/", get(index))
        .route("/cad/render", post(cad::render))
        .route("/health", get(health::health))
        .route("/v1/chat/completions", post(chat::complete))
        .route("/v1/images/generations", post(images::generate))
        .route("/v1/messages", post(messages::create))
        .route("/v1/messages/count_tokens", post(messages::count_tokens))
        .route("/v1/models", get(models::list))
        .route("/v1/models/{*id}", get(models::show))
        .route("/v1/profiles", get(profiles::list))
        .route("/v1/profiles/{id}", get(profiles::show))
        .route("/v1/responses", post(responses::create))
        .route("/v1/responses/{id}", get(responses::show).delete(responses::delete))
        .route("/v1/responses/{id}/cancel", post(responses::cancel))
        .route("/v1/runs", get(runs::list))
        .route("/v1/runs/{id}", get(runs::show))
        .route("/v1/runs/{id}/cancel", post(runs::cancel))
        .route("/v1/runs/{id}/events", get(runs::events))
        .route("/v1/runs/{id}/result", get(runs::result))
        .route("/v1/sessions", get(sessions::list))
        .route("/v1/sessions/{*id}", delete(sessions::delete))
        .fallback(unknown_path)
        .method_not_allowed_fallback(wrong_method)
        .layer(RequestBodyTimeoutLayer::new(api.settings.stalled_client.get()))
        .layer(from_fn_with_state(Arc::clone(&guards), guard::check_bearer))
        // Between the two, because a browser's preflight carries no bearer.
        .layer(guards.cors())
        .layer(from_fn_with_state(guards, guard::check_host_and_origin))
        .layer(from_fn(messages::reshape_errors))
        .with_state(Arc::new(api))
}

async fn index(api: State) -> Json<Value> {
    Json(json!({
        "name": env!("CARGO_PKG_NAME"),
        "version": env!("CARGO_PKG_VERSION"),
        "scheme": "<harness>/<model>",
        "backends": Vec::from_iter(api.catalog.all().iter().map(|harness| config::backend_name(harness.name())).chain(api.upstreams.names())),
        "endpoints": ["/v1/chat/completions", "/v1/responses", "/v1/messages", "/v1/images/generations", "/v1/models", "/v1/profiles", "/v1/runs", "/v1/sessions", "/cad/render", "/health"],
    }))
}

async fn unknown_path(method: Method, uri: Uri) -> ApiError {
    let path = uri.path();
    ApiError::not_found(format!("there is no route {method} {path}; chats go to POST /v1/chat/completions"))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}; see the Allow header", uri.path());
    ApiError::invalid(message).with_status(StatusCode::METHOD_NOT_ALLOWED)
}

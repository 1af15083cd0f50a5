//! The HTTP API. Its JSON shapes stop here; `docs/http-api.md` describes them.

mod ask;
mod backup;
mod cad;
mod callers;
mod chat;
mod cli_loop;
mod error;
mod extract;
mod guard;
mod health;
mod images;
mod list;
mod messages;
mod metrics;
mod models;
mod openapi;
mod profiles;
mod reply;
mod responses;
mod runs;
mod server;
mod sessions;
mod status;
mod terminals;
mod ui;

use std::path::PathBuf;
use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::Redirect;
use axum::routing::{delete, get, post};
use tower_http::timeout::{RequestBodyDeadlineLayer, RequestBodyTimeoutLayer};

pub use callers::Callers;
pub use extract::MAX_BODY_MIB;
pub use guard::Guards;
pub use health::{Backend, Reason, iso_time};
pub use runs::MAX_WAIT_MS;
pub use server::{Listener, Server};

use crate::cad::Renderer;
use crate::checkup::Checkup;
use crate::config;
use crate::executor::Readiness;
use crate::harness::Catalog;
use crate::runs::Runs;
use crate::sessions::Sessions;
use crate::terminal::Terminals;
use crate::turn::Timestamp;
use crate::upstream::Upstreams;
use error::ApiError;
use extract::STALLS_PER_BODY;

/// What the handlers work with.
pub struct Api {
    pub runs: Arc<Runs>,
    pub sessions: Arc<Sessions>,
    pub catalog: Arc<Catalog>,
    pub readiness: Arc<Readiness>,
    pub upstreams: Arc<Upstreams>,
    pub cad: Renderer,
    pub terminals: Arc<Terminals>,
    pub checkup: Checkup,
    pub callers: Arc<Callers>,
    pub state_dir: PathBuf,
    pub database: PathBuf,
    pub started_at: Timestamp,
    pub settings: config::Http,
}

impl Api {
    fn backends(&self) -> ask::Backends {
        ask::Backends { catalog: Arc::clone(&self.catalog), upstreams: Arc::clone(&self.upstreams) }
    }
}

type State = axum::extract::State<Arc<Api>>;

pub fn router(api: Arc<Api>, guards: Guards) -> Router {
    let (guards, stalled) = (Arc::new(guards), api.settings.stalled_client.get());
    Router::new()
        .route("/", get(status::index))
        .route("/cad/render", post(cad::render))
        .route("/health", get(health::health))
        .route("/metrics", get(metrics::scrape))
        .route("/openapi.json", get(openapi::document))
        .route("/ui", get(ui::page))
        .route("/ui/", get(async || Redirect::permanent("../ui")))
        .route("/ui/{id}", get(ui::file))
        .route("/v1/backup", post(backup::take))
        .route("/v1/checks", post(status::checks))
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
        .route("/v1/sessions", get(sessions::list).post(sessions::import::import))
        .route("/v1/sessions/{*id}", delete(sessions::delete))
        .route("/v1/status", get(status::status))
        .route("/v1/terminals", get(terminals::list))
        .route("/v1/usage", get(status::usage))
        .fallback(unknown_path)
        .method_not_allowed_fallback(wrong_method)
        .layer(RequestBodyTimeoutLayer::new(stalled))
        .layer(RequestBodyDeadlineLayer::new(stalled.saturating_mul(STALLS_PER_BODY)))
        .layer(from_fn(guard::check_access))
        // Between the two, because a browser's preflight carries no bearer.
        .layer(guards.cors())
        .layer(from_fn_with_state(Arc::clone(&guards), guard::check_host_and_origin))
        .layer(from_fn(cli_loop::explain))
        .layer(from_fn_with_state((guards, Arc::clone(&api.callers)), guard::identify))
        .layer(from_fn(messages::reshape_errors))
        .with_state(api)
}

async fn unknown_path(method: Method, uri: Uri) -> ApiError {
    let path = uri.path();
    ApiError::not_found(format!("there is no route {method} {path}; chats go to POST /v1/chat/completions"))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}; see the Allow header", uri.path());
    ApiError::invalid(message).with_status(StatusCode::METHOD_NOT_ALLOWED)
}

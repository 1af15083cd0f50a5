//! Joins the routes of every folder, and wraps them in the middleware.

use std::sync::Arc;

use axum::http::{Method, StatusCode, Uri};
use axum::middleware::{from_extractor, from_fn, from_fn_with_state, map_request_with_state};
use axum::routing::get;
use axum::{Json, Router};
use tower_http::timeout::{RequestBodyDeadlineLayer, RequestBodyTimeoutLayer};
use utoipa::OpenApi;
use utoipa_axum::router::OpenApiRouter;

use super::api::Api;
use super::auth::{self, AccessPolicy, Principal};
use super::base_url::{self, Prefixes};
use super::error::ApiError;
use super::extract::STALLS_PER_BODY;
use super::route::Route;
use super::{admin, dialects, loop_guard, mcp, openapi, resources, ui};

pub fn router(api: Arc<Api>, policy: AccessPolicy) -> Router {
    let (policy, stall_timeout) = (Arc::new(policy), api.settings.stalled_client.get());
    let protected = router_of(protected_routes())
        .route("/openapi.json", get(openapi_document))
        .merge(mcp::routes())
        .fallback(unknown_path)
        .method_not_allowed_fallback(wrong_method)
        // Also covers the fallbacks, and any handler that does not take a `Caller`.
        .layer(from_extractor::<Principal>());
    let open = router_of(admin::OPEN_ROUTES.iter()).merge(ui::routes());
    // A request passes through the layers from the last to the first.
    let routes = protected
        .merge(open.method_not_allowed_fallback(wrong_method))
        .layer(RequestBodyTimeoutLayer::new(stall_timeout))
        .layer(RequestBodyDeadlineLayer::new(stall_timeout.saturating_mul(STALLS_PER_BODY)))
        // Outside the check for a principal, because a browser's preflight carries no bearer.
        .layer(policy.cors())
        .layer(from_fn_with_state(Arc::clone(&policy), auth::check_host_and_origin))
        .layer(from_fn_with_state(
            (Arc::clone(&api.accounts.peers), Arc::clone(&api.runs)),
            loop_guard::refuse_own_clis,
        ))
        .layer(from_fn_with_state(
            (policy, Arc::clone(&api.accounts), Arc::clone(&api.keys)),
            auth::authenticate,
        ))
        .layer(from_fn(dialects::reshape_errors))
        .with_state(api);
    // A router's own layers run after it has chosen the route, so the path is corrected in a router around it.
    let prefixes =
        Prefixes::of_routes(protected_routes().chain(admin::OPEN_ROUTES).map(|route| (route.path)()));
    Router::new()
        .fallback_service(routes)
        .layer(map_request_with_state(Arc::new(prefixes), base_url::correct_path))
}

fn protected_routes() -> impl Iterator<Item = &'static Route> {
    [dialects::ROUTES, admin::ROUTES].into_iter().flatten().chain(resources::routes())
}

fn router_of(routes: impl Iterator<Item = &'static Route>) -> Router<Arc<Api>> {
    routes.fold(Router::new(), |router, route| (route.add_to)(router))
}

/// Built on request, since the document is large and seldom read.
async fn openapi_document() -> Json<utoipa::openapi::OpenApi> {
    let named_schemas = OpenApiRouter::with_openapi(dialects::NamedSchemas::openapi());
    let descriptions = protected_routes().chain(admin::OPEN_ROUTES).map(|route| (route.describe)());
    let mut document =
        openapi::complete(descriptions.fold(named_schemas, OpenApiRouter::routes).into_openapi());
    document.info.description = Some(format!("{}.\n\n{}", env!("CARGO_PKG_DESCRIPTION"), mcp::DESCRIPTION));
    Json(document)
}

async fn unknown_path(method: Method, uri: Uri) -> ApiError {
    let path = uri.path();
    ApiError::not_found(format!("there is no route {method} {path}; chats go to POST /v1/chat/completions"))
}

async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let message = format!("{} does not take {method}; see the Allow header", uri.path());
    ApiError::invalid(message).with_status(StatusCode::METHOD_NOT_ALLOWED)
}

//! `/mcp`: an MCP server through which one agent hands work to another.
//!
//! It keeps no state: each request gets a server of its own, which acts as that request's caller. So a client outlives
//! a restart of the daemon, and a key has the same limits as on the other routes.

mod bounds;
mod run_state;
mod server;
mod tools;

use std::sync::Arc;

use axum::Router;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use self::server::Server;
use super::api::{Api, Caller};

/// For `/openapi.json`. JSON-RPC has no useful description as a path.
pub const DESCRIPTION: &str = "`POST /mcp` serves the Model Context Protocol over streamable HTTP, to the same \
                               callers. Its `tools/list` describes it.";
/// rmcp parses a body on the runtime, so this is far below the other routes' limit.
const MAX_BODY_BYTES: usize = 1 << 20;

pub fn routes() -> Router<Arc<Api>> {
    Router::new().route("/mcp", post(serve))
}

async fn serve(caller: Caller, request: Request) -> Response {
    // The router has checked the host and the origin, by the bridge's own settings.
    let config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_max_request_body_bytes(MAX_BODY_BYTES);
    let server = Server(Arc::new(caller));
    let service = StreamableHttpService::new(
        move || Ok(server.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    service.handle(request).await.into_response()
}

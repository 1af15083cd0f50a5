//! `/mcp`: an MCP server through which one agent hands work to another.

use std::sync::Arc;

use axum::Router;

use super::api::Api;

pub fn routes(_: &Arc<Api>) -> Router<Arc<Api>> {
    Router::new()
}

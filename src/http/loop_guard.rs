//! Refuses a coding CLI that the bridge started and that calls the bridge instead of its vendor.
//!
//! The CLI's own settings file can cause that loop, and the daemon does not see that file. Each such call would start
//! one more CLI. An agent's tools may still call the bridge, so a request is refused only if it comes from a worker's
//! process and also looks like a CLI's: by its headers, or by naming a model without its harness.

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::USER_AGENT;
use axum::http::{Extensions, Method};
use axum::middleware::Next;
use axum::response::Response;

use super::error::{ApiError, Result};
use crate::os::net::{Peers, SocketId};
use crate::worker::link::MARK;

/// How each CLI's `User-Agent` starts, in lower case.
const CODING_CLIS: &[&str] = &["claude-cli/", "geminicli", "kimi", "opencode/"];
/// Codex takes its `User-Agent` from the program that drives it, so this header identifies it instead.
const CODEX_HEADER: &str = "originator";

pub(super) const LIKELY_CAUSE: &str = "If cli-bridge started this CLI, it is calling the bridge in place of its vendor: remove \
                            ANTHROPIC_BASE_URL, OPENAI_BASE_URL or base_url from the CLI's own settings or the harness's env";

/// The connection that a request came on.
#[derive(Clone)]
pub struct Connection {
    peers: Arc<Peers>,
    socket: SocketId,
}

impl Connection {
    pub(super) fn of_request(peers: &Arc<Peers>, extensions: &Extensions) -> Option<Self> {
        Some(Self { peers: Arc::clone(peers), socket: *extensions.get()? })
    }

    /// Call this for a request that looks like a CLI's. Blocks.
    pub(super) fn refuse_own_cli(&self) -> Result<()> {
        const WHY: &str = "refused a call from a process that the bridge itself started";
        if !self.peers.is_from_a_worker(self.socket, MARK) {
            return Ok(());
        }
        tracing::warn!("{WHY}. {LIKELY_CAUSE}");
        // A CLI shows the message of a 400, and does not retry it.
        Err(ApiError::invalid(format!("{WHY}. {LIKELY_CAUSE}")))
    }
}

/// Middleware that knows a CLI by its headers. It runs before a missing bearer is refused, which would hide the cause.
pub async fn refuse_own_clis(
    State(peers): State<Arc<Peers>>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let agent = request.headers().get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    let is_a_cli = request.headers().contains_key(CODEX_HEADER)
        || CODING_CLIS.iter().any(|start| agent.to_ascii_lowercase().starts_with(start));
    if is_a_cli
        && request.method() == Method::POST
        && let Some(connection) = Connection::of_request(&peers, request.extensions())
    {
        tokio::task::spawn_blocking(move || connection.refuse_own_cli()).await??;
    }
    Ok(next.run(request).await)
}

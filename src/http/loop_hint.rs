//! Adds a hint to the errors of a coding CLI that the bridge started and that calls the bridge instead of its vendor.
//!
//! The CLI's own settings file or a proxy can cause that loop, and the daemon sees neither. Such a request has the
//! vendor's name for a model and the vendor's key, so it gets a 404 or a 401.

use axum::extract::Request;
use axum::http::header::USER_AGENT;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::error::{ApiError, ErrorBody};

/// How each CLI's `User-Agent` starts, in lower case.
const CODING_CLIS: &[&str] = &["claude-cli/", "geminicli", "kimi", "opencode/"];
/// Codex takes its `User-Agent` from the program that drives it, so this header identifies it instead.
const CODEX_HEADER: &str = "originator";

pub(super) const LIKELY_CAUSE: &str = "If cli-bridge started this CLI, it is calling the bridge in place of its vendor: remove \
                            ANTHROPIC_BASE_URL, OPENAI_BASE_URL or base_url from the CLI's own settings or the harness's env";

pub async fn add_to_errors(request: Request, next: Next) -> Response {
    let agent = request.headers().get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    let is_a_cli = request.headers().contains_key(CODEX_HEADER)
        || CODING_CLIS.iter().any(|start| agent.to_ascii_lowercase().starts_with(start));
    let is_a_turn = is_a_cli && request.method() == Method::POST;
    let response = next.run(request).await;
    let Some(error) = response.extensions().get::<Box<ErrorBody>>().filter(|_| is_a_turn) else {
        return response;
    };
    let message = || format!("{}. {LIKELY_CAUSE}", error.message);
    match response.status() {
        // For a 404, Claude Code shows only a text of its own about the model.
        StatusCode::NOT_FOUND => ApiError::invalid(message()).into_response(),
        status @ StatusCode::UNAUTHORIZED => ApiError::new(status, error.code, message()).into_response(),
        _ => response,
    }
}

//! Explains the errors that a coding CLI gets when the bridge started it and it has called the bridge back.
//!
//! That happens when its own settings file or a proxy sends it here, which the daemon cannot see. Such a request has
//! the vendor's name for a model, and the vendor's key.

use axum::extract::Request;
use axum::http::header::{USER_AGENT, WWW_AUTHENTICATE};
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::error::{ApiError, ErrorBody};

/// How their `User-Agent` starts, in lower case.
const CODING_CLIS: &[&str] = &["claude-cli/", "geminicli", "kimi", "opencode/"];
/// Codex names itself after the program that drives it, so this is what tells it.
const CODEX_HEADER: &str = "originator";

const LIKELY_CAUSE: &str = "If cli-bridge started this CLI, it is calling the bridge in place of its vendor: remove \
                            ANTHROPIC_BASE_URL, OPENAI_BASE_URL or base_url from the CLI's own settings or the harness's env";

pub async fn explain(request: Request, next: Next) -> Response {
    let agent = request.headers().get(USER_AGENT).and_then(|agent| agent.to_str().ok()).unwrap_or_default();
    let is_a_cli = request.headers().contains_key(CODEX_HEADER)
        || CODING_CLIS.iter().any(|start| agent.to_ascii_lowercase().starts_with(start));
    let is_a_turn = is_a_cli && request.method() == Method::POST;
    let response = next.run(request).await;
    let Some(said) = response.extensions().get::<Box<ErrorBody>>().filter(|_| is_a_turn) else {
        return response;
    };
    let message = || format!("{}. {LIKELY_CAUSE}", said.message);
    match response.status() {
        // For a 404, Claude Code shows only a text of its own about the model.
        StatusCode::NOT_FOUND => ApiError::invalid(message()).into_response(),
        status @ StatusCode::UNAUTHORIZED => {
            ([(WWW_AUTHENTICATE, "Bearer")], ApiError::new(status, said.code, message())).into_response()
        }
        _ => response,
    }
}

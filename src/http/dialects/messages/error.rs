//! Errors in Anthropic's shape.

use axum::body::Body;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_LENGTH;
use axum::middleware::Next;
use axum::response::Response;
use serde_json::{Value, json};

use crate::http::error::{CONTEXT_LENGTH_EXCEEDED, ErrorBody, TOO_LONG_WORDS};

/// Middleware that reshapes every error under `/v1/messages`, whichever layer it comes from.
pub async fn reshape_errors(request: Request, next: Next) -> Response {
    let is_messages_route = request.uri().path().starts_with("/v1/messages");
    let (mut head, mut body) = next.run(request).await.into_parts();
    if let Some(error) = head.extensions.remove::<Box<ErrorBody>>().filter(|_| is_messages_route) {
        head.headers.remove(CONTENT_LENGTH);
        body = Body::from(json!({ "type": "error", "error": error_object(head.status, &error) }).to_string());
    }
    Response::from_parts(head, body)
}

/// The bridge's own `code` and details stay beside Anthropic's `type`.
pub fn error_object(status: StatusCode, body: &ErrorBody) -> Value {
    let mut error = json!(body);
    if body.code == CONTEXT_LENGTH_EXCEEDED {
        // Anthropic has no code for this, so its clients look for its words.
        error["message"] = body.message.replacen(TOO_LONG_WORDS, "prompt is too long", 1).into();
    }
    error["type"] = json!(match (status.as_u16(), body.code) {
        (401, _) => "authentication_error",
        (402, _) => "billing_error",
        (403, _) => "permission_error",
        (404, _) => "not_found_error",
        (413, _) => "request_too_large",
        (429, _) | (424, "rate_limit_error") => "rate_limit_error",
        (504, _) | (424, "timeout") => "timeout_error",
        (503, "admission_rejected") | (529, _) => "overloaded_error",
        (400..424 | 425..500, _) => "invalid_request_error",
        _ => "api_error",
    });
    error
}

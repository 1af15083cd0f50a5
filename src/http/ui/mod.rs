//! `/ui`: the status page, which is a client of the API like any other.
//!
//! Its files are served to anyone, since they hold no data. The page asks for the bearer itself.

use axum::Router;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use super::error::{ApiError, Result};
use super::extract::Id;

const CSP: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!($name))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "api.js" "board.js" "dom.js" "format.js" "main.js" "output.js" "prompt.js" "usage.js" "viewer.js"
    "icon.svg" "style.css"
};

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new()
        .route("/ui", get(async || reply("text/html; charset=utf-8", include_str!("index.html"))))
        .route("/ui/", get(async || Redirect::permanent("../ui")))
        .route("/ui/{*id}", get(file))
}

async fn file(Id(name): Id) -> Result<Response> {
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, text) =
        found.ok_or_else(|| ApiError::not_found("the status page has no such file; it is at /ui"))?;
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(reply(media_type, text))
}

fn reply(media_type: &'static str, text: &'static str) -> Response {
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, CSP),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        // An upgrade changes the files and not their names.
        (CACHE_CONTROL, "no-cache"),
    ];
    (headers, text).into_response()
}

//! `/ui`: the page, which is a client of the API like any other.
//!
//! Its files are served to anyone, since they hold no data. The page asks for the bearer itself.

use std::hash::{DefaultHasher, Hash, Hasher};

use axum::Router;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, ETAG, IF_NONE_MATCH, REFERRER_POLICY,
    X_CONTENT_TYPE_OPTIONS, X_DNS_PREFETCH_CONTROL,
};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::get;

use super::error::{ApiError, Result};
use super::extract::Id;

/// Only DOMPurify may turn text into markup.
const CSP: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                   base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                   require-trusted-types-for 'script'; trusted-types dompurify";

macro_rules! files {
    ($($name:literal)*) => { &[$(($name, include_str!($name))),*] };
}

const FILES: &[(&str, &str)] = files! {
    "icon.svg" "main.js" "router.js"
    "lib/api.js" "lib/bearer.js" "lib/clock.js" "lib/diff.js" "lib/dom.js" "lib/exact.js" "lib/form.js"
    "lib/format.js" "lib/links.js" "lib/markdown.js" "lib/once.js" "lib/pager.js" "lib/problem.js"
    "lib/pulse.js" "lib/show.js" "lib/toast.js"
    "parts/adoption.js" "parts/changes.js" "parts/composer.js" "parts/harnesses.js" "parts/interaction.js"
    "parts/items.js" "parts/messages.js" "parts/quota.js" "parts/run_state.js" "parts/scrolling.js"
    "parts/terminals.js" "parts/tool.js" "parts/transcript.js" "parts/turn.js" "parts/usage.js"
    "views/files.js" "views/inbox.js" "views/lists.js" "views/login.js" "views/run.js" "views/session.js"
    "views/start.js" "views/status.js"
    "style/base.css" "style/conversation.css" "style/layout.css" "style/status.css"
    "vendor/diff.js" "vendor/dompurify.js" "vendor/marked.js" "vendor/diff.LICENSE"
    "vendor/dompurify.LICENSE" "vendor/marked.LICENSE"
};

pub fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    Router::new()
        .route("/ui", get(page))
        .route("/ui/", get(async || Redirect::permanent("../ui")))
        .route("/ui/{*id}", get(file))
}

async fn page(request: HeaderMap) -> Response {
    reply(&request, "text/html; charset=utf-8", include_str!("index.html"))
}

async fn file(Id(name): Id, request: HeaderMap) -> Result<Response> {
    let found = FILES.iter().find(|(known, _)| *known == name);
    let (_, text) = found.ok_or_else(|| ApiError::not_found("the page has no such file; it is at /ui"))?;
    let media_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/plain; charset=utf-8",
    };
    Ok(reply(&request, media_type, text))
}

fn reply(request: &HeaderMap, media_type: &'static str, text: &'static str) -> Response {
    let mut hasher = DefaultHasher::new();
    (text, CSP).hash(&mut hasher);
    let tag = format!("\"{:x}\"", hasher.finish());
    let headers = [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, CSP),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
        // A browser would otherwise look up the hosts of a model's links, whose names can carry data.
        (X_DNS_PREFETCH_CONTROL, "off"),
        // An upgrade changes the files and not their names, so a browser must ask each time.
        (CACHE_CONTROL, "no-cache"),
        (ETAG, &tag),
    ];
    match request.get(IF_NONE_MATCH).is_some_and(|known| *known == tag) {
        true => (StatusCode::NOT_MODIFIED, headers).into_response(),
        false => (headers, text).into_response(),
    }
}

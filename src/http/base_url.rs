//! Serves a client whose base URL has one `/v1` too many or too few. Some clients add it themselves and some do not.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Uri;

const VERSION: &str = "/v1";

/// For the first segment of each route, not counting `/v1`: what comes before it, which is `/v1` or nothing.
pub struct Prefixes(HashMap<String, &'static str>);

impl Prefixes {
    pub fn of_routes(paths: impl Iterator<Item = String>) -> Self {
        let entry = |path: String| match path.strip_prefix(VERSION) {
            Some(rest) => (first_segment(rest).to_owned(), VERSION),
            None => (first_segment(&path).to_owned(), ""),
        };
        Self(paths.map(entry).filter(|(segment, _)| !segment.is_empty()).collect())
    }

    /// `None` if the path leads to no route, however many `/v1` it is given.
    fn correct(&self, uri: &Uri) -> Option<Uri> {
        let mut rest = uri.path_and_query()?.as_str();
        // A base URL that ends in a slash leaves an empty segment.
        while let Some(shorter) = ["/", VERSION].iter().find_map(|it| strip_segment(rest, it)) {
            rest = shorter;
        }
        format!("{}{rest}", self.0.get(first_segment(rest))?).parse().ok()
    }
}

/// Middleware that must run before routing, so that authentication and everything else see only the correct path.
pub async fn correct_path(State(prefixes): State<Arc<Prefixes>>, mut request: Request) -> Request {
    if let Some(uri) = prefixes.correct(request.uri()) {
        *request.uri_mut() = uri;
    }
    request
}

fn strip_segment<'a>(path: &'a str, segment: &str) -> Option<&'a str> {
    path.strip_prefix(segment).filter(|rest| rest.starts_with('/'))
}

fn first_segment(path: &str) -> &str {
    path.split(['/', '?']).nth(1).unwrap_or_default()
}

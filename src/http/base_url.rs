//! Serves a client whose base URL has one `/v1` too many or too few. Some clients add it themselves and some do not.
//!
//! Also serves one that leaves the slashes in a session's id as they are.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::Uri;

const VERSION: &str = "/v1";
const SESSIONS: &str = "/v1/sessions/";

pub struct Prefixes {
    /// For the first segment of each route, not counting `/v1`: what comes before it, which is `/v1` or nothing.
    of_routes: HashMap<String, &'static str>,
    /// The segments that follow a session's id in some route.
    session_parts: HashSet<String>,
}

impl Prefixes {
    pub fn of_routes(paths: impl Iterator<Item = String>) -> Self {
        let paths = Vec::from_iter(paths);
        let entry = |path: &String| match path.strip_prefix(VERSION) {
            Some(rest) => (first_segment(rest).to_owned(), VERSION),
            None => (first_segment(path).to_owned(), ""),
        };
        let after_id = paths.iter().filter_map(|path| path.strip_prefix(SESSIONS)).map(first_segment);
        Self {
            of_routes: paths.iter().map(entry).filter(|(segment, _)| !segment.is_empty()).collect(),
            session_parts: after_id.filter(|segment| !segment.is_empty()).map(String::from).collect(),
        }
    }

    /// `None` if the path leads to no route, however many `/v1` it is given.
    fn correct(&self, uri: &Uri) -> Option<Uri> {
        let mut rest = uri.path_and_query()?.as_str();
        // A base URL that ends in a slash leaves an empty segment.
        while let Some(shorter) = ["/", VERSION].iter().find_map(|it| strip_segment(rest, it)) {
            rest = shorter;
        }
        let whole = format!("{}{rest}", self.of_routes.get(first_segment(rest))?);
        self.with_encoded_session(&whole).unwrap_or(whole).parse().ok()
    }

    /// Takes all that follows `/v1/sessions/` for the id, unless it names a part of a session, such as its files.
    fn with_encoded_session(&self, uri: &str) -> Option<String> {
        let rest =
            uri.strip_prefix(SESSIONS).filter(|rest| !self.session_parts.contains(first_segment(rest)))?;
        let (id, query) = rest.split_at(rest.find('?').unwrap_or(rest.len()));
        Some(format!("{SESSIONS}{}{query}", id.replace('/', "%2F")))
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

//! Sends requests to upstreams. A request carries the upstream's own key, and of the client's headers only those that
//! its dialect needs.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, VIA};
use reqwest::{Method, Response};
use tokio::sync::OnceCell;

use super::reply::{Headers, failure};
use super::vendors::{self, Route};
use crate::config::Upstream;
use crate::model::{BackendKind, Cutoff, Failure, FailureKind, new_key};
use crate::os::blocking;
use crate::os::net::tls::{describe, service_client};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const ANTHROPIC_VERSION: &str = "2023-06-01";

/// The `Via` header by which this process recognises its own requests.
static OWN_VIA: LazyLock<String> = LazyLock::new(|| format!("1.1 cli-bridge-{}", new_key()));

/// A run's request to a provider or to the sandbox service, ready to be sent.
pub struct Call {
    pub upstream: Arc<Upstream>,
    pub backend: BackendKind,
    pub route: Route,
    /// Those of the client's headers that the upstream gets.
    pub headers: HeaderMap,
    pub body: String,
    /// To estimate usage from, if the upstream reports none.
    pub prompt_chars: usize,
    /// For the sandbox service, which cannot be told where to stop.
    pub cutoff: Cutoff,
    pub timeout: Option<Duration>,
    /// Set once the upstream has accepted the call. They are not stored, since a rate limit is soon out of date.
    pub reply_headers: Arc<OnceLock<Headers>>,
}

/// One HTTP request, to a `path` under an upstream's address.
pub struct Outgoing<'a> {
    pub method: Method,
    pub path: &'a [&'a str],
    pub query: Vec<(&'static str, String)>,
    pub headers: HeaderMap,
    pub body: Option<String>,
}

impl<'a> Outgoing<'a> {
    pub fn new(method: Method, path: &'a [&'a str]) -> Self {
        Self { method, path, query: Vec::new(), headers: HeaderMap::new(), body: None }
    }

    pub fn post(path: &'a [&'a str], body: String) -> Self {
        Self { body: Some(body), ..Self::new(Method::POST, path) }
    }
}

/// Why a request got no response.
pub struct SendError {
    pub failure: Failure,
    /// `false` if no connection was made.
    pub may_have_arrived: bool,
}

/// The HTTP client is built at its first use, since reading the system's certificates would slow every start.
#[derive(Clone, Default)]
pub struct Client(Arc<OnceCell<reqwest::Client>>);

impl Client {
    /// Whether this bridge sent the request, as happens when a `base_url` leads back to it.
    pub fn is_own_request(headers: &HeaderMap) -> bool {
        headers.get_all(VIA).iter().any(|via| *via == **OWN_VIA)
    }

    /// A response of any status is `Ok`.
    pub async fn send(&self, upstream: &Upstream, outgoing: Outgoing<'_>) -> Result<Response, SendError> {
        let Outgoing { method, path, query, headers, body } = outgoing;
        let build = || service_client(|client| client.connect_timeout(CONNECT_TIMEOUT));
        let client = self.0.get_or_try_init(|| blocking(build)).await;
        let client = client.map_err(|error| SendError {
            failure: Failure::new(FailureKind::Internal, error.to_string()),
            may_have_arrived: false,
        })?;
        let mut url = vendors::url(upstream, path);
        query.iter().for_each(|(name, value)| _ = url.query_pairs_mut().append_pair(name, value));
        let (is_anthropic, is_messages) =
            (vendors::is_anthropic(upstream), path.starts_with(Route::Messages.path()));
        // Anthropic's list of models is not among its OpenAI-compatible routes.
        let is_anthropics_route = is_messages || (is_anthropic && path == ["models"]);
        let mut request = client.request(method, url).header(VIA, &*OWN_VIA);
        if is_anthropics_route && !headers.contains_key("anthropic-version") {
            request = request.header("anthropic-version", ANTHROPIC_VERSION);
        }
        request = request.headers(headers);
        if let Some(key) = &upstream.key {
            if is_anthropics_route {
                request = request.header("x-api-key", &key.0);
            }
            // Anthropic's Messages takes a bearer for a login's token. Others that serve Messages may read only that.
            if !(is_anthropic && is_messages) {
                request = request.bearer_auth(&key.0);
            }
        }
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body);
        }
        request.send().await.map_err(|error| SendError {
            may_have_arrived: !error.is_connect() && !error.is_builder(),
            failure: failure(format!("cannot be reached: {}", describe(error))),
        })
    }
}

//! Sends requests to upstreams. A request carries the upstream's own key, and none of the client's headers.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use reqwest::header::{CONTENT_TYPE, HeaderMap, VIA};
use reqwest::redirect::Policy;
use reqwest::{Method, Response};
use tokio::sync::OnceCell;

use super::reply::{describe, failure};
use crate::config::Upstream;
use crate::model::{BackendKind, Cutoff, Failure, FailureKind, new_key};
use crate::os::blocking;
use crate::os::net::tls;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// The `Via` header by which this process recognises its own requests.
static OWN_VIA: LazyLock<String> = LazyLock::new(|| format!("1.1 cli-bridge-{}", new_key()));

/// A run's request to a provider or to the sandbox service, ready to be sent.
pub struct Call {
    pub upstream: Arc<Upstream>,
    pub backend: BackendKind,
    pub body: String,
    /// To estimate usage from, if the upstream reports none.
    pub prompt_chars: usize,
    /// For the sandbox service, which cannot be told where to stop.
    pub cutoff: Cutoff,
    pub timeout: Option<Duration>,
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

    /// Sends a POST if there is a body, or else a GET. A response of any status is `Ok`.
    pub async fn send(
        &self,
        upstream: &Upstream,
        path: &[&str],
        body: Option<String>,
    ) -> Result<Response, SendError> {
        let client = self.0.get_or_try_init(|| blocking(build)).await;
        let client = client.map_err(|error| SendError {
            failure: Failure::new(FailureKind::Internal, error.to_string()),
            may_have_arrived: false,
        })?;
        let mut url = upstream.base_url.clone();
        let _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
        // Anthropic's list of models is not among its OpenAI-compatible routes, and has pages of 20.
        let is_anthropics_list = upstream.name == "anthropic" && body.is_none();
        if is_anthropics_list {
            url.query_pairs_mut().append_pair("limit", "1000");
        }
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let mut request = client.request(method, url).header(VIA, &*OWN_VIA);
        if let Some(key) = &upstream.key {
            request = request.bearer_auth(&key.0);
            if is_anthropics_list {
                request = request.header("x-api-key", &key.0).header("anthropic-version", "2023-06-01");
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

fn build() -> std::io::Result<reqwest::Client> {
    let user_agent = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
    // A redirect would turn a POST into a GET, or take the prompt somewhere that nobody chose.
    let builder = || {
        tls::client_builder().redirect(Policy::none()).connect_timeout(CONNECT_TIMEOUT).user_agent(user_agent)
    };
    // A machine with no CA certificates can still use a provider over plain HTTP.
    let built = builder().build().or_else(|_| builder().tls_certs_only([]).build());
    built.map_err(|error| std::io::Error::other(describe(error)))
}

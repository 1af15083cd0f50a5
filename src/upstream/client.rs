//! Requests to an upstream. They carry its own key, and nothing of the client's but the body.

use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::TryStreamExt;
use reqwest::header::{CONTENT_TYPE, HeaderMap, VIA};
use reqwest::redirect::Policy;
use reqwest::{Method, Response};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::sync::OnceCell;
use tokio_util::io::StreamReader;

use crate::config::Upstream;
use crate::turn::{Failure, FailureKind, Refusal, new_key};

const CONNECT_TIME: Duration = Duration::from_secs(30);
const MAX_REFUSAL_BYTES: u64 = 1 << 20;

/// Names this process in what it sends.
static OWN_VIA: LazyLock<String> = LazyLock::new(|| format!("1.1 cli-bridge-{}", new_key()));

/// Made at its first use, since reading the system's certificates would slow every start.
#[derive(Clone, Default)]
pub struct Client(Arc<OnceCell<reqwest::Client>>);

impl Client {
    /// Whether a request is one that this bridge sent, as when a `base_url` leads back to it.
    pub fn is_own(headers: &HeaderMap) -> bool {
        headers.get_all(VIA).iter().any(|via| *via == **OWN_VIA)
    }

    /// With a body it is a POST. A reply of any status is `Ok`.
    pub async fn send(
        &self,
        upstream: &Upstream,
        path: &[&str],
        body: Option<String>,
    ) -> Result<Response, Failure> {
        let mut url = upstream.base_url.clone();
        let _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
        let is_anthropics_list = upstream.name == "anthropic" && body.is_none();
        if is_anthropics_list {
            // It would give only the first 20 models.
            url.query_pairs_mut().append_pair("limit", "1000");
        }
        let client = self.0.get_or_try_init(async || {
            tokio::task::spawn_blocking(build).await.map_err(|error| error.to_string())?
        });
        let client = client.await.map_err(|why| Failure::new(FailureKind::Internal, why))?;

        let mut request = client
            .request(if body.is_some() { Method::POST } else { Method::GET }, url)
            .header(VIA, &*OWN_VIA);
        if let Some(key) = &upstream.key {
            request = request.bearer_auth(&key.0);
            // Its list of models is not among its OpenAI-compatible routes.
            if is_anthropics_list {
                request = request.header("x-api-key", &key.0).header("anthropic-version", "2023-06-01");
            }
        }
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, "application/json").body(body);
        }
        // A URL can hold a secret.
        request
            .send()
            .await
            .map_err(|error| failure(format!("cannot be reached: {}", causes(&error.without_url()))))
    }
}

fn build() -> Result<reqwest::Client, String> {
    let user_agent = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
    // A redirect would turn a POST into a GET, or take the prompt somewhere that nobody chose.
    let builder = || {
        crate::tls::client_builder()
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIME)
            .user_agent(user_agent)
    };
    // A machine with no CA certificates can still use a provider over plain HTTP.
    builder().build().or_else(|_| builder().tls_certs_only([]).build()).map_err(|error| causes(&error))
}

/// Those of an upstream's headers that a client can act on.
pub fn passed_on_headers(reply: &Response) -> Vec<(String, String)> {
    let is_passed_on = |name: &str| {
        ["content-type", "retry-after", "retry-after-ms", "x-request-id", "x-should-retry"].contains(&name)
            || name.starts_with("x-ratelimit-")
    };
    let headers = reply.headers().iter().filter(|(name, _)| is_passed_on(name.as_str()));
    headers.filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned()))).collect()
}

pub(super) fn body(reply: Response) -> impl AsyncRead + Unpin {
    StreamReader::new(
        reply.bytes_stream().map_err(|error| std::io::Error::other(causes(&error.without_url()))),
    )
}

/// Passes a successful reply through.
pub(super) async fn or_refusal(reply: Response) -> Result<Response, Failure> {
    let (status, headers) = (reply.status(), passed_on_headers(&reply));
    if status.is_success() {
        return Ok(reply);
    }
    if status.is_redirection() {
        return Err(failure(format!("answered {status}; set its base_url to where that leads")));
    }
    let mut bytes = Vec::new();
    let _ = body(reply).take(MAX_REFUSAL_BYTES).read_to_end(&mut bytes).await;
    let refusal =
        Refusal { status: status.as_u16(), headers, body: String::from_utf8_lossy(&bytes).into_owned() };
    Err(refused(&format!("answered {status}"), refusal))
}

pub(super) fn refused(what: &str, refusal: Refusal) -> Failure {
    let message = format!("{what}: {:.500}", refusal.body.trim());
    let kind = if refusal.status == 429 { FailureKind::RateLimited } else { FailureKind::Provider };
    let wait = refusal.headers.iter().find(|(name, _)| name == "retry-after" && refusal.status == 429);
    let seconds = wait.and_then(|(_, seconds)| seconds.parse::<u32>().ok());
    let retry_at = seconds.map(|seconds| crate::turn::now() + i64::from(seconds) * 1000);
    Failure { kind, retry_at, relayed: Some(Box::new(refusal)), ..failure(message) }
}

pub(super) fn failure(message: impl Into<String>) -> Failure {
    Failure::new(FailureKind::Provider, message)
}

fn causes(error: &(dyn Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string))
        .join(": ")
}

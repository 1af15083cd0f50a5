//! What a listener demands of its callers, and the middleware that applies it.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{Extension, Request, State};
use axum::http::header::{AUTHORIZATION, CONNECTION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowMethods, Any, CorsLayer};

use super::accounts::LocalAccounts;
use super::principal::{AuthError, Authentication, Principal};
use crate::config;
use crate::http::error::ApiError;
use crate::os::net::{Activity, Peer};

const OWN_HOSTS: [&str; 2] = ["localhost", "host.docker.internal"];

pub struct AccessPolicy {
    credential: Credential,
    hosts: Vec<String>,
    origins: Vec<HeaderValue>,
}

/// What a caller must have.
enum Credential {
    /// Hashed, so that a comparison does not even give away the length.
    Bearer([u8; 32]),
    Account,
    /// Having opened the socket is enough.
    StateSocket,
}

impl AccessPolicy {
    pub fn for_state_socket() -> Self {
        Self { credential: Credential::StateSocket, hosts: Vec::new(), origins: Vec::new() }
    }

    pub fn new(settings: &config::Http) -> Result<Self> {
        let host = |text: &String| {
            host_name(text)
                .with_context(|| format!("http.allowed_hosts: {text:?} is not a name like \"nas.lan\""))
        };
        let origin = |text: &String| {
            origin(text).with_context(|| {
                format!("http.allowed_origins: {text:?} is not an origin like \"http://localhost:5173\"")
            })
        };
        let bearer = settings.bearer.as_ref().map(|token| Sha256::digest(&token.0).into());
        Ok(Self {
            credential: bearer.map_or(Credential::Account, Credential::Bearer),
            hosts: settings.allowed_hosts.iter().map(host).collect::<Result<_>>()?,
            origins: settings.allowed_origins.iter().map(origin).collect::<Result<_>>()?,
        })
    }

    pub fn has_bearer(&self) -> bool {
        matches!(self.credential, Credential::Bearer(_))
    }

    pub fn cors(&self) -> CorsLayer {
        CorsLayer::new()
            .allow_origin(self.origins.clone())
            .allow_methods(AllowMethods::mirror_request())
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers(Any)
    }

    /// Stops DNS rebinding: a web page can point a name of its own at 127.0.0.1, but it cannot know the bearer.
    fn allows_host(&self, host: &str) -> bool {
        let is_ours = |name: String| {
            let is_loopback = name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            is_loopback || OWN_HOSTS.contains(&name.as_str()) || self.hosts.contains(&name)
        };
        self.has_bearer() || host_name(host).is_some_and(is_ours)
    }

    fn allows_origin(&self, origin: &HeaderValue, host: &str) -> bool {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        self.origins.contains(origin) || authority.is_some_and(|(_, name)| name.eq_ignore_ascii_case(host))
    }
}

/// Middleware that records who the caller is. It refuses nobody: extracting the [`Principal`] does that.
pub async fn authenticate(
    State((policy, accounts)): State<(Arc<AccessPolicy>, Arc<LocalAccounts>)>,
    Extension(peer): Extension<Peer>,
    Extension(activity): Extension<Arc<Activity>>,
    mut request: Request,
    next: Next,
) -> Response {
    let authentication: Authentication = match &policy.credential {
        Credential::Bearer(hash) if sends_bearer(request.headers(), hash) => Ok(Principal::Bearer),
        Credential::Bearer(_) => Err(AuthError::NoValidBearer),
        Credential::Account => accounts.authenticate(peer).await,
        Credential::StateSocket => Ok(Principal::StateSocket),
    };
    let is_anonymous = authentication.is_err();
    request.extensions_mut().insert(authentication);
    let mut response = next.run(request).await;
    if is_anonymous {
        // Otherwise an anonymous client could hold one of the limited connections by leaving its replies unread.
        activity.make_evictable();
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

/// Middleware that refuses requests from foreign web pages.
pub async fn check_host_and_origin(
    State(policy): State<Arc<AccessPolicy>>,
    request: Request,
    next: Next,
) -> Response {
    let host = request.headers().get(HOST).map(|host| String::from_utf8_lossy(host.as_bytes()));
    let refusal = match (host.as_deref(), request.headers().get(ORIGIN)) {
        (Some(host), _) if !policy.allows_host(host) => {
            format!("the host {host:?} is not served; add it to http.allowed_hosts, or set a bearer")
        }
        (host, Some(origin)) if !policy.allows_origin(origin, host.unwrap_or_default()) => {
            format!("pages from {origin:?} may not call the bridge; add it to http.allowed_origins")
        }
        _ => return next.run(request).await,
    };
    ApiError::forbidden(refusal).into_response()
}

/// Anthropic's clients send their key as `x-api-key`.
fn sends_bearer(headers: &HeaderMap, expected: &[u8; 32]) -> bool {
    let given =
        headers.get(AUTHORIZATION).and_then(|header| header.as_bytes().split_at_checked("Bearer ".len()));
    let bearer = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")).map(|(_, token)| token);
    bearer.into_iter().chain(headers.get("x-api-key").map(HeaderValue::as_bytes)).any(|token| {
        let hash: [u8; 32] = Sha256::digest(token.trim_ascii()).into();
        hash.ct_eq(expected).into()
    })
}

/// The host of a `Host` header or an allowed name, in lower case and without the port.
fn host_name(text: &str) -> Option<String> {
    let authority: Authority = text.parse().ok().filter(|_| !text.contains(['*', '@']))?;
    Some(authority.host().trim_end_matches('.').to_ascii_lowercase())
}

/// An allowed origin, in the form in which a browser sends it.
fn origin(text: &str) -> Option<HeaderValue> {
    let uri: Uri = text.parse().ok().filter(|uri: &Uri| uri.path() == "/" && !text.contains('*'))?;
    format!("{}://{}", uri.scheme()?, uri.authority()?).to_ascii_lowercase().parse().ok()
}

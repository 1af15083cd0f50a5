//! What a listener demands of its callers, and the middleware that applies it.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{Extension, Request, State};
use axum::http::header::{AUTHORIZATION, CONNECTION, HOST, ORIGIN};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowMethods, Any, CorsLayer};

use super::accounts::LocalAccounts;
use super::api_key::{self, API_KEY_HEADER, without_scheme};
use super::principal::{AuthError, Authentication, Principal};
use crate::config;
use crate::http::error::ApiError;
use crate::keys::Keys;
use crate::os::net::{Activity, Peer};

const OWN_HOSTS: [&str; 2] = ["localhost", "host.docker.internal"];

pub struct AccessPolicy {
    credential: Credential,
    /// Whether other machines can reach the listener.
    is_exposed: bool,
    hosts: Vec<String>,
    origins: Vec<HeaderValue>,
}

/// What the owner must have. An API key is accepted on every listener.
enum Credential {
    /// Hashed, so that a comparison does not even give away the length.
    Bearer([u8; 32]),
    Account,
    /// Having opened the socket is enough.
    StateSocket,
}

impl AccessPolicy {
    pub fn for_state_socket() -> Self {
        Self {
            credential: Credential::StateSocket,
            is_exposed: false,
            hosts: Vec::new(),
            origins: Vec::new(),
        }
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
            is_exposed: false,
            hosts: settings.allowed_hosts.iter().map(host).collect::<Result<_>>()?,
            origins: settings.allowed_origins.iter().map(origin).collect::<Result<_>>()?,
        })
    }

    pub fn with_exposure(self, is_exposed: bool) -> Self {
        Self { is_exposed, ..self }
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

    /// Stops DNS rebinding: a web page can point a name of its own at 127.0.0.1, and so call with its browser's account. It
    /// cannot know the bearer or a key, and it cannot give an IP address as its name.
    fn allows_host(&self, host: &str, caller: &Authentication) -> bool {
        let is_ours = |name: String| {
            let address = name.trim_matches(['[', ']']).parse::<IpAddr>();
            let is_own_address = address.is_ok_and(|ip| ip.is_loopback() || self.is_exposed);
            is_own_address || OWN_HOSTS.contains(&name.as_str()) || self.hosts.contains(&name)
        };
        let needs_secret = matches!(
            caller,
            Ok(Principal::Key(_)) | Err(AuthError::NoKey | AuthError::UnknownKey | AuthError::KeyEnded(_))
        );
        self.has_bearer() || needs_secret || host_name(host).is_some_and(is_ours)
    }

    async fn authenticate_owner(
        &self,
        headers: &HeaderMap,
        accounts: &Arc<LocalAccounts>,
        peer: Peer,
    ) -> Authentication {
        match &self.credential {
            Credential::Bearer(hash) if sends_bearer(headers, hash) => Ok(Principal::Bearer),
            Credential::Bearer(_) => Err(AuthError::NoValidBearer),
            // A caller on another machine has no account here.
            Credential::Account if self.is_exposed => {
                accounts.authenticate(peer).await.or(Err(AuthError::NoKey))
            }
            Credential::Account => accounts.authenticate(peer).await,
            Credential::StateSocket => Ok(Principal::StateSocket),
        }
    }

    fn allows_origin(&self, origin: &HeaderValue, host: &str) -> bool {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        self.origins.contains(origin) || authority.is_some_and(|(_, name)| name.eq_ignore_ascii_case(host))
    }
}

/// Middleware that records who the caller is. It refuses nobody: extracting the [`Principal`] does that.
pub async fn authenticate(
    State((policy, accounts, keys)): State<(Arc<AccessPolicy>, Arc<LocalAccounts>, Arc<Keys>)>,
    Extension(peer): Extension<Peer>,
    Extension(activity): Extension<Arc<Activity>>,
    mut request: Request,
    next: Next,
) -> Response {
    let authentication = match api_key::authenticate(request.headers(), &keys) {
        Some(by_key) => by_key,
        None => policy.authenticate_owner(request.headers(), &accounts, peer).await,
    };
    let is_anonymous = authentication.is_err();
    let key = authentication.as_ref().ok().and_then(Principal::key).cloned();
    request.extensions_mut().insert(authentication);
    let mut response = match key {
        Some(key) => api_key::serve_until_ended(key, request, next).await,
        None => next.run(request).await,
    };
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
    Extension(caller): Extension<Authentication>,
    request: Request,
    next: Next,
) -> Response {
    let host = request.headers().get(HOST).map(|host| String::from_utf8_lossy(host.as_bytes()));
    // A browser's preflight carries no key, and reaches no handler.
    let is_preflight = request.method() == Method::OPTIONS;
    let refusal = match (host.as_deref(), request.headers().get(ORIGIN)) {
        (Some(host), _) if !is_preflight && !policy.allows_host(host, &caller) => {
            format!(
                "the host {host:?} is not served; add it to http.allowed_hosts, send a key, or set a bearer"
            )
        }
        (host, Some(origin)) if !policy.allows_origin(origin, host.unwrap_or_default()) => {
            format!("pages from {origin:?} may not call the bridge; add it to http.allowed_origins")
        }
        _ => return next.run(request).await,
    };
    ApiError::forbidden(refusal).into_response()
}

fn sends_bearer(headers: &HeaderMap, expected: &[u8; 32]) -> bool {
    let bearer = headers.get(AUTHORIZATION).and_then(|header| without_scheme(header.as_bytes()));
    bearer.into_iter().chain(headers.get(API_KEY_HEADER).map(HeaderValue::as_bytes)).any(|token| {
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

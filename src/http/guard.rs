//! Who may call: the bearer or the account, and the checks that keep web pages away from a loopback port.

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::extract::{Extension, Request, State};
use axum::http::header::{AUTHORIZATION, CONNECTION, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;
use tower_http::cors::{AllowHeaders, AllowMethods, Any, CorsLayer};

use super::callers::Callers;
use super::error::ApiError;
use crate::config;
use crate::net::{Activity, Peer};

const OWN_HOSTS: [&str; 2] = ["localhost", "host.docker.internal"];

pub struct Guards {
    credential: Credential,
    hosts: Vec<String>,
    origins: Vec<HeaderValue>,
}

/// What a caller must have.
enum Credential {
    /// Hashed, so that a comparison does not even give away the length.
    Bearer([u8; 32]),
    Account,
    None,
}

/// Whether a request's caller may run turns. Every request carries one.
#[derive(Clone)]
pub enum Access {
    Granted,
    NeedsBearer,
    Refused(String),
}

impl Guards {
    /// For the socket in the state directory. Whoever can open it can open the database.
    pub fn none() -> Self {
        Self { credential: Credential::None, hosts: Vec::new(), origins: Vec::new() }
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

    pub(super) fn cors(&self) -> CorsLayer {
        CorsLayer::new()
            .allow_origin(self.origins.clone())
            .allow_methods(AllowMethods::mirror_request())
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers(Any)
    }

    /// A page can point a name of its own at 127.0.0.1, but it cannot know the bearer.
    fn admits_host(&self, host: &str) -> bool {
        let is_ours = |name: String| {
            let is_loopback = name.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
            is_loopback || OWN_HOSTS.contains(&name.as_str()) || self.hosts.contains(&name)
        };
        self.has_bearer() || host_name(host).is_some_and(is_ours)
    }

    fn admits_origin(&self, origin: &HeaderValue, host: &str) -> bool {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        self.origins.contains(origin) || authority.is_some_and(|(_, name)| name.eq_ignore_ascii_case(host))
    }
}

impl Access {
    pub fn refusal(&self) -> Option<Response> {
        match self {
            Self::Granted => None,
            Self::NeedsBearer => {
                let error =
                    ApiError::new(StatusCode::UNAUTHORIZED, "invalid_authentication_error", "Unauthorized");
                Some(([(WWW_AUTHENTICATE, "Bearer")], error).into_response())
            }
            Self::Refused(why) => {
                Some(ApiError::new(StatusCode::FORBIDDEN, "permission_error", why).into_response())
            }
        }
    }
}

/// Gives the request its [`Access`].
pub async fn identify(
    State((guards, callers)): State<(Arc<Guards>, Arc<Callers>)>,
    Extension(peer): Extension<Peer>,
    Extension(activity): Extension<Arc<Activity>>,
    mut request: Request,
    next: Next,
) -> Response {
    let access = match &guards.credential {
        Credential::Bearer(hash) if has_bearer(request.headers(), hash) => Access::Granted,
        Credential::Bearer(_) => Access::NeedsBearer,
        Credential::Account => callers.admit(peer).await.map_or_else(Access::Refused, |()| Access::Granted),
        Credential::None => Access::Granted,
    };
    let is_granted = matches!(access, Access::Granted);
    request.extensions_mut().insert(access);
    let mut response = next.run(request).await;
    if !is_granted {
        // Otherwise a stranger could keep its place by leaving replies unread.
        activity.make_expendable();
        response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

pub async fn check_host_and_origin(
    State(guards): State<Arc<Guards>>,
    request: Request,
    next: Next,
) -> Response {
    let host = request.headers().get(HOST).map(|host| String::from_utf8_lossy(host.as_bytes()));
    let refusal = match (host.as_deref(), request.headers().get(ORIGIN)) {
        (Some(host), _) if !guards.admits_host(host) => {
            format!("the host {host:?} is not served; add it to http.allowed_hosts, or set a bearer")
        }
        (host, Some(origin)) if !guards.admits_origin(origin, host.unwrap_or_default()) => {
            format!("pages from {origin:?} may not call the bridge; add it to http.allowed_origins")
        }
        _ => return next.run(request).await,
    };
    ApiError::new(StatusCode::FORBIDDEN, "permission_error", refusal).into_response()
}

pub async fn check_access(Extension(access): Extension<Access>, request: Request, next: Next) -> Response {
    match access.refusal() {
        Some(refusal) if !is_public(request.uri().path()) => refusal,
        _ => next.run(request).await,
    }
}

/// Anthropic's clients send their key as `x-api-key`.
fn has_bearer(headers: &HeaderMap, expected: &[u8; 32]) -> bool {
    let given =
        headers.get(AUTHORIZATION).and_then(|header| header.as_bytes().split_at_checked("Bearer ".len()));
    let bearer = given.filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Bearer ")).map(|(_, token)| token);
    bearer.into_iter().chain(headers.get("x-api-key").map(HeaderValue::as_bytes)).any(|token| {
        let hash: [u8; 32] = Sha256::digest(token.trim_ascii()).into();
        hash.ct_eq(expected).into()
    })
}

/// The status page's files hold no data, and it asks for the bearer itself. `/health` checks for itself.
fn is_public(path: &str) -> bool {
    path == "/health" || path == "/ui" || path.starts_with("/ui/")
}

/// Without the port.
fn host_name(text: &str) -> Option<String> {
    let authority: Authority = text.parse().ok().filter(|_| !text.contains(['*', '@']))?;
    Some(authority.host().trim_end_matches('.').to_ascii_lowercase())
}

/// As a browser would send it.
fn origin(text: &str) -> Option<HeaderValue> {
    let uri: Uri = text.parse().ok().filter(|uri: &Uri| uri.path() == "/" && !text.contains('*'))?;
    format!("{}://{}", uri.scheme()?, uri.authority()?).to_ascii_lowercase().parse().ok()
}

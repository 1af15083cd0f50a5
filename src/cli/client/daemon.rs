//! Finding the daemon, and calling it.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;

use super::replies::{Envelope, Reply};
use crate::cli::exit::Exit;
use crate::config::{OWN_SOCKET, Secret, Settings};

const CONNECT_TIME: Duration = Duration::from_secs(10);
const PING_PERIOD: Duration = Duration::from_secs(2);

pub struct Daemon {
    client: Client,
    base: Url,
    bearer: Option<Secret>,
    /// For messages.
    pub address: String,
    /// The client reaches the socket through this, since a socket's address holds only 107 bytes.
    _state_dir: Option<File>,
    /// Whether a socket was there, but closed to this user.
    was_shut_out: bool,
}

pub fn parse_url(text: &str) -> Result<Url> {
    let whole = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
    // As an SDK is given it.
    let url: Url = whole.trim().trim_end_matches('/').trim_end_matches("/v1").parse()?;
    anyhow::ensure!(matches!(url.scheme(), "http" | "https"), "it must begin with http:// or https://");
    Ok(url)
}

pub fn parse_name(text: &str) -> Result<String> {
    anyhow::ensure!(!matches!(text, "" | "." | ".."), "a URL cannot name that");
    Ok(text.into())
}

impl Daemon {
    /// By the socket in its state directory, or else where the settings have it listen.
    pub fn find(url: Option<Url>, settings: &Settings) -> Result<Self> {
        let mut failures = Vec::new();
        let mut by_socket = || {
            let mut dirs = settings.likely_state_dirs().filter(|_| url.is_none());
            dirs.find_map(|dir| Self::in_state_dir(dir).map_err(|error| failures.push(error.kind())).ok())
        };
        if let Some(daemon) = by_socket() {
            return daemon;
        }
        let host = match settings.http.host.trim_matches(['[', ']']) {
            "0.0.0.0" => "127.0.0.1".into(),
            "::" => "[::1]".into(),
            host if host.contains(':') => format!("[{host}]"),
            host => host.into(),
        };
        let address = format!("{host}:{}", settings.http.port);
        if url.is_none()
            && settings.http.bearer.is_none()
            && wake(&address).is_ok()
            && let Some(daemon) = by_socket()
        {
            return daemon;
        }
        let base = url.map_or_else(|| parse_url(&address), Ok)?;
        Ok(Self {
            client: builder(&base).build()?,
            address: base.origin().ascii_serialization(),
            base,
            bearer: settings.http.bearer.clone(),
            _state_dir: None,
            was_shut_out: failures.contains(&ErrorKind::PermissionDenied),
        })
    }

    /// The outer error says that no daemon answers there.
    fn in_state_dir(path: &Path) -> io::Result<Result<Self>> {
        let dir = File::open(path)?;
        let socket = format!("/proc/self/fd/{}/{OWN_SOCKET}", dir.as_raw_fd());
        UnixStream::connect(&socket)?;
        Ok(parse_url("localhost").and_then(|base| {
            Ok(Self {
                client: builder(&base).unix_socket(socket).build()?,
                base,
                bearer: None,
                address: path.join(OWN_SOCKET).display().to_string(),
                _state_dir: Some(dir),
                was_shut_out: false,
            })
        }))
    }

    pub fn request(&self, method: Method, path: &[&str], query: &[(&str, Option<String>)]) -> RequestBuilder {
        let mut url = self.base.clone();
        let _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
        url.query_pairs_mut()
            .extend_pairs(query.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
        let request = self.client.request(method, url);
        self.bearer.iter().fold(request, |request, bearer| request.bearer_auth(&bearer.0))
    }

    pub fn post_json(&self, path: &[&str], body: impl Into<reqwest::Body>) -> RequestBuilder {
        self.request(Method::POST, path, &[]).header(CONTENT_TYPE, "application/json").body(body)
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, Option<String>)],
    ) -> Result<Reply<T>> {
        self.fetch(self.request(Method::GET, path, query)).await
    }

    pub async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Reply<T>> {
        self.read(self.check(self.send(request).await?).await?).await
    }

    /// A reply of any status is `Ok`.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        self.unless_frozen(request.send()).await?.map_err(|error| self.lost(error))
    }

    /// A reply may rightly take hours, so it is another request that tells whether the daemon still works.
    pub async fn unless_frozen<T>(&self, reply: impl Future<Output = T>) -> Result<T> {
        let watch = async {
            loop {
                tokio::time::sleep(PING_PERIOD).await;
                let ping = self.request(Method::HEAD, &["ui"], &[]).timeout(CONNECT_TIME);
                if ping.send().await.is_err_and(|error| error.is_timeout()) {
                    break;
                }
            }
        };
        tokio::select! {
            reply = reply => Ok(reply),
            () = watch => Err(Exit::Unavailable.with(format!(
                "the daemon at {} takes connections but does not answer. Unless it is still starting, restart it",
                self.address
            ))),
        }
    }

    /// Turns an error's status into its message and exit code.
    pub async fn check(&self, response: Response) -> Result<Response> {
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = response.bytes().await.map_err(|error| self.lost(error))?;
        Err(match serde_json::from_slice::<Envelope>(&body) {
            Ok(Envelope { error }) if error.code == "invalid_authentication_error" => Exit::Refused.with(format!(
                "{} wants its bearer; set BRIDGE_BEARER or BRIDGE_BEARER_FILE, or as its account or root, name its --state-dir",
                self.address
            )),
            Ok(Envelope { error }) if error.code.is_string() => error.into_error(Some(status)),
            // Such as a proxy's page.
            _ if matches!(status.as_u16(), 502..=504) => Exit::Unavailable.with(format!("{} answered {status}", self.address)),
            _ if status == StatusCode::TOO_MANY_REQUESTS => Exit::RateLimited.with(status.to_string()),
            _ => Exit::Failed.with(format!("{} answered {status}: {:.300}", self.address, String::from_utf8_lossy(&body))),
        })
    }

    pub async fn read<T: DeserializeOwned>(&self, response: Response) -> Result<Reply<T>> {
        let body = response.bytes().await.map_err(|error| self.lost(error))?;
        Reply::parse(&body).with_context(|| format!("{} did not answer as a cli-bridge does", self.address))
    }

    pub fn lost(&self, error: reqwest::Error) -> anyhow::Error {
        let (address, is_connect) = (&self.address, error.is_connect());
        let cause = anyhow::Error::from(error).root_cause().to_string();
        Exit::Unavailable.with(match (is_connect, self.was_shut_out) {
            (false, _) => format!("lost the daemon at {address}: {cause}"),
            (true, false) => format!("no daemon answers at {address}: {cause}. Start it with `cli-bridge serve`, or name it with --url"),
            (true, true) => format!("no daemon answers at {address}: {cause}. Run this as the service's account or root, or name it with --url"),
        })
    }
}

/// Returns once a stopped service is up, since its port starts it. Then its own socket needs no bearer.
fn wake(address: &str) -> io::Result<()> {
    let mut port = TcpStream::connect(address)?;
    port.set_read_timeout(Some(CONNECT_TIME))?;
    port.write_all(b"HEAD /ui HTTP/1.0\r\n\r\n")?;
    port.read_exact(&mut [0])
}

fn builder(base: &Url) -> ClientBuilder {
    let builder = crate::tls::client_builder().no_proxy().connect_timeout(CONNECT_TIME);
    // Reading the system's certificates would take longer than all the rest.
    if base.scheme() == "https" { builder } else { builder.tls_certs_only([]) }
}

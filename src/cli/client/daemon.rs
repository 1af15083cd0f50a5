//! Sends requests to the daemon that the common options name, and turns its failures into messages and exit codes.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::address::{Address, CONNECT_TIMEOUT};
use super::find::{self, Connection, Location, Target};
use super::replies::{Envelope, List, Reply};
use crate::cli::exit::Exit;
use crate::config::{Secret, Settings, Sources};
use crate::harness::KINDS;
use crate::model::api_key::mentions_key;
use crate::os::blocking;

/// How long to wait for a daemon to come back. A migration can take minutes.
pub const RECONNECT_TIMEOUT: Duration = Duration::from_secs(600);
/// A daemon that has never answered may be in the middle of a restart, but is more likely not there.
pub const FIRST_CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
pub const RETRY_INTERVAL: Duration = Duration::from_millis(200);
const PAGE_SIZE: &str = "500";
const PING_PERIOD: Duration = Duration::from_secs(2);

// The options that all client subcommands take.
#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Print JSON, for a script
    #[arg(long)]
    pub json: bool,
    /// The daemon's address, such as http://nas:3344, or its socket's path [default: found from the settings and the units]
    #[arg(long, value_parser = Target::parse)]
    pub url: Option<Target>,
    #[command(flatten)]
    pub sources: Sources,
}

pub struct Daemon {
    client: Client,
    base: Url,
    bearer: Option<Secret>,
    /// As it is shown in messages.
    pub address: String,
    location: Location,
}

pub fn parse_path_segment(text: &str) -> Result<String> {
    anyhow::ensure!(!matches!(text, "" | "." | ".."), "a URL cannot name that");
    Ok(text.into())
}

/// Repeats a request, which must be safe to repeat, while the daemon is away or busy.
pub async fn retry_while_away<T, F: Future<Output = Result<T>>>(
    limit: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let began = Instant::now();
    loop {
        match attempt().await {
            Err(error) if Exit::of(&error) == Exit::Unavailable && began.elapsed() < limit => {
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            ended => return ended,
        }
    }
}

impl Daemon {
    pub fn find(common: &Common) -> Result<Self> {
        let settings = Settings::load_for_a_client(&common.sources.clone().into(), &KINDS)?;
        let location = match common.url.clone() {
            Some(target) => Location { connection: Connection::Unchecked(target), was_access_denied: false },
            None => find::find(&settings)?,
        };
        let by_url = |url: Url| (builder(&url), url.origin().ascii_serialization(), url);
        let by_socket = |path: &Path, shown: &Path| {
            let base = Url::parse("http://localhost")?;
            anyhow::Ok((builder(&base).unix_socket(path), shown.display().to_string(), base))
        };
        let (client, address, base) = match &location.connection {
            Connection::StateSocket { dir, socket } => by_socket(find::own_socket_in(dir).as_ref(), socket)?,
            Connection::Checked(Address::Socket(path)) | Connection::Unchecked(Target::Socket(path)) => {
                by_socket(path, path)?
            }
            Connection::Checked(port) => by_url(port.to_string().parse()?),
            Connection::Unchecked(Target::Url(url)) => by_url(url.clone()),
        };
        // The state directory's socket needs no bearer. A key is sent there too, so that its limits apply.
        let needs_bearer = !matches!(location.connection, Connection::StateSocket { .. });
        let bearer = settings.http.bearer.filter(|bearer| needs_bearer || mentions_key(&bearer.0));
        Ok(Self { client: client.build()?, base, bearer, address, location })
    }

    /// `None` if the daemon is reached by a socket.
    pub fn url(&self) -> Option<&Url> {
        let is_by_port = matches!(
            self.location.connection,
            Connection::Checked(Address::Port(_)) | Connection::Unchecked(Target::Url(_))
        );
        is_by_port.then_some(&self.base)
    }

    pub fn request(&self, method: Method, path: &[&str], query: &[(&str, Option<String>)]) -> RequestBuilder {
        let mut url = self.base.clone();
        let _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
        url.query_pairs_mut()
            .extend_pairs(query.iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
        self.client.request(method, url)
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

    /// `None` for a 404.
    pub async fn get_if_found<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, Option<String>)],
    ) -> Result<Option<Reply<T>>> {
        match self.send(self.request(Method::GET, path, query)).await? {
            response if response.status() == StatusCode::NOT_FOUND => Ok(None),
            response => self.read(self.check(response).await?).await.map(Some),
        }
    }

    /// Reads every page of a list, and keeps the items that are wanted.
    pub async fn list_all<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, Option<String>)],
        is_wanted: impl Fn(&T) -> bool,
    ) -> Result<Vec<Reply<T>>> {
        let (mut items, mut after) = (Vec::new(), None);
        loop {
            let query = [query, &[("after", after), ("limit", Some(PAGE_SIZE.into()))]].concat();
            let Reply { body: page, json } = self.get::<List<T>>(path, &query).await?;
            let pairs = page.data.into_iter().zip(json["data"].as_array().into_iter().flatten());
            let wanted = pairs.filter(|(item, _)| is_wanted(item));
            items.extend(wanted.map(|(body, json)| Reply { body, json: json.clone() }));
            after = page.last_id.filter(|_| page.has_more);
            if after.is_none() {
                return Ok(items);
            }
        }
    }

    pub async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<Reply<T>> {
        self.read(self.check(self.send(request).await?).await?).await
    }

    /// A reply of any status is `Ok`.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response> {
        self.check_listener().await?;
        self.send_with_bearer(request).await?.map_err(|error| self.connection_error(error))
    }

    /// Whether this machine has no daemon where one was looked for, as far as this user can tell.
    pub async fn is_absent(&self) -> bool {
        let Connection::Checked(address) = &self.location.connection else { return false };
        let address = address.clone();
        let checked = blocking(move || address.check_listener()).await;
        !self.location.was_access_denied && checked.is_err_and(|error| error.kind() != ErrorKind::AddrInUse)
    }

    pub async fn check_listener(&self) -> Result<()> {
        let Connection::Checked(address) = &self.location.connection else { return Ok(()) };
        let address = address.clone();
        blocking(move || address.check_listener()).await.map_err(|error: io::Error| match error.kind() {
            ErrorKind::AddrInUse => Exit::Unavailable.with(format!(
                "nothing was sent to {}, since {error}, who is neither root nor you. If that is the daemon, name it with --url",
                self.address
            )),
            _ => self.no_daemon_error(&error.to_string()),
        })
    }

    /// Call [`Self::check_listener`] just before. The outer error means that the daemon is frozen.
    pub async fn send_with_bearer(&self, request: RequestBuilder) -> Result<reqwest::Result<Response>> {
        let request = self.bearer.iter().fold(request, |request, bearer| request.bearer_auth(&bearer.0));
        // A reply may take hours, so it has no timeout. Pings on the side tell whether the daemon still works.
        let watch = async {
            loop {
                tokio::time::sleep(PING_PERIOD).await;
                let ping = self.request(Method::HEAD, &["ui"], &[]).timeout(CONNECT_TIMEOUT);
                if ping.send().await.is_err_and(|error| error.is_timeout()) {
                    break;
                }
            }
        };
        tokio::select! {
            reply = request.send() => Ok(reply),
            () = watch => Err(Exit::Unavailable.with(format!(
                "the daemon at {} takes connections but does not answer. Unless it is still starting, restart it; \
                 for a service, `systemctl status cli-bridge` says which",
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
        let body = response.bytes().await.map_err(|error| self.connection_error(error))?;
        Err(match serde_json::from_slice::<Envelope>(&body) {
            // Only a daemon with a bearer says no more than that.
            Ok(Envelope { error }) if error.message == "Unauthorized" => Exit::Refused.with(format!(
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
        let body = response.bytes().await.map_err(|error| self.connection_error(error))?;
        let parse = |json: Value| Ok(Reply { body: T::deserialize(&json)?, json });
        let reply = serde_json::from_slice(&body).and_then(parse);
        reply.with_context(|| format!("{} did not answer as a cli-bridge does", self.address))
    }

    pub fn connection_error(&self, error: reqwest::Error) -> anyhow::Error {
        let is_connect = error.is_connect();
        let cause = anyhow::Error::from(error).root_cause().to_string();
        match is_connect {
            true => self.no_daemon_error(&cause),
            false => Exit::Unavailable.with(format!("lost the daemon at {}: {cause}", self.address)),
        }
    }

    fn no_daemon_error(&self, cause: &str) -> anyhow::Error {
        let fix = match self.location.was_access_denied {
            true => "Run this as the service's account or root",
            false => "Start it with `cli-bridge serve`",
        };
        Exit::Unavailable
            .with(format!("no daemon answers at {}: {cause}. {fix}, or name it with --url", self.address))
    }
}

fn builder(base: &Url) -> ClientBuilder {
    let builder = crate::os::net::tls::client_builder().no_proxy().connect_timeout(CONNECT_TIMEOUT);
    // Reading the system's certificates would take longer than all the rest.
    if base.scheme() == "https" { builder } else { builder.tls_certs_only([]) }
}

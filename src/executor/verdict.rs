//! What probing one harness finds.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Uri;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::installed::Installed;
use super::launch::find_command;
use super::pool::Blueprint;
use super::site::{Site, Trouble};
use super::transcripts;
use crate::config;
use crate::harness::{Findings, Harness, Login, Probe};
use crate::turn::{Timestamp, now};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Installed; the first probe is still running.
    Checking,
    Ready,
    Missing,
    TooOld,
    LoggedOut,
    /// The CLI has a login, but the provider refused it in the last turn.
    LoginRefused,
    /// Installed, but the probe got no answer in time.
    Slow,
    Broken,
}

#[derive(Clone)]
pub struct Verdict {
    pub harness: Arc<Harness>,
    pub state: State,
    pub findings: Arc<Findings>,
    /// What is wrong, and the fix.
    pub detail: Option<String>,
    /// The end of a failed probe's standard error. It can quote the CLI's settings, so it is not for everyone.
    pub last_words: String,
    pub probed_at: Timestamp,
}

impl Verdict {
    /// Whether a turn may succeed, as far as anyone can tell without one.
    pub fn is_worth_trying(&self) -> bool {
        matches!(self.state, State::Checking | State::Ready | State::Slow | State::LoginRefused)
    }

    pub fn model_ids(&self) -> Vec<String> {
        self.harness.model_ids(&self.findings.models)
    }

    pub fn login_method(&self) -> Option<&str> {
        match &self.findings.login {
            Login::Present(method) => method.as_deref(),
            Login::Missing | Login::Unknown => None,
        }
    }

    /// In a line.
    pub fn condition(&self) -> String {
        if self.state != State::Ready {
            let said = Vec::from_iter(self.last_words.split_whitespace()).join(" ");
            let parts = [self.detail.clone(), Some(said).filter(|said| !said.is_empty())];
            return Vec::from_iter(parts.into_iter().flatten()).join(": ");
        }
        let login = self.login_method().map(|method| format!("login: {method}"));
        let note = self.harness.description.diagnostic_note.map(String::from);
        let pool = self
            .harness
            .settings
            .pool
            .as_ref()
            .map(|pool| format!("in {} containers of {}", pool.size, pool.image));
        let facts =
            [Some("ready".into()), pool, self.findings.version.clone(), login, self.detail.clone(), note];
        Vec::from_iter(facts.into_iter().flatten()).join(", ")
    }

    /// With the command, if it was found. Blocks briefly.
    pub(super) fn by_looking(harness: Arc<Harness>) -> (Self, Option<Vec<String>>) {
        let (state, detail, command) = match find_command(&harness) {
            Err(detail) => (State::Missing, Some(detail), None),
            Ok(_) if !harness.description.has_probes() && harness.settings.pool.is_none() => {
                (State::Ready, None, None)
            }
            Ok(command) => (State::Checking, None, Some(command)),
        };
        (
            Self {
                harness,
                state,
                findings: Arc::default(),
                detail,
                last_words: String::new(),
                probed_at: now(),
            },
            command,
        )
    }

    pub(super) async fn by_probing(self, site: Site, installed: &Installed) -> Self {
        let verdict = self.by_asking(&site, installed).await;
        // Some CLIs tell of their models only in a session.
        let name = site.dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        transcripts::delete_of_dirs(&site.harness, vec![name]).await;
        verdict
    }

    /// In a container with the login of the pool's first slot.
    pub(super) async fn by_visiting(self, site: Site, installed: &Installed, blueprint: &Blueprint) -> Self {
        if !self.harness.description.has_probes() {
            return Self { state: State::Ready, ..self };
        }
        let visitor = match blueprint.start_visitor(0).await {
            Ok(visitor) => visitor,
            Err(why) => return self.troubled(State::Missing, why),
        };
        let site = Site { container: Some((visitor.clone(), blueprint.image_id().into())), ..site };
        let verdict = self.by_asking(&site, installed).await;
        let _ = blueprint.remove(&visitor.name).await;
        verdict
    }

    pub(super) fn troubled(self, state: State, detail: String) -> Self {
        Self { state, detail: Some(detail), last_words: String::new(), ..self }
    }

    async fn by_asking(self, site: &Site, installed: &Installed) -> Self {
        let harness = &site.harness;
        let mut findings = Findings { dir: site.cwd().display().to_string(), ..Findings::default() };
        let asked = ask_all(site, installed, &mut findings).await;
        let is_logged_out = findings.login == Login::Missing;
        let known = Self { findings: Arc::new(findings), probed_at: now(), ..self };
        if let Some(url) = harness.proxy()
            && let Err(error) = reach(url, harness.settings.pool.as_ref(), site.time_limit).await
        {
            return known.troubled(State::Broken, format!("cannot reach its proxy: {error}"));
        }
        match asked {
            _ if is_logged_out => {
                known.troubled(State::LoggedOut, format!("not logged in, {}", harness.login_fix()))
            }
            Ok(detail) => Self { state: State::Ready, detail, ..known },
            Err(Trouble { state, detail, last_words }) => {
                Self { last_words, ..known.troubled(state, detail) }
            }
        }
    }
}

/// A CLI that starts as for a turn is ready, even if it fails another question. Returns how it failed that.
async fn ask_all(
    site: &Site,
    installed: &Installed,
    findings: &mut Findings,
) -> Result<Option<String>, Trouble> {
    let description = site.harness.description;
    if description.oldest.is_some() {
        findings.version = installed.ask_afresh(site).await?;
    }
    let (version, mut detail) = (findings.version_number(), None);
    if let Some(detail) = site.harness.too_old(version) {
        return Err(Trouble { state: State::TooOld, detail, last_words: String::new() });
    }
    let is_understood = |probe: &&Probe| !probe.since.is_some_and(|since| since.is_after(version));
    for probe in description.probes.iter().filter(is_understood) {
        let mut asked = site.ask(probe, findings).await;
        // Of two that start at once after an install or upgrade, one may fail to set up its database.
        if probe.as_for_a_turn.is_some()
            && asked.as_ref().is_err_and(|trouble| trouble.state == State::Broken)
        {
            asked = site.ask(probe, findings).await;
        }
        match asked {
            Ok(_) => {}
            Err(trouble) if probe.as_for_a_turn.is_some() => return Err(trouble),
            Err(trouble) => detail = Some(trouble.detail),
        }
    }
    Ok(detail)
}

async fn reach(url: &str, pool: Option<&config::Pool>, limit: Duration) -> io::Result<()> {
    let url = url.parse::<Uri>().ok().filter(|url| url.scheme().is_some());
    let (url, host) =
        url.as_ref().and_then(|url| Some((url, url.host()?))).ok_or(io::Error::other("that is no URL"))?;
    let port = url.port_u16().unwrap_or(if url.scheme_str() == Some("https") { 443 } else { 80 });
    let host = host.trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    match pool.map(|pool| (pool.network.as_deref() == Some("host"), pool.is_remote())) {
        None | Some((true, false)) => timeout(limit, TcpStream::connect((host, port))).await?.map(drop),
        Some((false, _)) if is_loopback => Err(io::Error::other(
            "in a container, that address is the container's own; give another, or set pool.network to \"host\"",
        )),
        // What such a container can reach cannot be told from here.
        Some(_) => Ok(()),
    }
}

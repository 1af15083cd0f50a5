//! What probing one harness finds.

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Uri;
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::launch::find_command;
use super::pool::{self, Blueprint};
use super::transcripts;
use crate::config;
use crate::harness::{Findings, Harness, Login, Probe};
use crate::process;
use crate::process::container::{self, OWN_DIR};
use crate::turn::{Timestamp, now};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// Installed; the first probe is still running.
    Checking,
    Ready,
    Missing,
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
            return self.detail.clone().unwrap_or_default();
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
            Ok(_) if harness.description.probes.is_empty() && harness.settings.pool.is_none() => {
                (State::Ready, None, None)
            }
            Ok(command) => (State::Checking, None, Some(command)),
        };
        (Self { harness, state, findings: Arc::default(), detail, probed_at: now() }, command)
    }

    pub(super) async fn by_probing(self, words: &[String], dir: &Path, limit: Duration) -> Self {
        let harness = Arc::clone(&self.harness);
        let start = |probe: &Probe| {
            let mut command = process::command(words);
            command
                .envs(probe.default_env.iter().copied())
                .envs(&harness.settings.env)
                .env("PWD", dir)
                .current_dir(dir);
            (command, String::new())
        };
        let verdict = self.by_asking(start, dir, limit).await;
        // Some CLIs tell of their models only in a session.
        let name = dir.file_name().unwrap_or_default().to_string_lossy().into_owned();
        transcripts::delete_of_dirs(&harness, vec![name]).await;
        verdict
    }

    /// In a container with the login of the pool's first slot.
    pub(super) async fn by_visiting(self, words: &[String], blueprint: &Blueprint, limit: Duration) -> Self {
        if self.harness.description.probes.is_empty() {
            return Self { state: State::Ready, ..self };
        }
        let visitor = match blueprint.start_visitor(0).await {
            Ok(visitor) => visitor,
            Err(why) => return self.troubled(State::Missing, why),
        };
        let (env, dir) = (pool::cli_env(&self.harness, blueprint.settings()), Path::new(OWN_DIR));
        let start = |probe: &Probe| {
            let env =
                probe.default_env.iter().copied().chain(env.iter().map(|(name, value)| (&**name, &**value)));
            (visitor.exec(words), container::entry(env, dir) + "\n")
        };
        let verdict = self.by_asking(start, dir, limit).await;
        let _ = blueprint.remove(&visitor.name).await;
        verdict
    }

    pub(super) fn troubled(self, state: State, detail: String) -> Self {
        Self { state, detail: Some(detail), ..self }
    }

    /// `start` gives a probe's command, and what that is sent before the probe's own input.
    async fn by_asking(
        self,
        start: impl Fn(&Probe) -> (Command, String),
        dir: &Path,
        limit: Duration,
    ) -> Self {
        let harness = Arc::clone(&self.harness);
        let mut findings = Findings { dir: dir.display().to_string(), ..Findings::default() };
        let (mut state, mut detail) = (State::Ready, None);
        for (number, probe) in harness.description.probes.iter().enumerate() {
            let (command, first_input) = start(probe);
            let asked = format!("`{} {}`", harness.program(), probe.args.first().unwrap_or(&""));
            let (trouble, why) = match process::ask(command, &first_input, probe, &mut findings, limit).await
            {
                Ok(true) => continue,
                Ok(false) => (State::Broken, format!("{asked} failed; run it to see why")),
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                    (State::Slow, format!("{asked} gave {error}"))
                }
                Err(error) => (State::Broken, format!("cannot run {asked}: {error}")),
            };
            // A CLI that has answered once is sound, though it may be too old for a later question.
            (state, detail) = (if number == 0 { trouble } else { State::Ready }, Some(why));
            break;
        }
        if findings.login == Login::Missing {
            (state, detail) = (State::LoggedOut, Some(format!("not logged in, {}", harness.login_fix())));
        }
        if let Some(url) = harness.proxy()
            && let Err(error) = reach(url, harness.settings.pool.as_ref(), limit).await
        {
            (state, detail) = (State::Broken, Some(format!("cannot reach its proxy: {error}")));
        }
        Self { state, detail, findings: Arc::new(findings), probed_at: now(), ..self }
    }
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

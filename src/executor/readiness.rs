//! Whether each harness can take a turn, from probes that run in the background.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::launch::find_command;
use crate::harness::{Catalog, Harness};
use crate::turn::{FailureKind, Outcome, Timestamp, now};
use crate::{config, process};

/// How long a caller waits for a stale verdict to be renewed before it makes do with the old one.
const BRIEF_WAIT: Duration = Duration::from_millis(400);
/// Someone who is fixing a harness wants to see it at once.
const BAD_VERDICT_LIFE: Duration = Duration::from_secs(1);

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
    pub version: Option<String>,
    pub login_method: Option<String>,
    /// What is wrong, and the fix.
    pub detail: Option<String>,
    pub probed_at: Timestamp,
}

pub struct Readiness {
    settings: config::Health,
    harnesses: Vec<watch::Sender<Knowledge>>,
}

struct Knowledge {
    verdict: Verdict,
    renew_at: Instant,
    probing: bool,
    login_refused: bool,
}

impl Readiness {
    /// Looks for each program, which blocks briefly, and starts no probe yet.
    pub fn new(catalog: &Catalog, settings: config::Health) -> Self {
        let first_look = |harness: &Arc<Harness>| {
            let verdict = Verdict::by_looking(harness, find_command(harness).err());
            watch::Sender::new(Knowledge {
                verdict,
                renew_at: Instant::now(),
                probing: false,
                login_refused: false,
            })
        };
        Self { settings, harnesses: catalog.all().iter().map(first_look).collect() }
    }

    /// What is known, without waiting on a slow probe.
    pub async fn verdicts(&self) -> Vec<Verdict> {
        join_all(self.harnesses.iter().map(async |known| {
            let is_first = known.borrow().verdict.state == State::Checking;
            self.renew(known, false);
            let _ = timeout(if is_first { Duration::ZERO } else { BRIEF_WAIT }, settled(known)).await;
            known.borrow().verdict()
        }))
        .await
    }

    /// Probes every harness again, and waits for the answers.
    pub async fn fresh_verdicts(&self) -> Vec<Verdict> {
        join_all(self.harnesses.iter().map(async |known| {
            self.renew(known, true);
            settled(known).await;
            known.borrow().verdict()
        }))
        .await
    }

    /// A probe sees only that a login exists; a turn shows whether it works.
    pub fn note(&self, harness: &str, outcome: &Outcome) {
        let refused = outcome.failure_kind() == Some(FailureKind::NotLoggedIn);
        let known = self.harnesses.iter().find(|known| known.borrow().verdict.harness.name() == harness);
        if let Some(known) = known.filter(|_| refused || matches!(outcome, Outcome::Done { .. })) {
            known.send_modify(|known| {
                known.login_refused = refused;
                if refused {
                    known.renew_at = Instant::now();
                }
            });
        }
    }

    fn renew(&self, known: &watch::Sender<Knowledge>, force: bool) {
        let starts_probe = known.send_if_modified(|known| {
            (force || known.renew_at <= Instant::now()) && !std::mem::replace(&mut known.probing, true)
        });
        if !starts_probe {
            return;
        }
        let (known, settings) = (known.clone(), self.settings);
        tokio::spawn(async move {
            let harness = Arc::clone(&known.borrow().verdict.harness);
            let verdict = probe(harness, settings.probe_timeout.get()).await;
            let life = match verdict.state {
                State::Missing | State::LoggedOut => settings.cache.get().min(BAD_VERDICT_LIFE),
                _ => settings.cache.get(),
            };
            known.send_modify(|known| {
                // When the probe sees the cause for itself, it will see the cure too.
                let login_refused = known.login_refused && verdict.state != State::LoggedOut;
                *known =
                    Knowledge { verdict, renew_at: Instant::now() + life, probing: false, login_refused };
            });
        });
    }
}

impl Knowledge {
    fn verdict(&self) -> Verdict {
        let verdict = self.verdict.clone();
        if !self.login_refused {
            return verdict;
        }
        let detail = format!("not logged in (the last turn was refused), {}", verdict.harness.login_fix());
        verdict.not_ready(State::LoginRefused, detail)
    }
}

impl Verdict {
    /// Whether a turn may succeed, as far as anyone can tell without one.
    pub fn is_worth_trying(&self) -> bool {
        matches!(self.state, State::Checking | State::Ready | State::Slow | State::LoginRefused)
    }

    fn by_looking(harness: &Arc<Harness>, missing: Option<String>) -> Self {
        let state = if harness.description.version_args.is_some() { State::Checking } else { State::Ready };
        let harness = Arc::clone(harness);
        let verdict =
            Self { harness, state, version: None, login_method: None, detail: None, probed_at: now() };
        match missing {
            Some(detail) => verdict.not_ready(State::Missing, detail),
            None => verdict,
        }
    }

    fn not_ready(self, state: State, detail: String) -> Self {
        Self { state, detail: Some(detail), ..self }
    }
}

async fn settled(known: &watch::Sender<Knowledge>) {
    let _ = known.subscribe().wait_for(|known| !known.probing).await;
}

async fn probe(harness: Arc<Harness>, limit: Duration) -> Verdict {
    let looked_for = Arc::clone(&harness);
    let words = tokio::task::spawn_blocking(move || find_command(&looked_for)).await;
    let words = words.unwrap_or_else(|error| Err(error.to_string()));
    let mut verdict = Verdict::by_looking(&harness, words.clone().err());
    let (Ok(words), Some(version_args)) = (words, harness.description.version_args) else { return verdict };
    let ask = |args: &[&str]| {
        let mut command = process::command(&words);
        command.args(args).envs(&harness.settings.env).current_dir("/");
        process::capture(command, limit)
    };
    let login = harness.description.login.as_ref();
    let ask_login = async { Some(ask(login?.status_args).await) };
    let (version, status) = tokio::join!(ask(version_args), ask_login);

    let program = harness.program();
    let (version, status) = match (version, status.transpose()) {
        (Ok(version), Ok(status)) if version.succeeded => (version, status),
        (Ok(_), Ok(_)) => {
            let detail = format!("`{program} {}` failed; run it to see why", version_args.join(" "));
            return verdict.not_ready(State::Broken, detail);
        }
        (Err(error), _) | (_, Err(error)) => {
            let state = if error.kind() == io::ErrorKind::TimedOut { State::Slow } else { State::Broken };
            return verdict.not_ready(state, format!("cannot ask `{program}` about itself: {error}"));
        }
    };
    verdict.state = State::Ready;
    verdict.version = version.stdout.lines().next().map(String::from);
    match login.zip(status).map(|(login, status)| (login.read_status)(&status.stdout)) {
        Some(Ok(None)) => {
            verdict.not_ready(State::LoggedOut, format!("not logged in, {}", harness.login_fix()))
        }
        Some(Ok(login_method)) => Verdict { login_method, ..verdict },
        Some(Err(_)) => Verdict { detail: Some("its login status cannot be read".into()), ..verdict },
        None => verdict,
    }
}

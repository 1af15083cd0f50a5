//! Whether each harness can take a turn, from probes that run in the background.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{Semaphore, watch};
use tokio::time::{Instant, timeout};

use super::pool::{Blueprint, Pool};
use super::{Pools, State, Verdict};
use crate::config;
use crate::harness::{Catalog, Harness};
use crate::turn::{FailureKind, Outcome};

/// How long a caller waits for a stale verdict to be renewed before it makes do with the old one.
const BRIEF_WAIT: Duration = Duration::from_millis(400);
/// Someone who is fixing a harness wants to see it soon: after this long, or ten times what its probe took.
const BAD_VERDICT_LIFE: Duration = Duration::from_secs(1);

/// A CLI takes seconds of a core, and hundreds of megabytes, to start.
static PROBING: Semaphore = Semaphore::const_new(2);

pub struct Readiness {
    settings: config::Health,
    /// An empty directory for the probes to run in.
    dir: PathBuf,
    harnesses: Vec<watch::Sender<Knowledge>>,
}

struct Knowledge {
    verdict: Verdict,
    pool: Option<Arc<Pool>>,
    renew_at: Instant,
    probing: bool,
    login_refused: bool,
}

impl Readiness {
    /// Looks for each program, which blocks briefly, and starts no probe yet.
    pub fn new(catalog: &Catalog, pools: &Pools, settings: config::Health, dir: PathBuf) -> Self {
        let first_look = |harness: Arc<Harness>| {
            watch::Sender::new(Knowledge {
                pool: pools.get(harness.name()).cloned(),
                verdict: Verdict::by_looking(harness).0,
                renew_at: Instant::now(),
                probing: false,
                login_refused: false,
            })
        };
        Self { settings, dir, harnesses: catalog.all().iter().cloned().map(first_look).collect() }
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

    /// Starts no probe.
    pub fn last_verdicts(&self) -> Vec<Verdict> {
        self.harnesses.iter().map(|known| known.borrow().verdict()).collect()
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
        let Some(known) =
            self.harnesses.iter().find(|known| known.borrow().verdict.harness.name() == harness)
        else {
            return;
        };
        known.send_modify(|known| {
            let is_news = match (outcome, outcome.failure_kind()) {
                (Outcome::Done { .. }, _) => {
                    known.login_refused = false;
                    known.verdict.state != State::Ready
                }
                // A probe that found no login has said more than the turn does.
                (_, Some(FailureKind::NotLoggedIn)) => {
                    known.verdict.state != State::LoggedOut
                        && !std::mem::replace(&mut known.login_refused, true)
                }
                (_, kind) => kind == Some(FailureKind::CliMissing),
            };
            if is_news {
                known.renew_at = Instant::now();
            }
        });
    }

    fn renew(&self, known: &watch::Sender<Knowledge>, force: bool) {
        let starts_probe = known.send_if_modified(|known| {
            // A pool finds its own trouble, and a verdict from before that would hide its cure.
            let is_overtaken = known.verdict.state == State::Ready && known.pool_trouble().is_some();
            (force || is_overtaken || known.renew_at <= Instant::now())
                && !std::mem::replace(&mut known.probing, true)
        });
        if starts_probe {
            tokio::spawn(probe(known.clone(), self.settings, self.dir.clone()));
        }
    }
}

impl Knowledge {
    fn pool_trouble(&self) -> Option<String> {
        self.pool.as_ref()?.trouble()
    }

    fn verdict(&self) -> Verdict {
        let verdict = self.verdict.clone();
        if let Some(trouble) = self.pool_trouble() {
            return verdict.troubled(State::Missing, trouble);
        }
        if !self.login_refused {
            return verdict;
        }
        let detail = format!("not logged in (the last turn was refused), {}", verdict.harness.login_fix());
        verdict.troubled(State::LoginRefused, detail)
    }
}

async fn settled(known: &watch::Sender<Knowledge>) {
    let _ = known.subscribe().wait_for(|known| !known.probing).await;
}

async fn probe(known: watch::Sender<Knowledge>, settings: config::Health, dir: PathBuf) {
    let harness = Arc::clone(&known.borrow().verdict.harness);
    let Ok((mut verdict, command)) = tokio::task::spawn_blocking(|| Verdict::by_looking(harness)).await
    else {
        return known.send_modify(|known| known.probing = false);
    };
    let mut took = Duration::ZERO;
    if let Some(command) = command {
        let (pool, harness, limit) =
            (known.borrow().pool.clone(), Arc::clone(&verdict.harness), settings.probe_timeout.get());
        let blueprint = match (pool, &harness.settings.pool) {
            (Some(pool), _) => Some(pool.reconcile().await),
            (None, Some(settings)) => Some(Blueprint::of(&harness, settings).await),
            (None, None) => None,
        };
        let (_permit, began) = (PROBING.acquire().await, Instant::now());
        verdict = match blueprint {
            None => verdict.by_probing(&command, &dir, limit).await,
            Some(Ok(blueprint)) => verdict.by_visiting(&command, &blueprint, limit).await,
            Some(Err(why)) => verdict.troubled(State::Missing, why),
        };
        took = began.elapsed();
    }
    let life = match verdict.state {
        State::Ready => settings.cache.get(),
        _ => settings.cache.get().min(BAD_VERDICT_LIFE.max(took * 10)),
    };
    known.send_modify(|known| {
        // When the probe sees the cause for itself, it will see the cure too.
        known.login_refused &= verdict.state != State::LoggedOut;
        (known.verdict, known.renew_at, known.probing) = (verdict, Instant::now() + life, false);
    });
}

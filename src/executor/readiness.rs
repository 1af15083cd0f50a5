//! Whether each harness can take a turn, from probes that run in the background.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::installed::Installed;
use super::launch::check_project;
use super::pool::{Blueprint, Pool};
use super::site::Site;
use super::{Pools, State, Verdict};
use crate::cached::Cached;
use crate::config;
use crate::harness::{Catalog, Harness, Launch};
use crate::process::container::Container;
use crate::turn::{Failure, FailureKind, Outcome};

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
    harnesses: Vec<Arc<Knowledge>>,
}

struct Knowledge {
    harness: Arc<Harness>,
    pool: Option<Arc<Pool>>,
    probed: Cached<Verdict>,
    installed: Installed,
    login_refused: AtomicBool,
    is_in_doubt: AtomicBool,
}

impl Readiness {
    /// Looks for each program, which blocks briefly, and starts no probe yet.
    pub fn new(catalog: &Catalog, pools: &Pools, settings: config::Health, dir: PathBuf) -> Self {
        let first_look = |harness: Arc<Harness>| {
            Arc::new(Knowledge {
                pool: pools.get(harness.name()).cloned(),
                probed: Cached::new(Verdict::by_looking(Arc::clone(&harness)).0),
                installed: Installed::new(),
                login_refused: AtomicBool::new(false),
                is_in_doubt: AtomicBool::new(false),
                harness,
            })
        };
        Self { settings, dir, harnesses: catalog.all().iter().cloned().map(first_look).collect() }
    }

    /// What is known, without waiting on a slow probe.
    pub async fn verdicts(&self) -> Vec<Verdict> {
        join_all(self.harnesses.iter().map(|known| {
            let is_first = known.probed.get().state == State::Checking;
            self.renewed(known, false, if is_first { Duration::ZERO } else { BRIEF_WAIT })
        }))
        .await
    }

    /// Starts no probe.
    pub fn last_verdicts(&self) -> Vec<Verdict> {
        self.harnesses.iter().map(|known| known.amend(known.probed.get())).collect()
    }

    /// Probes those that were last found unusable, or that a turn has cast doubt on.
    pub async fn retry_failed(&self) {
        let is_failed = |known: &&Arc<Knowledge>| {
            known.amend(known.probed.get()).state != State::Ready || known.is_in_doubt.swap(false, Relaxed)
        };
        let failed = self.harnesses.iter().filter(is_failed);
        join_all(failed.map(|known| self.renewed(known, false, Duration::MAX))).await;
    }

    /// Probes every harness again, and waits for the answers.
    pub async fn fresh_verdicts(&self) -> Vec<Verdict> {
        join_all(self.harnesses.iter().map(|known| self.renewed(known, true, Duration::MAX))).await
    }

    /// Tells `launch` the version of its CLI, or refuses it for that. `container` comes with the id of its image.
    pub async fn fit(
        &self,
        harness: &str,
        launch: &mut Launch,
        container: Option<(Container, String)>,
    ) -> Result<(), Failure> {
        let Some(known) = self.find(harness).filter(|known| known.harness.description.oldest.is_some())
        else {
            return Ok(());
        };
        let site = Site { container, ..known.site(launch.command.clone(), self.settings, self.dir.clone()) };
        let version = match known.installed.version(&site).await {
            // Some versions would ignore the limit.
            Err(trouble) if launch.tools.is_limited() => {
                let why = format!(
                    "{harness}: its tools cannot be limited while its version is unknown: {}",
                    trouble.detail
                );
                return Err(Failure::new(FailureKind::CliMissing, why));
            }
            version => version.unwrap_or_default(),
        };
        let verdict = known.probed.get();
        if verdict.state != State::Checking && verdict.findings.version_number() != version {
            known.probed.expire();
        }
        let was_checked = !launch.project_code().is_empty();
        known.harness.fit(launch, version)?;
        // An older version may run more of a project. In a container, the worker looks.
        if !was_checked && !launch.project_code().is_empty() && site.container.is_none() {
            let launch = launch.clone();
            let checked = tokio::task::spawn_blocking(move || check_project(&launch)).await;
            checked.map_err(|error| Failure::new(FailureKind::Internal, error.to_string()))??;
        }
        Ok(())
    }

    /// A probe sees only that a login exists; a turn shows whether it works.
    pub fn note(&self, harness: &str, outcome: &Outcome) {
        let Some(known) = self.find(harness) else { return };
        let state = known.probed.get().state;
        let is_news = match (outcome, outcome.failure_kind()) {
            (Outcome::Done { .. }, _) => {
                known.login_refused.store(false, Relaxed);
                state != State::Ready
            }
            // A probe that found no login has said more than the turn does.
            (_, Some(FailureKind::NotLoggedIn)) => {
                state != State::LoggedOut && !known.login_refused.swap(true, Relaxed)
            }
            // It may have been given the arguments of another version.
            (_, Some(FailureKind::Crashed)) => {
                known.installed.forget();
                false
            }
            (_, kind) => kind == Some(FailureKind::CliMissing),
        };
        if is_news {
            known.is_in_doubt.store(true, Relaxed);
            known.probed.expire();
        }
    }

    fn find(&self, harness: &str) -> Option<&Arc<Knowledge>> {
        self.harnesses.iter().find(|known| known.harness.name() == harness)
    }

    async fn renewed(&self, known: &Arc<Knowledge>, force: bool, patience: Duration) -> Verdict {
        // A pool finds its own trouble, and a verdict from before that would hide its cure.
        let is_overtaken = known.probed.get().state == State::Ready && known.pool_trouble().is_some();
        known.probed.renew(force || is_overtaken, Arc::clone(known).probe(self.settings, self.dir.clone()));
        known.amend(known.probed.get_within(patience).await)
    }
}

impl Knowledge {
    fn site(&self, command: Vec<String>, settings: config::Health, dir: PathBuf) -> Site {
        let (harness, time_limit) = (Arc::clone(&self.harness), settings.probe_timeout.get());
        Site { harness, command, container: None, dir, time_limit }
    }

    fn pool_trouble(&self) -> Option<String> {
        self.pool.as_ref()?.trouble()
    }

    /// Adds what has been seen outside the probes.
    fn amend(&self, verdict: Verdict) -> Verdict {
        if let Some(trouble) = self.pool_trouble() {
            return verdict.troubled(State::Missing, trouble);
        }
        if !self.login_refused.load(Relaxed) {
            return verdict;
        }
        let detail = format!("not logged in (the last turn was refused), {}", self.harness.login_fix());
        verdict.troubled(State::LoginRefused, detail)
    }

    async fn probe(self: Arc<Self>, settings: config::Health, dir: PathBuf) -> (Verdict, Duration) {
        let harness = Arc::clone(&self.harness);
        let Ok((mut verdict, command)) = tokio::task::spawn_blocking(|| Verdict::by_looking(harness)).await
        else {
            return (self.probed.get(), Duration::ZERO);
        };
        let mut took = Duration::ZERO;
        if let Some(command) = command {
            let blueprint = match (&self.pool, &self.harness.settings.pool) {
                (Some(pool), _) => Some(pool.reconcile().await),
                (None, Some(settings)) => Some(Blueprint::of(&self.harness, settings).await),
                (None, None) => None,
            };
            let (_permit, began) = (PROBING.acquire().await, Instant::now());
            let site = self.site(command, settings, dir);
            verdict = match blueprint {
                None => verdict.by_probing(site, &self.installed).await,
                Some(Ok(blueprint)) => verdict.by_visiting(site, &self.installed, &blueprint).await,
                Some(Err(why)) => verdict.troubled(State::Missing, why),
            };
            took = began.elapsed();
        }
        // When the probe sees the cause for itself, it will see the cure too.
        self.login_refused.fetch_and(verdict.state != State::LoggedOut, Relaxed);
        // A question that fails once may have lost a race. One that fails again is beyond this CLI.
        let life = match verdict.state {
            State::Ready if verdict.detail.is_none() || verdict.detail == self.probed.get().detail => {
                settings.cache.get()
            }
            _ => settings.cache.get().min(BAD_VERDICT_LIFE.max(took * 10)),
        };
        (verdict, life)
    }
}

//! Caches each harness's readiness, refreshes it in the background, and corrects it by what turns show.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

use super::check;
use super::state::{NotReady, Readiness, State};
use super::target::ProbeTarget;
use super::version_cache::VersionCache;
use crate::cached::Cached;
use crate::config;
use crate::harness::{Catalog, Harness, Launch, Version};
use crate::model::{Failure, FailureKind, Outcome};
use crate::os::container::Container;
use crate::pool::{ContainerSpec, Pool, Pools};

/// How long a caller waits for a refresh before it takes the stale readiness.
const REFRESH_WAIT: Duration = Duration::from_millis(400);
/// Someone who is fixing a harness wants to see the result soon. So a bad result is cached only for this long, or
/// for ten times what its probes took.
const MIN_ERROR_TTL: Duration = Duration::from_secs(1);

/// Limits how many harnesses are probed at once: a CLI takes seconds of a core, and hundreds of megabytes, to start.
static PROBE_PERMITS: Semaphore = Semaphore::const_new(2);

pub struct ReadinessMonitor(Vec<Arc<HarnessMonitor>>);

struct HarnessMonitor {
    harness: Arc<Harness>,
    pool: Option<Arc<Pool>>,
    settings: config::Health,
    probe_dir: PathBuf,
    probed: Cached<Readiness>,
    versions: VersionCache,
    /// The provider refused the login in the last turn.
    login_refused: AtomicBool,
}

impl ReadinessMonitor {
    /// Looks for each program, which blocks briefly, and starts no probe yet. `probe_dir` is an empty directory.
    pub fn new(catalog: &Catalog, pools: &Pools, settings: config::Health, probe_dir: PathBuf) -> Self {
        let monitor = |harness: &Arc<Harness>| HarnessMonitor {
            harness: Arc::clone(harness),
            pool: pools.get(harness.name()).cloned(),
            settings,
            probe_dir: probe_dir.clone(),
            probed: Cached::new(check::find_program(harness).0),
            versions: VersionCache::new(),
            login_refused: AtomicBool::new(false),
        };
        Self(catalog.all().iter().map(monitor).map(Arc::new).collect())
    }

    /// Refreshes what is stale, but waits neither for a slow probe nor for a harness's first.
    pub async fn current(&self) -> Vec<Readiness> {
        let wait = |it: &HarnessMonitor| {
            if it.probed.get().state == State::Checking { Duration::ZERO } else { REFRESH_WAIT }
        };
        join_all(self.0.iter().map(|monitor| monitor.refresh(false, wait(monitor)))).await
    }

    /// Starts no probe.
    pub fn cached(&self) -> Vec<Readiness> {
        self.0.iter().map(|monitor| monitor.correct(monitor.probed.get())).collect()
    }

    /// Probes the harnesses that were last found unusable, or whose last probe a turn has contradicted.
    pub async fn retry_failed(&self) {
        let is_due = |it: &&Arc<HarnessMonitor>| {
            it.correct(it.probed.get()).state != State::Ready || it.probed.is_expired()
        };
        join_all(self.0.iter().filter(is_due).map(|monitor| monitor.refresh(false, Duration::MAX))).await;
    }

    /// Probes every harness again, and waits for the results.
    pub async fn probe_all(&self) -> Vec<Readiness> {
        join_all(self.0.iter().map(|monitor| monitor.refresh(true, Duration::MAX))).await
    }

    /// The version of the CLI that `launch` starts, if the bridge needs it and the CLI says. `container` comes with the
    /// id of its image.
    pub async fn version_for(
        &self,
        harness: &str,
        launch: &Launch,
        container: Option<(Container, String)>,
    ) -> Result<Option<Version>, Failure> {
        let Some(monitor) = self.find(harness).filter(|it| it.harness.description.oldest.is_some()) else {
            return Ok(None);
        };
        let target = ProbeTarget { container, ..monitor.target(launch.command.clone()) };
        let version = match monitor.versions.get(&target).await {
            // Some versions would ignore the limit.
            Err(NotReady { detail, .. }) if launch.tools.is_limited() => {
                let why =
                    format!("{harness}: its tools cannot be limited while its version is unknown: {detail}");
                return Err(Failure::new(FailureKind::CliMissing, why));
            }
            version => version.unwrap_or_default(),
        };
        let probed = monitor.probed.get();
        if probed.state != State::Checking && probed.findings.version_number() != version {
            monitor.probed.expire();
        }
        Ok(version)
    }

    /// Learns from a turn. A probe sees only that a login exists; a turn shows whether it works.
    pub fn record_outcome(&self, harness: &str, outcome: &Outcome) {
        let Some(monitor) = self.find(harness) else { return };
        let state = monitor.probed.get().state;
        let contradicts_probe = match (outcome, outcome.failure_kind()) {
            (Outcome::Done { .. }, _) => {
                monitor.login_refused.store(false, Relaxed);
                // The first probe has no result yet that a turn could contradict.
                !matches!(state, State::Ready | State::Checking)
            }
            // If the probe found no login at all, the turn adds nothing to that.
            (_, Some(FailureKind::NotLoggedIn)) => {
                state != State::LoggedOut && !monitor.login_refused.swap(true, Relaxed)
            }
            // The CLI may have been given the arguments of another version.
            (_, Some(FailureKind::Crashed)) => {
                monitor.versions.clear();
                false
            }
            (_, kind) => kind == Some(FailureKind::CliMissing),
        };
        if contradicts_probe {
            monitor.probed.expire();
        }
    }

    fn find(&self, harness: &str) -> Option<&Arc<HarnessMonitor>> {
        self.0.iter().find(|monitor| monitor.harness.name() == harness)
    }
}

impl HarnessMonitor {
    fn target(&self, command: Vec<String>) -> ProbeTarget {
        let (harness, timeout) = (Arc::clone(&self.harness), self.settings.probe_timeout.get());
        ProbeTarget { harness, command, container: None, dir: self.probe_dir.clone(), timeout }
    }

    fn pool_error(&self) -> Option<String> {
        self.pool.as_ref()?.last_error()
    }

    /// Adds what the pool and the turns have shown to what was `probed`.
    fn correct(&self, probed: Readiness) -> Readiness {
        if let Some(error) = self.pool_error() {
            return probed.with(NotReady::new(State::Missing, error));
        }
        if !self.login_refused.load(Relaxed) {
            return probed;
        }
        let detail = format!("not logged in (the last turn was refused), {}", self.harness.login_fix());
        probed.with(NotReady::new(State::LoginRefused, detail))
    }

    async fn refresh(self: &Arc<Self>, force: bool, wait: Duration) -> Readiness {
        // A probe makes the pool try again, and so clears its error. A cached `Ready` would put that off.
        let is_outdated = self.probed.get().state == State::Ready && self.pool_error().is_some();
        self.probed.refresh(force || is_outdated, Arc::clone(self).probe());
        self.correct(self.probed.get_within(wait).await)
    }

    /// Returns the readiness, and how long to cache it.
    async fn probe(self: Arc<Self>) -> (Readiness, Duration) {
        let harness = Arc::clone(&self.harness);
        let Ok((mut readiness, command)) = spawn_blocking(move || check::find_program(&harness)).await else {
            return (self.probed.get(), Duration::ZERO);
        };
        let mut took = Duration::ZERO;
        if let Some(command) = command {
            let spec = match (&self.pool, &self.harness.settings.pool) {
                (Some(pool), _) => Some(pool.reconcile().await),
                (None, Some(settings)) => Some(ContainerSpec::without_daemon(&self.harness, settings).await),
                (None, None) => None,
            };
            let (_permit, began) = (PROBE_PERMITS.acquire().await, Instant::now());
            readiness = match spec {
                None => check::on_host(self.target(command), &self.versions).await,
                Some(Ok(spec)) => check::in_container(self.target(command), &self.versions, &spec).await,
                Some(Err(error)) => Readiness::missing(&self.harness, error),
            };
            took = began.elapsed();
        }
        // A probe that sees the login missing will also see it restored, so the turn's finding can go.
        self.login_refused.fetch_and(readiness.state != State::LoggedOut, Relaxed);
        // An optional probe that fails once may have lost a race. If it fails again, this CLI does not support it.
        let is_settled = readiness.detail.is_none() || readiness.detail == self.probed.get().detail;
        let ttl = if readiness.state == State::Ready && is_settled {
            Duration::MAX
        } else {
            MIN_ERROR_TTL.max(took * 10)
        };
        (readiness, ttl.min(self.settings.cache.get()))
    }
}

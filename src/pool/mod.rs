//! Pools: a harness can run its CLI in containers. Each *slot* of a pool has one container, and runs one turn at a time.
//! A pool starts, replaces and removes its containers to match its settings. Only the engine records which exist.

mod container_spec;
mod layout;
mod login_guard;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use smart_default::SmartDefault;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{sleep, timeout};

pub use container_spec::ContainerSpec;
pub use layout::{SCRATCH_DIR, cli_env, resolve_cwd};

use crate::config;
use crate::harness::{Catalog, Harness};
use crate::model::{Failure, FailureKind, is_key};
use crate::os::container::Container;
use crate::worker::{IdleWorkers, eviction, find_command};

const RECONCILE_INTERVAL: Duration = Duration::from_secs(60);
/// How long a turn waits for its container. If the engine is slower, the next reconciliation still makes it.
const PREPARE_TIMEOUT: Duration = Duration::from_secs(45);
const RETRY_DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

/// By the name of the harness.
pub type Pools = BTreeMap<String, Arc<Pool>>;

pub struct Pool {
    harness: Arc<Harness>,
    pub settings: config::Pool,
    idle: Arc<IdleWorkers>,
    slots: Mutex<BTreeMap<usize, Arc<Slot>>>,
    /// Tells this pool's containers and scratch volume from those of any other pool or bridge.
    owner: String,
    /// The last spec that was checked against the engine.
    spec: tokio::sync::Mutex<Option<Arc<ContainerSpec>>>,
    /// Why the last call to the engine failed, with the fix.
    last_error: Mutex<Option<String>>,
    /// A slot was skipped because it had a turn, so the end of a turn starts another reconciliation.
    has_skipped_slot: AtomicBool,
    reconcile_now: Notify,
    /// A cached listing of the scratch volume. A change replaces the cell, which discards a listing under way too.
    scratch_dirs: Mutex<Arc<OnceCell<Vec<String>>>>,
}

#[derive(SmartDefault)]
struct Slot {
    number: usize,
    #[default(Mutex::new(Instant::now()))]
    last_used: Mutex<Instant>,
    has_turn: AtomicBool,
    /// Held while the slot's container is checked or replaced.
    container_lock: tokio::sync::Mutex<()>,
}

/// A turn's use of one slot. While it exists, the slot's container is not replaced in the background.
pub struct SlotLease {
    pool: Arc<Pool>,
    slot: Arc<Slot>,
    /// The result of the last [`prepare_container`](Self::prepare_container).
    container: Option<Result<(Container, String), Failure>>,
}

/// Makes a pool for each harness whose settings ask for one. `bridge_id` marks the containers as this bridge's.
pub fn from_catalog(catalog: &Catalog, bridge_id: &str, idle: &Arc<IdleWorkers>) -> Pools {
    let pool = |harness: &Arc<Harness>| {
        let pool = Pool {
            harness: Arc::clone(harness),
            settings: harness.settings.pool.clone()?,
            idle: Arc::clone(idle),
            slots: Mutex::default(),
            owner: format!("{bridge_id}.{}", harness.name()),
            spec: tokio::sync::Mutex::default(),
            last_error: Mutex::default(),
            has_skipped_slot: AtomicBool::new(false),
            reconcile_now: Notify::new(),
            scratch_dirs: Mutex::default(),
        };
        Some((harness.name().to_owned(), Arc::new(pool)))
    };
    catalog.all().iter().filter_map(pool).collect()
}

impl Pool {
    /// The slots that a turn may use, best first. A session that has a slot must use that one.
    pub fn rank_slots(&self, session_slot: Option<usize>) -> Vec<usize> {
        if let Some(number) = session_slot.filter(|number| *number < self.settings.size) {
            return vec![number];
        }
        let mut numbers = Vec::from_iter(0..self.settings.size);
        numbers.sort_by_cached_key(|number| *self.slot(*number).last_used.lock());
        // Taking a slot ends the idle worker in it, with what that worker has left running. So empty slots come first.
        let (mut empty, mut occupied) = (Vec::new(), Vec::new());
        for number in numbers {
            match self.idle.eviction_cost(&self.settings.container_name(number)) {
                Some(cost) => occupied.push((number, cost)),
                None => empty.push(number),
            }
        }
        empty.extend(eviction::order(occupied, self.settings.size));
        empty
    }

    /// The scheduler calls this for the one turn that it has given the slot to. After the pool has shrunk, a recovered
    /// turn may lease a slot past the pool's size.
    pub fn lease(self: &Arc<Self>, number: usize) -> SlotLease {
        let slot = self.slot(number);
        slot.has_turn.store(true, SeqCst);
        SlotLease { pool: Arc::clone(self), slot, container: None }
    }

    fn slot(&self, number: usize) -> Arc<Slot> {
        let new = || Arc::new(Slot { number, ..Slot::default() });
        Arc::clone(self.slots.lock().entry(number).or_insert_with(new))
    }

    /// Call it once the runs that are under way have leased their slots.
    pub async fn keep_reconciling(self: Arc<Self>) {
        // A harness that cannot run, such as claudish with no proxy, gets no containers.
        if find_command(&self.harness).is_err() {
            return;
        }
        loop {
            let _ = self.reconcile().await;
            let _ = timeout(RECONCILE_INTERVAL, self.reconcile_now.notified()).await;
        }
    }

    /// Starts, replaces and removes containers, in every slot that has no turn.
    pub async fn reconcile(&self) -> Result<Arc<ContainerSpec>> {
        let reconcile = async {
            let spec = self.spec(true).await?;
            let (owned, up_to_date) = (spec.owned(&self.owner).await?, spec.up_to_date(&self.owner).await?);
            let is_wanted = |name: &String| {
                slot_of(name).is_some_and(|slot| slot < self.settings.size) && up_to_date.contains(name)
            };
            let vacant = (0..self.settings.size)
                .filter(|slot| !up_to_date.contains(&self.settings.container_name(*slot)));
            let unwanted = owned.iter().filter(|name| !is_wanted(name)).filter_map(|name| slot_of(name));
            for number in BTreeSet::from_iter(vacant.chain(unwanted)) {
                let slot = self.slot(number);
                let _guard = slot.container_lock.lock().await;
                // Set first, so that a turn that ends just now does not go unnoticed.
                let had_skipped = self.has_skipped_slot.swap(true, SeqCst);
                if !slot.has_turn.load(SeqCst) {
                    self.has_skipped_slot.store(had_skipped, SeqCst);
                    self.reconcile_slot(number, number < self.settings.size, &spec).await?;
                }
            }
            Ok(spec)
        };
        self.record_error(reconcile.await)
    }

    pub fn last_error(&self) -> Option<String> {
        self.last_error.lock().clone()
    }

    /// The directories in the pool's scratch volume, or none if the engine cannot be reached.
    pub async fn scratch_dirs(&self) -> Vec<String> {
        let list = async || {
            let listing = self.in_scratch("ls", &[]).await.ok_or(())?;
            Ok::<_, ()>(Vec::from_iter(listing.lines().filter(|name| is_key(name)).map(String::from)))
        };
        let cell = Arc::clone(&self.scratch_dirs.lock());
        cell.get_or_try_init(list).await.cloned().unwrap_or_default()
    }

    pub async fn remove_scratch_dirs(&self, names: &[String]) {
        // A command line's length is limited.
        for names in names.chunks(1000) {
            self.in_scratch(r#"rm -rf "$@""#, names).await;
            *self.scratch_dirs.lock() = Arc::default();
        }
    }

    /// Returns the slot's container and the id of its image, after replacing it if need be. The caller has the lease.
    async fn container_of(&self, slot: &Slot) -> Result<(Container, String)> {
        let prepare = async {
            let _guard = slot.container_lock.lock().await;
            let spec = self.spec(self.last_error().is_some()).await?;
            self.reconcile_slot(slot.number, true, &spec).await?;
            Ok((spec.container(self.settings.container_name(slot.number)), spec.image_id.clone()))
        };
        let seconds = PREPARE_TIMEOUT.as_secs();
        let timed_out =
            |_| Err(anyhow!("its engine gave no container in {seconds} s; see that it is running"));
        self.record_error(timeout(PREPARE_TIMEOUT, prepare).await.unwrap_or_else(timed_out))
    }

    async fn spec(&self, force: bool) -> Result<Arc<ContainerSpec>> {
        let mut last = self.spec.lock().await;
        let spec = match last.clone().filter(|_| !force) {
            Some(spec) if Arc::clone(&spec).is_current().await => spec,
            _ => Arc::new(ContainerSpec::build(&self.harness, &self.settings, last.as_deref()).await?),
        };
        *last = Some(Arc::clone(&spec));
        spec.require_cli()?;
        Ok(spec)
    }

    /// The caller holds the slot's `container_lock`.
    async fn reconcile_slot(&self, slot: usize, is_wanted: bool, spec: &ContainerSpec) -> Result<()> {
        // The engine may still be making or removing this container for a daemon that has just died.
        for wait in RETRY_DELAYS {
            match self.try_reconcile_slot(slot, is_wanted, spec).await {
                Ok(()) => return Ok(()),
                Err(_) => sleep(wait).await,
            }
        }
        self.try_reconcile_slot(slot, is_wanted, spec).await
    }

    async fn try_reconcile_slot(&self, slot: usize, is_wanted: bool, spec: &ContainerSpec) -> Result<()> {
        if is_wanted && spec.up_to_date(&self.owner).await?.contains(&self.settings.container_name(slot)) {
            return Ok(());
        }
        for name in spec.owned(&self.owner).await?.iter().filter(|name| slot_of(name) == Some(slot)) {
            self.idle.evict(name).await;
            spec.remove(name).await?;
            tracing::info!(harness = self.harness.name(), "removed the container {name}");
        }
        if is_wanted {
            spec.start_slot(slot, &self.owner).await?;
        }
        Ok(())
    }

    /// Runs a script in the scratch volume, in a new container: a slot's worker would kill it as a leftover.
    async fn in_scratch(&self, script: &str, args: &[String]) -> Option<String> {
        let spec = self.spec.try_lock().ok()?.clone().filter(|_| self.last_error().is_none())?;
        let output = spec.run_as_root(&self.owner, &format!("cd {SCRATCH_DIR} && {script}"), args).await;
        let harness = self.harness.name();
        output.inspect_err(|error| tracing::warn!(harness, "cannot tidy {SCRATCH_DIR}: {error}")).ok()
    }

    fn record_error<T>(&self, result: Result<T>) -> Result<T> {
        let error = result.as_ref().err().map(ToString::to_string);
        let earlier = std::mem::replace(&mut *self.last_error.lock(), error.clone());
        if let Some(error) = error.filter(|_| earlier.is_none()) {
            tracing::warn!(harness = self.harness.name(), "the pool of {}: {error}", self.harness.name());
        }
        result
    }
}

impl SlotLease {
    pub fn number(&self) -> usize {
        self.slot.number
    }

    /// Replaces the slot's container if it is dead or out of date. Returns whether the slot has a container.
    pub async fn prepare_container(&mut self) -> bool {
        let container = self.container().await;
        self.container.insert(container).is_ok()
    }

    /// Makes the next [`container`](Self::container) ask the engine again.
    pub fn forget_container(&mut self) {
        self.container = None;
    }

    /// The slot's container, with the id of its image.
    pub async fn container(&mut self) -> Result<(Container, String), Failure> {
        let missing =
            |why| Failure::new(FailureKind::CliMissing, format!("{}: {why}", self.pool.harness.name()));
        match self.container.take() {
            Some(prepared) => prepared,
            None => self.pool.container_of(&self.slot).await.map_err(missing),
        }
    }
}

impl Drop for SlotLease {
    fn drop(&mut self) {
        *self.slot.last_used.lock() = Instant::now();
        self.slot.has_turn.store(false, SeqCst);
        *self.pool.scratch_dirs.lock() = Arc::default();
        if self.pool.has_skipped_slot.swap(false, SeqCst) {
            self.pool.reconcile_now.notify_one();
        }
    }
}

/// The slot that a container's name ends in. The name's prefix may be from earlier settings.
fn slot_of(container: &str) -> Option<usize> {
    container.rsplit('-').next()?.parse::<u8>().ok().map(usize::from)
}

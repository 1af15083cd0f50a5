//! Keeps a pool's containers as its settings have them. The engine is the only record of which there are.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Blueprint, Pool, SCRATCH_DIR, Slot};
use crate::executor::launch::find_command;
use crate::process::container::Container;
use crate::turn::is_key;

/// Only a container with this label, and our value of it, is ever removed.
const OWNER_LABEL: &str = "cli-bridge.pool";
const FINGERPRINT_LABEL: &str = "cli-bridge.blueprint";
const ROUND_TIME: Duration = Duration::from_secs(60);
/// A slower engine still gets its containers made, by the next round.
const FURNISH_TIME: Duration = Duration::from_secs(45);
const RETRY_TIMES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];

pub struct Fleet {
    owner: String,
    /// The last one that the engine bore out.
    blueprint: tokio::sync::Mutex<Option<Arc<Blueprint>>>,
    /// Why the last try failed, with the fix.
    trouble: Mutex<Option<String>>,
    /// A slot was passed over because it had a turn.
    is_behind: AtomicBool,
    catch_up: Notify,
    /// `None` if a turn may have added one since the last look.
    scratch_dirs: Mutex<Option<Vec<String>>>,
}

impl Fleet {
    pub fn new(owner: String) -> Self {
        Self {
            owner,
            blueprint: tokio::sync::Mutex::default(),
            trouble: Mutex::default(),
            is_behind: AtomicBool::new(false),
            catch_up: Notify::new(),
            scratch_dirs: Mutex::default(),
        }
    }

    pub fn note_turn_ended(&self) {
        self.set_scratch_dirs(None);
        if self.is_behind.swap(false, SeqCst) {
            self.catch_up.notify_one();
        }
    }

    fn set_scratch_dirs(&self, names: Option<Vec<String>>) {
        *self.scratch_dirs.lock().unwrap_or_else(PoisonError::into_inner) = names;
    }
}

impl Pool {
    /// Call it once the runs that are under way have their seats.
    pub async fn keep_reconciling(self: Arc<Self>) {
        // Such as claudish with no proxy, whose containers would stand unused.
        if find_command(&self.harness).is_err() {
            return;
        }
        loop {
            let _ = self.reconcile().await;
            let _ = timeout(ROUND_TIME, self.fleet.catch_up.notified()).await;
        }
    }

    /// Starts, replaces and removes containers, in every slot that has no turn.
    pub async fn reconcile(&self) -> Result<Arc<Blueprint>, String> {
        let reconcile = async {
            let blueprint = self.blueprint(true).await?;
            let (ours, sound) = (self.ours(&blueprint).await?, self.sound(&blueprint).await?);
            let is_wanted = |name: &String| {
                slot_of(name).is_some_and(|slot| slot < self.settings.size) && sound.contains(name)
            };
            let vacant =
                (0..self.settings.size).filter(|slot| !sound.contains(&self.settings.container_name(*slot)));
            let unwanted = ours.iter().filter(|name| !is_wanted(name)).filter_map(|name| slot_of(name));
            for number in BTreeSet::from_iter(vacant.chain(unwanted)) {
                let slot = self.slot(number);
                let _upkeep = slot.upkeep.lock().await;
                // Set first, so that a turn that ends just now does not go unnoticed.
                let was_behind = self.fleet.is_behind.swap(true, SeqCst);
                if !slot.is_busy() {
                    self.fleet.is_behind.store(was_behind, SeqCst);
                    self.renew(number, number < self.settings.size, &blueprint).await?;
                }
            }
            Ok(blueprint)
        };
        self.note(reconcile.await)
    }

    pub fn trouble(&self) -> Option<String> {
        self.fleet.trouble.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The directories in its scratch volume. With the engine out of reach, none.
    pub async fn scratch_dirs(&self) -> Vec<String> {
        let known = self.fleet.scratch_dirs.lock().unwrap_or_else(PoisonError::into_inner).clone();
        if let Some(names) = known {
            return names;
        }
        let Some(listing) = self.in_scratch("ls", &[]).await else { return Vec::new() };
        let names = Vec::from_iter(listing.lines().filter(|name| is_key(name)).map(String::from));
        self.fleet.set_scratch_dirs(Some(names.clone()));
        names
    }

    pub async fn remove_scratch_dirs(&self, names: &[String]) {
        // A command line holds only so many.
        for names in names.chunks(1000) {
            self.in_scratch(r#"rm -rf "$@""#, names).await;
            self.fleet.set_scratch_dirs(None);
        }
    }

    /// For the holder of its seat. With the id of its image.
    pub(super) async fn container_of(&self, slot: &Slot) -> Result<(Container, String), String> {
        let furnish = async {
            let _upkeep = slot.upkeep.lock().await;
            let blueprint = self.blueprint(self.trouble().is_some()).await?;
            self.renew(slot.number, true, &blueprint).await?;
            Ok((blueprint.container(self.settings.container_name(slot.number)), blueprint.image_id().into()))
        };
        let late =
            format!("its engine gave no container in {} s; see that it is running", FURNISH_TIME.as_secs());
        self.note(timeout(FURNISH_TIME, furnish).await.unwrap_or(Err(late)))
    }

    async fn blueprint(&self, afresh: bool) -> Result<Arc<Blueprint>, String> {
        let mut last = self.fleet.blueprint.lock().await;
        let blueprint = match last.clone().filter(|_| !afresh) {
            Some(blueprint) if blueprint.fits(&self.harness).await => blueprint,
            _ => Arc::new(Blueprint::draw(&self.harness, &self.settings, last.as_deref()).await?),
        };
        *last = Some(Arc::clone(&blueprint));
        blueprint.usable()?;
        Ok(blueprint)
    }

    /// The caller holds the slot's `upkeep`.
    async fn renew(&self, slot: usize, is_wanted: bool, blueprint: &Blueprint) -> Result<(), String> {
        // The engine may still be making or removing this container for a daemon that has just died.
        for wait in RETRY_TIMES {
            match self.try_to_renew(slot, is_wanted, blueprint).await {
                Ok(()) => return Ok(()),
                Err(_) => sleep(wait).await,
            }
        }
        self.try_to_renew(slot, is_wanted, blueprint).await
    }

    async fn try_to_renew(&self, slot: usize, is_wanted: bool, blueprint: &Blueprint) -> Result<(), String> {
        if is_wanted && self.sound(blueprint).await?.contains(&self.settings.container_name(slot)) {
            return Ok(());
        }
        for name in self.ours(blueprint).await?.iter().filter(|name| slot_of(name) == Some(slot)) {
            self.idle.evict(name).await;
            blueprint.remove(name).await?;
            tracing::info!(harness = self.harness.name(), "removed the container {name}");
        }
        if is_wanted {
            let owner = &self.fleet.owner;
            let labels = [
                format!("{OWNER_LABEL}={owner}"),
                format!("{FINGERPRINT_LABEL}={}", blueprint.fingerprint(owner)),
            ];
            blueprint.start_slot(slot, owner, labels).await?;
        }
        Ok(())
    }

    async fn ours(&self, blueprint: &Blueprint) -> Result<Vec<String>, String> {
        blueprint.list("--all", &format!("{OWNER_LABEL}={}", self.fleet.owner)).await
    }

    /// Those that run, and were made from this blueprint.
    async fn sound(&self, blueprint: &Blueprint) -> Result<Vec<String>, String> {
        let label = format!("{FINGERPRINT_LABEL}={}", blueprint.fingerprint(&self.fleet.owner));
        blueprint.list("--filter=status=running", &label).await
    }

    /// In a container of its own, since a slot's tenant would take the command for a leftover.
    async fn in_scratch(&self, script: &str, args: &[String]) -> Option<String> {
        let blueprint = self.fleet.blueprint.try_lock().ok()?.clone().filter(|_| self.trouble().is_none())?;
        let ran =
            blueprint.run_as_root(&self.fleet.owner, &format!("cd {SCRATCH_DIR} && {script}"), args).await;
        ran.inspect_err(|why| {
            tracing::warn!(harness = self.harness.name(), "cannot tidy {SCRATCH_DIR}: {why}")
        })
        .ok()
    }

    fn note<T>(&self, result: Result<T, String>) -> Result<T, String> {
        let trouble = result.as_ref().err().cloned();
        let earlier = std::mem::replace(
            &mut *self.fleet.trouble.lock().unwrap_or_else(PoisonError::into_inner),
            trouble.clone(),
        );
        if let Some(trouble) = trouble.filter(|_| earlier.is_none()) {
            tracing::warn!(harness = self.harness.name(), "the pool of {}: {trouble}", self.harness.name());
        }
        result
    }
}

/// Whatever its prefix was when it was made.
fn slot_of(container: &str) -> Option<usize> {
    container.rsplit('-').next()?.parse::<u8>().ok().map(usize::from)
}

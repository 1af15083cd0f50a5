//! Keeps what each harness's CLI has reported of its subscription.

use std::collections::BTreeMap;

use tokio::sync::Mutex;

use crate::config::LoginMount;
use crate::harness::Harness;
use crate::model::{Failure, Quota, now};
use crate::store::{self, RunInfo, Store};

pub struct Quotas {
    store: Store,
    /// By harness. The lock is held while a change is stored.
    known: Mutex<BTreeMap<String, Quota>>,
}

impl Quotas {
    pub async fn load(store: Store) -> store::Result<Self> {
        Ok(Self { known: Mutex::new(store.quotas().await?), store })
    }

    /// By harness, as they stand now.
    pub async fn all(&self) -> BTreeMap<String, Quota> {
        self.known
            .lock()
            .await
            .iter()
            .map(|(harness, quota)| (harness.clone(), quota.clone().aged_to(now())))
            .collect()
    }

    pub(super) async fn record(&self, run: &RunInfo, slot: Option<usize>, report: Quota) {
        let mut known = self.known.lock().await;
        let quota = known.entry(run.harness.clone()).or_default();
        quota.merge(report, &run.model, slot);
        if let Err(error) = self.store.set_quota(run.harness.clone(), quota.clone()).await {
            tracing::warn!("cannot store a harness's quota, so a restart will forget it: {error}");
        }
    }

    /// Returns whether anything was known.
    pub(super) async fn forget(&self, harness: &str) -> store::Result<bool> {
        let mut known = self.known.lock().await;
        self.store.delete_quota(harness.to_owned()).await?;
        Ok(known.remove(harness).is_some())
    }

    /// Refuses a turn that would cost money from its first call. A CLI reports overage only after a call.
    pub(super) async fn check_overage(
        &self,
        harness: &Harness,
        model: &str,
        slot: Option<usize>,
    ) -> Result<(), Failure> {
        let has_one_login = harness.settings.pool.as_ref().is_none_or(|it| it.login != LoginMount::PerSlot);
        let known = self.known.lock().await;
        let stops = known.get(harness.name()).into_iter().flat_map(|quota| &quota.stops);
        let stops = stops.filter(|it| {
            it.model.as_ref().is_none_or(|own| own == model) && (has_one_login || it.slot == slot)
        });
        match stops.map(|stop| stop.until).max() {
            Some(until) if until > now() && !harness.settings.allow_overage => {
                let failure = Failure::overage(harness.name(), Some(until));
                Err(Failure { message: format!("{}: {}", harness.name(), failure.message), ..failure })
            }
            _ => Ok(()),
        }
    }
}

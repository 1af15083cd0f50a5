//! Keeps what each harness's CLI has reported of its subscription.

use std::collections::BTreeMap;

use tokio::sync::Mutex;

use crate::harness::Harness;
use crate::model::{Failure, Quota, now};
use crate::store::{self, Store};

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

    pub(super) async fn record(&self, harness: &str, report: Quota) {
        let mut known = self.known.lock().await;
        let quota = known.entry(harness.to_owned()).or_default();
        quota.merge(report);
        if let Err(error) = self.store.set_quota(harness.to_owned(), quota.clone()).await {
            tracing::warn!("cannot store a harness's quota, so a restart will forget it: {error}");
        }
    }

    /// Refuses a turn that would cost money from its first call. A CLI reports overage only after a call.
    pub(super) async fn check_overage(&self, harness: &Harness) -> Result<(), Failure> {
        let known = self.known.lock().await;
        match known.get(harness.name()).filter(|quota| quota.overage_until.is_some_and(|end| end > now())) {
            Some(quota) if !harness.settings.allow_overage => {
                let failure = quota.overage_failure();
                Err(Failure { message: format!("{}: {}", harness.name(), failure.message), ..failure })
            }
            _ => Ok(()),
        }
    }
}

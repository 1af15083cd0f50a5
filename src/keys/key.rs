//! One key while the daemon runs, and its end by revocation or expiry.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use super::meter::{Counts, LimitReached, Meter, Ticket};
use crate::model::{KeyHash, KeyId, KeyLimits, Timestamp, now};
use crate::store::StoredKey;

/// A timer stops while the machine sleeps, and does not notice that the clock was set.
const CLOCK_CHECK_MS: i64 = 10_000;

pub struct ApiKey {
    pub id: KeyId,
    pub name: String,
    pub limits: KeyLimits,
    /// Whether it comes from the settings.
    pub is_configured: bool,
    pub created_at: Timestamp,
    pub(super) hash: KeyHash,
    revoked_at: OnceLock<Timestamp>,
    ended: CancellationToken,
    meter: Arc<Meter>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum KeyState {
    Active,
    Expired,
    Revoked,
}

impl ApiKey {
    pub fn new(stored: StoredKey) -> Self {
        let meter = Arc::new(Meter::new(&stored));
        let StoredKey { id, name, hash, limits, is_configured, created_at, revoked_at, .. } = stored;
        let (unset, ended) = (OnceLock::new(), CancellationToken::new());
        let key = Self { id, name, limits, is_configured, created_at, hash, revoked_at: unset, ended, meter };
        revoked_at.into_iter().for_each(|at| key.mark_revoked(at));
        key
    }

    pub fn state(&self) -> KeyState {
        match self.revoked_at() {
            Some(_) => KeyState::Revoked,
            None if self.ended.is_cancelled() || self.limits.has_expired() => KeyState::Expired,
            None => KeyState::Active,
        }
    }

    pub fn revoked_at(&self) -> Option<Timestamp> {
        self.revoked_at.get().copied()
    }

    /// Waits until the key is revoked or has expired.
    pub fn ended(&self) -> impl Future<Output = ()> + use<> {
        self.ended.clone().cancelled_owned()
    }

    /// Counts one more request and one more turn under way, unless that would pass a limit.
    pub fn admit(&self) -> Result<Ticket, LimitReached> {
        self.meter.admit(&self.limits)
    }

    /// Counts a turn that an earlier daemon accepted as under way, whatever the limits.
    pub fn readmit(&self) -> Ticket {
        self.meter.readmit()
    }

    pub fn counts(&self) -> Counts {
        self.meter.counts()
    }

    pub(super) fn mark_revoked(&self, at: Timestamp) {
        let _ = self.revoked_at.set(at);
        self.ended.cancel();
    }

    /// Ends the key at its expiry. Returns once the key has ended, in either way.
    pub(super) async fn watch_expiry(&self) {
        while let (KeyState::Active, Some(at)) = (self.state(), self.limits.expires_at) {
            let wait = at.saturating_sub(now()).clamp(1, CLOCK_CHECK_MS).cast_unsigned();
            let _ = timeout(Duration::from_millis(wait), self.ended()).await;
        }
        if self.state() == KeyState::Expired {
            self.ended.cancel();
        }
        self.ended().await;
    }
}

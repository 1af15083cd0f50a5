//! Asks a provider for its models, which also shows whether it works, and caches the answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::Deserialize;
use tokio::time::timeout;

use super::client::Client;
use super::reply::{self, failure};
use crate::cached::Cached;
use crate::config::{self, Upstream, key_variable};
use crate::model::{Failure, FailureKind, Timestamp, now};

/// How long a caller waits for a refresh before it takes the stale listing.
const REFRESH_WAIT: Duration = Duration::from_secs(1);
const ERROR_TTL: Duration = Duration::from_secs(10);
const MAX_LIST_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Listing {
    pub name: String,
    pub models: Vec<String>,
    /// `NotLoggedIn` if the provider refused its key. The message includes the fix.
    pub error: Option<Failure>,
    pub probed_at: Timestamp,
}

pub struct ListingCache {
    pub upstream: Arc<Upstream>,
    settings: config::Health,
    listing: Cached<Listing>,
    was_asked: AtomicBool,
}

#[derive(Default, Deserialize)]
struct Models {
    data: Vec<Model>,
}

#[derive(Deserialize)]
struct Model {
    id: String,
}

impl Listing {
    /// Models that the settings name take the place of those that were `found`.
    pub fn new(upstream: &Upstream, found: Result<Vec<String>, Failure>) -> Self {
        let error = found.as_ref().err().cloned();
        let models = upstream.models.clone().or(found.ok()).unwrap_or_default();
        Self { name: upstream.name.clone(), models, error, probed_at: now() }
    }
}

impl ListingCache {
    pub fn new(upstream: Upstream, settings: config::Health) -> Self {
        let listing = Cached::new(Listing::new(&upstream, Ok(Vec::new())));
        Self { upstream: Arc::new(upstream), settings, listing, was_asked: AtomicBool::new(false) }
    }

    /// Asks the provider only the first time, since a provider that was never asked would pass for ready.
    pub async fn cached(&self, client: &Client) -> Listing {
        if self.was_asked.load(Relaxed) { self.listing.get() } else { self.get(client, false).await }
    }

    /// A provider whose models the settings name is never asked.
    pub async fn get(&self, client: &Client, force: bool) -> Listing {
        self.was_asked.store(true, Relaxed);
        if self.upstream.models.is_none() {
            self.listing.refresh(force, refresh(client.clone(), Arc::clone(&self.upstream), self.settings));
        }
        self.listing.get_within(if force { Duration::MAX } else { REFRESH_WAIT }).await
    }
}

async fn refresh(client: Client, upstream: Arc<Upstream>, settings: config::Health) -> (Listing, Duration) {
    let found = timeout(settings.probe_timeout.get(), fetch_models(&client, &upstream)).await;
    let found = found.unwrap_or_else(|_| Err(failure("it gave no answer in time")));
    let ttl = if found.is_ok() { settings.cache.get() } else { ERROR_TTL };
    (Listing::new(&upstream, found), ttl)
}

/// A provider with no `/models` route lists nothing, and may work all the same.
async fn fetch_models(client: &Client, upstream: &Upstream) -> Result<Vec<String>, Failure> {
    let unreachable = |what: String| failure(format!("it {what}; check its base_url"));
    let response =
        client.send(upstream, &["models"], None).await.map_err(|error| unreachable(error.failure.message))?;
    match response.status().as_u16() {
        // A key that may chat need not be allowed to list, so 403 is no error.
        401 => {
            let message = format!("it refused its key; set {}", key_variable(&upstream.name));
            Err(Failure::new(FailureKind::NotLoggedIn, message))
        }
        status @ (300..=399 | 500 | 502..) => Err(unreachable(format!("answered {status}"))),
        _ => {
            let models = serde_json::from_slice::<Models>(&reply::read_up_to(response, MAX_LIST_BYTES).await);
            Ok(models.unwrap_or_default().data.into_iter().map(|model| model.id).collect())
        }
    }
}

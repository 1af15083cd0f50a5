//! Whether a provider answers, and the models that it has.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use serde::Deserialize;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::client::{self, Client};
use crate::cached::Cached;
use crate::config::{self, Upstream, key_variable};
use crate::turn::{Timestamp, now};

/// How long a caller waits for a stale listing to be renewed before it makes do with the old one.
const BRIEF_WAIT: Duration = Duration::from_secs(1);
const BAD_LISTING_LIFE: Duration = Duration::from_secs(10);
const MAX_LIST_BYTES: u64 = 16 << 20;

#[derive(Clone)]
pub struct Listing {
    pub name: String,
    pub models: Vec<String>,
    /// With the fix.
    pub trouble: Option<(Trouble, String)>,
    pub made_at: Timestamp,
}

#[derive(Clone, Copy)]
pub enum Trouble {
    KeyRefused,
    Unreachable,
}

pub struct Lister {
    pub upstream: Arc<Upstream>,
    settings: config::Health,
    known: Cached<Listing>,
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
    pub fn of(upstream: &Upstream, models: Vec<String>) -> Self {
        Self {
            name: upstream.name.clone(),
            models: upstream.models.clone().unwrap_or(models),
            trouble: None,
            made_at: now(),
        }
    }
}

impl Lister {
    pub fn new(upstream: Upstream, settings: config::Health) -> Self {
        let known = Cached::new(Listing::of(&upstream, Vec::new()));
        Self { upstream: Arc::new(upstream), settings, known, was_asked: AtomicBool::new(false) }
    }

    /// Asks only if nothing is known yet, since a provider would otherwise pass for ready.
    pub async fn last_listing(&self, client: &Client) -> Listing {
        if self.was_asked.load(Relaxed) { self.known.get() } else { self.listing(client, false).await }
    }

    /// A provider whose models the settings name is never asked.
    pub async fn listing(&self, client: &Client, afresh: bool) -> Listing {
        self.was_asked.store(true, Relaxed);
        if self.upstream.models.is_none() {
            self.known.renew(afresh, list(client.clone(), Arc::clone(&self.upstream), self.settings));
        }
        self.known.get_within(if afresh { Duration::MAX } else { BRIEF_WAIT }).await
    }
}

async fn list(client: Client, upstream: Arc<Upstream>, settings: config::Health) -> (Listing, Duration) {
    let asked = timeout(settings.probe_timeout.get(), ask(&client, &upstream)).await;
    match asked.unwrap_or(Err((Trouble::Unreachable, "it gave no answer in time".into()))) {
        Ok(models) => (Listing::of(&upstream, models), settings.cache.get()),
        Err(trouble) => {
            (Listing { trouble: Some(trouble), ..Listing::of(&upstream, Vec::new()) }, BAD_LISTING_LIFE)
        }
    }
}

/// One that has no such route has no models to list, and may work all the same.
async fn ask(client: &Client, upstream: &Upstream) -> Result<Vec<String>, (Trouble, String)> {
    let unreachable = |failure: crate::turn::Failure| {
        (Trouble::Unreachable, format!("it {}; check its base_url", failure.message))
    };
    let reply = client.send(upstream, &["models"], None).await.map_err(unreachable)?;
    match reply.status().as_u16() {
        // A key that may chat need not be allowed to list, so 403 says nothing.
        401 => {
            return Err((
                Trouble::KeyRefused,
                format!("it refused its key; set {}", key_variable(&upstream.name)),
            ));
        }
        status @ (300..=399 | 500 | 502..) => {
            return Err((Trouble::Unreachable, format!("it answered {status}; check its base_url")));
        }
        _ => {}
    }
    let mut list = Vec::new();
    let _ = client::body(reply).take(MAX_LIST_BYTES).read_to_end(&mut list).await;
    Ok(serde_json::from_slice::<Models>(&list)
        .unwrap_or_default()
        .data
        .into_iter()
        .map(|model| model.id)
        .collect())
}

//! Upstreams: the HTTP services that can take a request in place of a CLI. They are the providers (vendors' own
//! APIs), the sandbox service and the image service. `docs/upstreams.md` describes them.

mod active_call;
mod client;
mod errands;
pub mod estimate;
mod listing;
mod output;
mod profiles;
mod provider;
mod reply;
pub mod sandbox;
mod usage;
mod vendors;

use std::sync::Arc;

use futures_util::future::join_all;

pub use active_call::ActiveCall;
pub use client::{Call, Client, Outgoing};
pub use listing::Listing;
pub use profiles::Profiles;
pub use reply::{forwarded_headers, with_subject};
pub use vendors::Route;

use crate::config::{self, Upstream};
use listing::ListingCache;

pub struct Upstreams {
    pub client: Client,
    providers: Vec<ListingCache>,
    pub sandbox: Option<Arc<Upstream>>,
    pub profiles: Profiles,
    pub images: Option<Upstream>,
}

impl Upstreams {
    pub fn new(settings: config::Upstreams, health: config::Health) -> Self {
        Self {
            client: Client::default(),
            providers: settings.providers.into_iter().map(|it| ListingCache::new(it, health)).collect(),
            sandbox: settings.sandbox.map(Arc::new),
            profiles: Profiles(settings.profiles_dir),
            images: settings.images,
        }
    }

    pub fn provider(&self, name: &str) -> Option<&Arc<Upstream>> {
        self.providers.iter().map(|it| &it.upstream).find(|provider| provider.name.eq_ignore_ascii_case(name))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.providers.iter().map(|it| &it.upstream).chain(&self.sandbox).map(|it| it.name.as_str())
    }

    /// With `force`, asks every provider and waits. Otherwise a slow provider's stale listing will do.
    pub async fn listings(&self, force: bool) -> Vec<Listing> {
        self.with_sandbox(join_all(self.providers.iter().map(|it| it.get(&self.client, force))).await).await
    }

    /// Asks only the providers that have never been asked.
    pub async fn cached_listings(&self) -> Vec<Listing> {
        self.with_sandbox(join_all(self.providers.iter().map(|it| it.cached(&self.client))).await).await
    }

    /// The sandbox's models are its profiles.
    async fn with_sandbox(&self, mut listings: Vec<Listing>) -> Vec<Listing> {
        if let Some(sandbox) = &self.sandbox {
            let ids = self.profiles.list().await.into_keys();
            listings.push(Listing::new(sandbox, Ok(ids.collect())));
        }
        listings
    }
}

//! Work that an HTTP service does: vendors' own APIs, the sandbox service, and images.

mod client;
mod feed;
mod listing;
mod provider;
pub mod sandbox;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

pub use client::{Client, passed_on_headers};
pub use feed::Feed;
pub use listing::{Listing, Trouble};

use crate::config::{self, Upstream};
use crate::turn::{Cutoff, Route};
use listing::Lister;
use sandbox::Profiles;

pub struct Upstreams {
    pub client: Client,
    providers: Vec<Lister>,
    pub sandbox: Option<Arc<Upstream>>,
    pub profiles: Profiles,
    pub images: Option<Upstream>,
}

/// One request, ready to be sent.
pub struct Call {
    pub upstream: Arc<Upstream>,
    pub route: Route,
    pub body: String,
    /// To estimate its usage from.
    pub prompt_chars: usize,
    /// For an upstream that takes none itself.
    pub cutoff: Cutoff,
    pub timeout: Option<Duration>,
}

impl Upstreams {
    pub fn new(settings: config::Upstreams, health: config::Health) -> Self {
        Self {
            client: Client::default(),
            providers: settings.providers.into_iter().map(|provider| Lister::new(provider, health)).collect(),
            sandbox: settings.sandbox.map(Arc::new),
            profiles: Profiles(settings.profiles_dir),
            images: settings.images,
        }
    }

    pub fn provider(&self, name: &str) -> Option<&Arc<Upstream>> {
        self.providers
            .iter()
            .map(|lister| &lister.upstream)
            .find(|provider| provider.name.eq_ignore_ascii_case(name))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.providers
            .iter()
            .map(|lister| &lister.upstream)
            .chain(&self.sandbox)
            .map(|upstream| upstream.name.as_str())
    }

    /// Unless `afresh`, it makes do with what is known if a provider is slow.
    pub async fn listings(&self, afresh: bool) -> Vec<Listing> {
        let listings = self.providers.iter().map(|lister| lister.listing(&self.client, afresh));
        self.with_sandbox(join_all(listings).await).await
    }

    /// Asks no provider that has been asked before.
    pub async fn last_listings(&self) -> Vec<Listing> {
        let listings = self.providers.iter().map(|lister| lister.last_listing(&self.client));
        self.with_sandbox(join_all(listings).await).await
    }

    async fn with_sandbox(&self, mut listings: Vec<Listing>) -> Vec<Listing> {
        if let Some(sandbox) = &self.sandbox {
            let profiles = self.profiles.list().await;
            listings.push(Listing::of(sandbox, profiles.into_iter().map(|profile| profile.id).collect()));
        }
        listings
    }
}

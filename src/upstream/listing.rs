//! Asks a provider for its models, which also shows whether it works, and caches the answer.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use reqwest::Method;
use serde::Deserialize;
use tokio::time::timeout;

use super::client::{Client, Outgoing};
use super::reply::{self, failure};
use super::vendors;
use crate::cached::Cached;
use crate::config::{self, Upstream, key_variable};
use crate::model::{Failure, FailureKind, Timestamp, now};

/// How long a caller waits for a refresh before it takes the stale listing.
const REFRESH_WAIT: Duration = Duration::from_secs(1);
const ERROR_TTL: Duration = Duration::from_secs(10);
/// For all the pages of a list together.
const MAX_LIST_BYTES: usize = 16 << 20;
const MAX_PAGES: usize = 50;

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

/// One page of a list, in OpenAI's, Anthropic's or Google's form.
#[derive(Default, Deserialize)]
struct Page {
    data: Option<Vec<Model>>,
    has_more: Option<bool>,
    last_id: Option<String>,
    models: Option<Vec<GoogleModel>>,
    #[serde(alias = "nextPageToken")]
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
struct Model {
    id: String,
}

#[derive(Deserialize)]
struct GoogleModel {
    name: Option<String>,
}

/// The query parameter that asks for a later page.
type Cursor = (&'static str, String);

impl Page {
    /// Also returns the cursor of the next page, if there is one.
    fn into_ids(self) -> (Vec<String>, Option<Cursor>) {
        let bare = |model: GoogleModel| Some(model.name?.trim_start_matches("models/").to_owned());
        let ids: Vec<String> = match self.data {
            Some(models) => models.into_iter().map(|model| model.id).collect(),
            None => self.models.into_iter().flatten().filter_map(bare).collect(),
        };
        let after = self.last_id.or(ids.last().cloned()).filter(|_| self.has_more == Some(true));
        let token = self.next_page_token.filter(|token| !token.is_empty());
        (ids, token.map(|token| ("pageToken", token)).or(after.map(|id| ("after_id", id))))
    }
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
    let (mut models, mut seen, mut cursor, mut bytes_left) =
        (Vec::new(), HashSet::new(), None, MAX_LIST_BYTES);
    for _ in 0..MAX_PAGES {
        let body = fetch_page(client, upstream, cursor.clone(), bytes_left).await?;
        bytes_left -= body.len();
        let (ids, next) = match serde_json::from_slice::<Page>(&body) {
            Err(_) if cursor.is_some() => break,
            page => page.unwrap_or_default().into_ids(),
        };
        models.extend(ids.into_iter().filter(|id| seen.insert(id.clone())));
        match next {
            None => return Ok(models),
            // The provider has ignored the cursor.
            same if same == cursor => break,
            next => cursor = next,
        }
    }
    tracing::warn!(
        "{} has more models than the {} that could be listed; name them in its `models`",
        upstream.name,
        models.len()
    );
    Ok(models)
}

async fn fetch_page(
    client: &Client,
    upstream: &Upstream,
    cursor: Option<Cursor>,
    max_bytes: usize,
) -> Result<Vec<u8>, Failure> {
    let unreachable = |what: String| failure(format!("it {what}; check its base_url"));
    let is_first = cursor.is_none();
    // Anthropic's pages have only 20 models unless more are asked for.
    let size = vendors::is_anthropic(upstream).then(|| ("limit", "1000".into()));
    let request = Outgoing {
        query: size.into_iter().chain(cursor).collect(),
        ..Outgoing::new(Method::GET, &["models"])
    };
    let response =
        client.send(upstream, request).await.map_err(|error| unreachable(error.failure.message))?;
    match response.status().as_u16() {
        // A key that may chat need not be allowed to list, so 403 is no error.
        401 => {
            let message = format!("it refused its key; set {}", key_variable(&upstream.name));
            Err(Failure::new(FailureKind::NotLoggedIn, message))
        }
        status @ 300.. if !is_first => {
            Err(failure(format!("it answered {status} for a later page of its models")))
        }
        status @ (300..=399 | 500 | 502..) => Err(unreachable(format!("answered {status}"))),
        _ => Ok(reply::read_up_to(response, max_bytes).await),
    }
}

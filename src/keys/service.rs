//! Makes, finds and revokes keys. All of them are kept in memory, so checking one reads nothing from the store.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::Mutex;

use super::key::{ApiKey, KeyState};
use super::meter::Ticket;
use super::rules::not_allowed;
use super::workspaces;
use crate::config;
use crate::model::api_key::{self, InvalidKey, OWNER_NAME};
use crate::model::{Failure, KeyHash, KeyId, KeyLimits, now};
use crate::store::{self, NewKey, RealPaths, Store, StoredKey};

/// Counts the revoked keys too, since none is ever forgotten.
const MAX_KEYS: usize = 10_000;

pub struct Keys {
    store: Store,
    /// Oldest first.
    all: RwLock<Vec<Arc<ApiKey>>>,
    /// Held while a key is made or revoked.
    changing: Mutex<()>,
    on_end: Arc<dyn Fn(KeyId) + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(transparent)]
    Invalid(#[from] InvalidKey),
    #[error("the expiry has already passed")]
    AlreadyExpired,
    #[error("the workspace {} is not a directory that the daemon can see", .0.display())]
    NoWorkspace(PathBuf),
    #[error("there is a key named {0} already; revoke it, or choose another name")]
    NameTaken(String),
    #[error("{MAX_KEYS} keys have been made, which is the limit")]
    TooMany,
    #[error("there is no key with that name; `cli-bridge keys list` shows the names")]
    Unknown,
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl Keys {
    /// Loads the stored keys. `on_end` is called for each key that has ended, and for each that ends later.
    pub async fn load(
        store: Store,
        on_end: impl Fn(KeyId) + Send + Sync + 'static,
    ) -> store::Result<Arc<Self>> {
        let stored = store.api_keys(now()).await?;
        let keys =
            Self { store, all: RwLock::default(), changing: Mutex::default(), on_end: Arc::new(on_end) };
        stored.into_iter().for_each(|key| drop(keys.add(key)));
        Ok(Arc::new(keys))
    }

    /// Stores the keys of the settings, and ends those that are no longer there. Call this before [`Self::load`].
    pub async fn configure(store: &Store, keys: Vec<config::Key>) -> store::Result<()> {
        let known = store.real_paths_of_workspaces().await?;
        let keys = Vec::from_iter(keys.into_iter().filter_map(|mut key| {
            let real_paths = workspaces::hold_in_place(&mut key, &known);
            Some(NewKey { hash: key.hash?, name: key.name, limits: key.limits, real_paths })
        }));
        for name in store.set_configured_keys(keys.clone(), now()).await? {
            tracing::warn!(
                "keys.{name} replaces the key that `keys create` made with that name, which is now revoked"
            );
        }
        let is_configured = |stored: &StoredKey| keys.iter().any(|key| key.hash == stored.hash);
        for key in
            store.api_keys(now()).await?.iter().filter(|key| key.revoked_at.is_some() && is_configured(key))
        {
            tracing::warn!(
                "keys.{} was revoked, and stays so; put a new key in its file, or remove it",
                key.name
            );
        }
        Ok(())
    }

    /// Returns the key and its secret, which is kept nowhere.
    pub async fn create(
        self: &Arc<Self>,
        name: String,
        mut limits: KeyLimits,
    ) -> Result<(Arc<ApiKey>, String), KeyError> {
        api_key::check_name(&name)?;
        limits.check()?;
        if limits.has_expired() {
            return Err(KeyError::AlreadyExpired);
        }
        // A workspace is resolved once, so that no agent can move it by swapping a directory for a link.
        for dir in &mut limits.workspaces {
            let is_dir = tokio::fs::metadata(&dir).await.is_ok_and(|found| found.is_dir());
            let real =
                tokio::fs::canonicalize(&dir).await.ok().filter(|real| is_dir && real.to_str().is_some());
            *dir = real.ok_or_else(|| KeyError::NoWorkspace(dir.clone()))?;
        }
        let keys = Arc::clone(self);
        uninterrupted(async move {
            let (_changing, at, namesake) = (keys.changing.lock().await, now(), keys.named(&name));
            if namesake.as_ref().is_some_and(|key| key.state() == KeyState::Active) {
                return Err(KeyError::NameTaken(name));
            }
            if keys.all.read().len() >= MAX_KEYS {
                return Err(KeyError::TooMany);
            }
            let secret = api_key::new_secret();
            let key =
                NewKey { name, hash: KeyHash::of(secret.as_bytes()), limits, real_paths: RealPaths::new() };
            let stored = keys.store.insert_api_key(key, at).await?;
            namesake.inspect(|expired| expired.mark_revoked(at));
            Ok((keys.add(stored), secret))
        })
        .await
    }

    /// Revoking a key again changes nothing.
    pub async fn revoke(self: &Arc<Self>, name: &str) -> Result<Arc<ApiKey>, KeyError> {
        let (keys, name) = (Arc::clone(self), name.to_owned());
        uninterrupted(async move {
            let (_changing, at) = (keys.changing.lock().await, now());
            let key = keys.named(&name).ok_or(KeyError::Unknown)?;
            // The key ends even if the store fails. The caller then gets the error, and can repeat the call.
            key.mark_revoked(at);
            keys.store.revoke_api_key(key.id, at).await?;
            Ok(key)
        })
        .await
    }

    /// The key with this secret, even if it has ended.
    pub fn by_secret(&self, secret: &[u8]) -> Option<Arc<ApiKey>> {
        // Comparing hashes tells nothing about a secret, however long it takes.
        let hash = KeyHash::of(secret);
        self.all.read().iter().find(|key| key.hash == hash).cloned()
    }

    /// The key that has this name now, or else the last one that had it.
    pub fn named(&self, name: &str) -> Option<Arc<ApiKey>> {
        let all = self.all.read();
        all.iter()
            .filter(|key| key.name == name)
            .max_by_key(|key| (key.revoked_at().is_none(), key.id))
            .cloned()
    }

    /// `None` for the owner.
    pub fn by_id(&self, id: KeyId) -> Result<Option<Arc<ApiKey>>, Failure> {
        if id == KeyId::OWNER {
            return Ok(None);
        }
        let key = self.all.read().iter().find(|key| key.id == id).cloned();
        key.map(Some).ok_or_else(|| not_allowed("the run's key is no longer in the database"))
    }

    /// How the owner refers to a key: by its name, or by its number once another key has taken that name.
    pub fn label(&self, id: KeyId, name: &str) -> String {
        let has_name = id == KeyId::OWNER || self.named(name).is_some_and(|key| key.id == id);
        if has_name { name.to_owned() } else { id.0.to_string() }
    }

    /// The reverse of [`Self::label`].
    pub fn by_label(&self, label: &str) -> Option<KeyId> {
        match label.parse() {
            _ if label == OWNER_NAME => Some(KeyId::OWNER),
            Ok(number) => Some(self.by_id(KeyId(number)).ok()??.id),
            Err(_) => self.named(label).map(|key| key.id),
        }
    }

    /// Oldest first.
    pub fn list(&self) -> Vec<Arc<ApiKey>> {
        self.all.read().clone()
    }

    /// Stores the count of a request that makes no run, and accepts its ticket.
    pub async fn count_request(&self, key: &ApiKey, ticket: &mut Ticket) -> store::Result<()> {
        self.store.count_request(key.id, now()).await?;
        ticket.accept();
        Ok(())
    }

    fn add(&self, stored: StoredKey) -> Arc<ApiKey> {
        let key = Arc::new(ApiKey::new(stored));
        self.all.write().push(Arc::clone(&key));
        if key.state() == KeyState::Revoked {
            (self.on_end)(key.id);
        } else {
            let (watched, on_end) = (Arc::clone(&key), Arc::clone(&self.on_end));
            tokio::spawn(async move {
                watched.watch_expiry().await;
                on_end(watched.id);
            });
        }
        key
    }
}

/// Runs a change in a task, so that the store and the memory agree even if the caller is dropped.
async fn uninterrupted<T: Send + 'static>(
    change: impl Future<Output = Result<T, KeyError>> + Send + 'static,
) -> Result<T, KeyError> {
    tokio::spawn(change).await.map_err(|_| store::Error::Stopped)?
}

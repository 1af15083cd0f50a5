//! Gives a request the implicit session that it continues, and keeps every other request from taking the same.

use tokio::sync::{Mutex, OwnedMutexGuard};

use super::weak_map::WeakMap;
use crate::model::{HistoryHashes, KeyId, new_key};
use crate::store::{self, Store};

/// By name, a lock for each implicit session that a request is about to continue.
#[derive(Default)]
pub struct SessionLocks(WeakMap<String, Mutex<()>>);

/// Hold this until the store has the run in that session. `None` if no session is continued.
pub type SessionLock = Option<OwnedMutexGuard<()>>;

impl SessionLocks {
    /// Returns the name of the session for a request with these hashes. That is a new one if there is none to continue,
    /// or another request got to it first. The lock is only in memory, so a refused request leaves the session to its
    /// retry. With `expected_name`, no other session matches.
    pub async fn claim(
        &self,
        store: &Store,
        api_key: KeyId,
        hashes: Option<&HistoryHashes>,
        expected_name: Option<&String>,
    ) -> store::Result<(Option<String>, SessionLock)> {
        let Some(hashes) = hashes else { return Ok((None, None)) };
        let find = || find(store, api_key, hashes, expected_name);
        if let Some(name) = find().await?
            && let Ok(lock) = self.0.get_or_insert(name.clone(), Mutex::new(()), |_| true).try_lock_owned()
            // Another request may have locked and continued the session since the first look.
            && find().await?.as_ref() == Some(&name)
        {
            return Ok((Some(name), Some(lock)));
        }
        Ok((Some(format!("chat-{}", new_key())), None))
    }
}

/// The implicit session that a request with these hashes could continue.
pub async fn find(
    store: &Store,
    api_key: KeyId,
    hashes: &HistoryHashes,
    expected_name: Option<&String>,
) -> store::Result<Option<String>> {
    let HistoryHashes { resent: Some(hash), instructions, .. } = hashes else { return Ok(None) };
    store.session_by_history(api_key, hash.clone(), instructions.clone(), expected_name.cloned()).await
}

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

/// Finds shared values by key for as long as someone holds them.
pub struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V> WeakMap<K, V> {
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
    {
        self.entries().get(key)?.upgrade()
    }

    /// The value under `key` if there is one that is `wanted`, or else `new`, which takes its place.
    pub fn share(&self, key: K, new: V, wanted: impl FnOnce(&V) -> bool) -> Arc<V> {
        let mut entries = self.entries();
        if let Some(value) = entries.get(&key).and_then(Weak::upgrade).filter(|value| wanted(value)) {
            return value;
        }
        entries.retain(|_, value| value.strong_count() > 0);
        let value = Arc::new(new);
        entries.insert(key, Arc::downgrade(&value));
        value
    }

    pub fn values(&self) -> Vec<Arc<V>> {
        self.entries().values().filter_map(Weak::upgrade).collect()
    }

    fn entries(&self) -> MutexGuard<'_, HashMap<K, Weak<V>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

//! A map that finds shared values by key for as long as someone else holds them.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use smart_default::SmartDefault;

#[derive(SmartDefault)]
pub struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: Hash + Eq, V> WeakMap<K, V> {
    pub fn get<Q: Hash + Eq + ?Sized>(&self, key: &Q) -> Option<Arc<V>>
    where
        K: Borrow<Q>,
    {
        self.0.lock().get(key)?.upgrade()
    }

    /// Returns the value under `key` if there is one and it is `wanted`. Otherwise inserts `new` and returns that.
    pub fn get_or_insert(&self, key: K, new: V, wanted: impl FnOnce(&V) -> bool) -> Arc<V> {
        let mut entries = self.0.lock();
        if let Some(value) = entries.get(&key).and_then(Weak::upgrade).filter(|value| wanted(value)) {
            return value;
        }
        entries.retain(|_, value| value.strong_count() > 0);
        let value = Arc::new(new);
        entries.insert(key, Arc::downgrade(&value));
        value
    }

    pub fn values(&self) -> Vec<Arc<V>> {
        self.0.lock().values().filter_map(Weak::upgrade).collect()
    }
}

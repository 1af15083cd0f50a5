//! A cached value that is slow to compute. One background task at a time refreshes it.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

pub struct Cached<T>(watch::Sender<Entry<T>>);

struct Entry<T> {
    value: T,
    /// `None` while a refresh is running.
    stale_at: Option<Instant>,
}

impl<T: Clone + Send + Sync + 'static> Cached<T> {
    /// The `initial` value is stale from the start.
    pub fn new(initial: T) -> Self {
        Self(watch::Sender::new(Entry { value: initial, stale_at: Some(Instant::now()) }))
    }

    pub fn get(&self) -> T {
        self.0.borrow().value.clone()
    }

    /// Waits up to `limit` for a running refresh, and returns the old value if that takes longer.
    pub async fn get_within(&self, limit: Duration) -> T {
        let _ = timeout(limit, self.0.subscribe().wait_for(|entry| entry.stale_at.is_some())).await;
        self.get()
    }

    /// Runs `compute` in the background if the value is stale or `force` is set, unless a refresh is already running.
    /// `compute` returns the new value and how long it stays fresh.
    pub fn refresh(&self, force: bool, compute: impl Future<Output = (T, Duration)> + Send + 'static) {
        let is_due = |at: &mut Instant| force || *at <= Instant::now();
        if self.0.send_if_modified(|entry| entry.stale_at.take_if(is_due).is_some()) {
            let entry = self.0.clone();
            tokio::spawn(async move {
                let (value, lifetime) = compute.await;
                entry.send_replace(Entry { value, stale_at: Some(Instant::now() + lifetime) });
            });
        }
    }

    /// Replaces the value, and marks it as stale.
    pub fn set_stale(&self, value: T) {
        self.0.send_modify(|entry| entry.value = value);
        self.expire();
    }

    pub fn expire(&self) {
        self.0.send_modify(|entry| entry.stale_at = entry.stale_at.map(|_| Instant::now()));
    }
}

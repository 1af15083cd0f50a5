//! A finding that is slow to make, so it is kept, and renewed in the background by one task at a time.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

pub struct Cached<T>(watch::Sender<Entry<T>>);

struct Entry<T> {
    value: T,
    /// `None` while it is being renewed.
    stale_at: Option<Instant>,
}

impl<T: Clone + Send + Sync + 'static> Cached<T> {
    /// `guess` is stale from the start.
    pub fn new(guess: T) -> Self {
        Self(watch::Sender::new(Entry { value: guess, stale_at: Some(Instant::now()) }))
    }

    pub fn get(&self) -> T {
        self.0.borrow().value.clone()
    }

    /// Waits only so long for a renewal that is under way, and then makes do with the old value.
    pub async fn get_within(&self, patience: Duration) -> T {
        let _ = timeout(patience, self.0.subscribe().wait_for(|entry| entry.stale_at.is_some())).await;
        self.get()
    }

    /// Starts `find` if the value is stale, or with `force`. It gives the new value, and how long that holds.
    pub fn renew(&self, force: bool, find: impl Future<Output = (T, Duration)> + Send + 'static) {
        let is_due = |at: &mut Instant| force || *at <= Instant::now();
        if self.0.send_if_modified(|entry| entry.stale_at.take_if(is_due).is_some()) {
            let entry = self.0.clone();
            tokio::spawn(async move {
                let (value, life) = find.await;
                entry.send_replace(Entry { value, stale_at: Some(Instant::now() + life) });
            });
        }
    }

    /// Replaces the value, which is then stale.
    pub fn guess(&self, value: T) {
        self.0.send_modify(|entry| entry.value = value);
        self.expire();
    }

    pub fn expire(&self) {
        self.0.send_modify(|entry| entry.stale_at = entry.stale_at.map(|_| Instant::now()));
    }
}

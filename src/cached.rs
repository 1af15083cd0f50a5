//! A cached value that is slow to compute. One background task at a time refreshes it.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, timeout};

pub struct Cached<T>(watch::Sender<Entry<T>>);

struct Entry<T> {
    value: T,
    /// `None` while a refresh is running.
    stale_at: Option<Instant>,
    /// Cleared when a refresh begins and not when it ends, since a running refresh may have seen the old state.
    is_expired: bool,
}

impl<T: Clone + Send + Sync + 'static> Cached<T> {
    /// The `initial` value is stale from the start.
    pub fn new(initial: T) -> Self {
        Self(watch::Sender::new(Entry { value: initial, stale_at: Some(Instant::now()), is_expired: false }))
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
        let begin = |entry: &mut Entry<T>| {
            let is_due = entry.stale_at.is_some_and(|at| force || entry.is_expired || at <= Instant::now());
            if is_due {
                (entry.stale_at, entry.is_expired) = (None, false);
            }
            is_due
        };
        if self.0.send_if_modified(begin) {
            let entry = self.0.clone();
            tokio::spawn(async move {
                let (value, lifetime) = compute.await;
                entry.send_modify(|entry| {
                    (entry.value, entry.stale_at) = (value, Some(Instant::now() + lifetime))
                });
            });
        }
    }

    /// Replaces the value, and expires it.
    pub fn set_stale(&self, value: T) {
        self.0.send_modify(|entry| (entry.value, entry.is_expired) = (value, true));
    }

    /// Whether [`expire`](Self::expire) has been called since the last refresh began.
    pub fn is_expired(&self) -> bool {
        self.0.borrow().is_expired
    }

    pub fn expire(&self) {
        self.0.send_modify(|entry| entry.is_expired = true);
    }
}

#[cfg(test)]
#[tokio::test]
async fn an_expiry_during_a_refresh_causes_one_more() {
    let cached = Cached::new(0);
    for (computed, expires, expected) in [(1, true, 1), (2, false, 2), (3, false, 2)] {
        // This runtime has one thread, so the refresh cannot end before the next `await`.
        cached.refresh(false, async move { (computed, Duration::from_secs(3600)) });
        if expires {
            cached.expire();
        }
        assert_eq!((cached.get_within(Duration::MAX).await, cached.is_expired()), (expected, expires));
    }
    cached.set_stale(0);
    cached.refresh(false, async { (4, Duration::ZERO) });
    assert_eq!((cached.get(), cached.get_within(Duration::MAX).await), (0, 4));
}

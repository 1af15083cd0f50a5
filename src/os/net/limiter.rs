//! Limits a server's connections. At the limit, an idle connection is closed to admit a new one.

use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use smart_default::SmartDefault;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

/// A client that has just connected, or just been answered, has this long to send a request.
const GRACE_PERIOD: Duration = Duration::from_millis(200);
/// If a connection has not closed this long after an eviction request, it is assumed to be busy.
const EVICTION_TIMEOUT: Duration = Duration::from_millis(10);

pub struct ConnectionLimiter {
    permits: Arc<Semaphore>,
    connections: Mutex<Vec<Weak<Activity>>>,
}

/// Held for as long as a connection is open.
pub struct ConnectionPermit {
    pub activity: Arc<Activity>,
    _permit: OwnedSemaphorePermit,
}

/// Tracks whether a connection is busy, and delivers eviction requests to it. One that no limiter tracks is never
/// evicted.
#[derive(Default)]
pub struct Activity {
    state: Mutex<State>,
    eviction_requested: Notify,
}

#[derive(Clone, Copy, SmartDefault)]
struct State {
    busy_guards: usize,
    has_been_used: bool,
    is_evictable: bool,
    #[default(Instant::now())]
    idle_since: Instant,
}

/// Protects its connection from eviction until it is dropped.
pub struct BusyGuard(Arc<Activity>);

impl ConnectionLimiter {
    pub fn new(permits: usize) -> Self {
        Self { permits: Arc::new(Semaphore::new(permits)), connections: Mutex::default() }
    }

    /// Takes a permit, evicting an idle connection if necessary. Waits only while every connection is busy or new.
    pub async fn acquire(&self) -> ConnectionPermit {
        loop {
            if self.permits.available_permits() == 0 {
                self.request_eviction();
            }
            if let Ok(Ok(permit)) = timeout(EVICTION_TIMEOUT, Arc::clone(&self.permits).acquire_owned()).await
            {
                let activity = Arc::new(Activity::default());
                let mut connections = self.connections.lock();
                connections.retain(|connection| connection.strong_count() > 0);
                connections.push(Arc::downgrade(&activity));
                return ConnectionPermit { activity, _permit: permit };
            }
        }
    }

    /// Asks the longest idle connection to close. Idle connections have either never sent a request, or have. The
    /// larger group gives way, so that a flood of one kind cannot push out the other.
    fn request_eviction(&self) {
        let connections = Vec::from_iter(self.connections.lock().iter().filter_map(Weak::upgrade));
        let states = connections.iter().map(|connection| (connection, *connection.state.lock()));
        let idle = states.filter(|(_, state)| state.busy_guards == 0 || state.is_evictable);
        let (used, unused): (Vec<_>, Vec<_>) = idle.partition(|(_, state)| state.has_been_used);
        let kind = if used.len() > unused.len() { used } else { unused };
        let oldest = kind.into_iter().min_by_key(|(_, state)| state.idle_since);
        if let Some((connection, _)) = oldest.filter(|(_, state)| state.idle_since.elapsed() >= GRACE_PERIOD)
        {
            // If this connection stays open, the others are asked before it is asked again.
            connection.state.lock().idle_since = Instant::now();
            connection.eviction_requested.notify_waiters();
        }
    }
}

impl Activity {
    pub fn begin(self: &Arc<Self>) -> BusyGuard {
        let mut state = self.state.lock();
        state.busy_guards += 1;
        state.has_been_used = true;
        BusyGuard(Arc::clone(self))
    }

    /// Allows eviction even while busy. This is for a connection that has been sent its last reply and may never read
    /// it.
    pub fn make_evictable(&self) {
        let mut state = self.state.lock();
        (state.is_evictable, state.idle_since) = (true, Instant::now());
    }

    /// Returns when the connection must close. `can_close` accounts for work that holds no [`BusyGuard`].
    pub async fn evicted(&self, can_close: impl Fn() -> bool) {
        loop {
            self.eviction_requested.notified().await;
            let state = *self.state.lock();
            if state.is_evictable || state.busy_guards == 0 && can_close() {
                return;
            }
        }
    }
}

impl Drop for BusyGuard {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.busy_guards -= 1;
        state.idle_since = Instant::now();
    }
}

//! Bounds a server's connections. When it is full, an idle connection gives its place to a new one.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout};

/// A client that has just connected, or just been answered, has this long to send a request.
const GRACE_TIME: Duration = Duration::from_millis(200);
/// After this long, a connection that was asked to leave is taken to have declined.
const ANSWER_TIME: Duration = Duration::from_millis(10);

pub struct Room {
    places: Arc<Semaphore>,
    connections: Mutex<Vec<Weak<Activity>>>,
}

/// A connection holds one for as long as it is open.
pub struct Place {
    pub activity: Arc<Activity>,
    _permit: OwnedSemaphorePermit,
}

pub struct Activity {
    state: Mutex<State>,
    asked_to_leave: Notify,
}

#[derive(Clone, Copy)]
struct State {
    under_way: usize,
    has_spoken: bool,
    is_expendable: bool,
    idle_since: Instant,
}

/// While it lives, its connection keeps its place.
pub struct UnderWay(Arc<Activity>);

impl Room {
    pub fn new(places: usize) -> Self {
        Self { places: Arc::new(Semaphore::new(places)), connections: Mutex::default() }
    }

    /// Waits only as long as every connection is busy or new.
    pub async fn enter(&self) -> Place {
        loop {
            if self.places.available_permits() == 0 {
                self.ask_one_to_leave();
            }
            if let Ok(Ok(permit)) = timeout(ANSWER_TIME, Arc::clone(&self.places).acquire_owned()).await {
                let activity = Activity::new();
                let mut connections = lock(&self.connections);
                connections.retain(|connection| connection.strong_count() > 0);
                connections.push(Arc::downgrade(&activity));
                return Place { activity, _permit: permit };
            }
        }
    }

    /// Idle connections are of two kinds: those that have never spoken, and those that have. The more numerous
    /// kind gives way, so that a flood of either does not push out the other.
    fn ask_one_to_leave(&self) {
        let connections = Vec::from_iter(lock(&self.connections).iter().filter_map(Weak::upgrade));
        let states = connections.iter().map(|connection| (connection, *lock(&connection.state)));
        let idle = states.filter(|(_, state)| state.under_way == 0 || state.is_expendable);
        let (spoken, silent): (Vec<_>, Vec<_>) = idle.partition(|(_, state)| state.has_spoken);
        let kind = if spoken.len() > silent.len() { spoken } else { silent };
        let oldest = kind.into_iter().min_by_key(|(_, state)| state.idle_since);
        if let Some((connection, _)) = oldest.filter(|(_, state)| state.idle_since.elapsed() >= GRACE_TIME) {
            // If it declines, the others are asked before it is again.
            lock(&connection.state).idle_since = Instant::now();
            connection.asked_to_leave.notify_waiters();
        }
    }
}

impl Activity {
    /// Outside a room, nobody asks it to leave.
    pub fn new() -> Arc<Self> {
        let state =
            State { under_way: 0, has_spoken: false, is_expendable: false, idle_since: Instant::now() };
        Arc::new(Self { state: Mutex::new(state), asked_to_leave: Notify::new() })
    }

    pub fn begin(self: &Arc<Self>) -> UnderWay {
        let mut state = lock(&self.state);
        state.under_way += 1;
        state.has_spoken = true;
        UnderWay(Arc::clone(self))
    }

    /// For a connection that has been given its last reply, and has no claim to its place if it does not read that.
    pub fn make_expendable(&self) {
        let mut state = lock(&self.state);
        (state.is_expendable, state.idle_since) = (true, Instant::now());
    }

    /// Returns when the connection must close. `can_leave` covers any work that holds no [`UnderWay`].
    pub async fn evicted(&self, can_leave: impl Fn() -> bool) {
        loop {
            self.asked_to_leave.notified().await;
            let state = *lock(&self.state);
            if state.is_expendable || state.under_way == 0 && can_leave() {
                return;
            }
        }
    }
}

impl Drop for UnderWay {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        state.under_way -= 1;
        state.idle_since = Instant::now();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

//! Counts the resources that running turns hold, and keeps the one queue of turns that wait for them.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::config;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Resource {
    /// The right to run a turn on a CLI.
    CliTurn,
    /// The right to keep a CLI that waits for a person, without a `CliTurn`.
    Waiting,
    /// The right to call an upstream. A call costs no process, so calls have a limit of their own.
    UpstreamCall,
    /// One container of a harness's pool.
    Slot { harness: String, number: usize },
}

pub struct Capacity {
    pub settings: config::Admission,
    max_waiting: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The resource of each permit that exists.
    held: Vec<Resource>,
    /// The oldest waiter is at the front.
    waiters: VecDeque<Waiter>,
}

struct Waiter {
    choices: Vec<Resource>,
    /// Closed if the waiter has given up.
    sender: oneshot::Sender<Permit>,
}

/// Dropping a permit passes its resource to the oldest waiter that can use it.
pub struct Permit {
    capacity: Arc<Capacity>,
    pub resource: Resource,
}

pub enum Acquired {
    Now(Permit),
    /// Dropping the receiver leaves the queue.
    Later(oneshot::Receiver<Permit>),
    QueueFull,
}

impl Capacity {
    pub fn new(settings: config::Admission, max_waiting: usize) -> Self {
        Self { settings, max_waiting, state: Mutex::default() }
    }

    /// Takes the first of `choices` that is free. Otherwise joins the queue, unless `max_waiters` already wait for the
    /// same kind of resource.
    pub fn acquire(self: &Arc<Self>, choices: Vec<Resource>, max_waiters: usize) -> Acquired {
        let mut state = self.state.lock();
        if let Some(free) = choices.iter().find(|choice| self.is_free(&state, choice)) {
            return Acquired::Now(self.grant(&mut state, free.clone()));
        }
        state.waiters.retain(|waiter| !waiter.sender.is_closed());
        if choices.first().is_none_or(|choice| state.count_waiters(choice) >= max_waiters) {
            return Acquired::QueueFull;
        }
        let (sender, receiver) = oneshot::channel();
        state.waiters.push_back(Waiter { choices, sender });
        Acquired::Later(receiver)
    }

    /// Takes a resource even if that exceeds its limit.
    pub fn force_acquire(self: &Arc<Self>, resource: Resource) -> Permit {
        self.grant(&mut self.state.lock(), resource)
    }

    /// How many turns hold this kind of resource, and how many wait for it.
    pub fn count(&self, kind: &Resource) -> (usize, usize) {
        let state = self.state.lock();
        (state.held.iter().filter(|held| held.is_same_kind(kind)).count(), state.count_waiters(kind))
    }

    pub fn limit(&self, resource: &Resource) -> usize {
        match resource {
            Resource::CliTurn => self.settings.max_active.get() as usize,
            Resource::UpstreamCall => self.settings.max_active_upstream.get() as usize,
            Resource::Waiting => self.max_waiting,
            Resource::Slot { .. } => 1,
        }
    }

    fn is_free(&self, state: &State, resource: &Resource) -> bool {
        state.held.iter().filter(|held| *held == resource).count() < self.limit(resource)
    }

    fn grant(self: &Arc<Self>, state: &mut State, resource: Resource) -> Permit {
        state.held.push(resource.clone());
        Permit { capacity: Arc::clone(self), resource }
    }
}

impl State {
    fn count_waiters(&self, kind: &Resource) -> usize {
        let waiting = self.waiters.iter().filter(|waiter| !waiter.sender.is_closed());
        waiting.filter(|waiter| waiter.choices.iter().any(|choice| choice.is_same_kind(kind))).count()
    }
}

impl Resource {
    /// All slots of one pool are the same kind.
    fn is_same_kind(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Slot { harness, .. }, Self::Slot { harness: other, .. }) => harness == other,
            _ => self == other,
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let Self { capacity, resource } = self;
        let mut state = capacity.state.lock();
        if let Some(index) = state.held.iter().position(|held| held == resource) {
            state.held.swap_remove(index);
        }
        state.waiters.retain(|waiter| !waiter.sender.is_closed());
        if capacity.is_free(&state, resource)
            && let Some(index) = state.waiters.iter().position(|waiter| waiter.choices.contains(resource))
            && let Some(waiter) = state.waiters.remove(index)
        {
            let permit = capacity.grant(&mut state, resource.clone());
            // If the waiter gives up just now, the new permit is dropped here, and takes the lock again.
            drop(state);
            let _ = waiter.sender.send(permit);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn capacity() -> Arc<Capacity> {
        Arc::new(Capacity::new(
            config::Admission { max_active: 1.try_into().unwrap(), ..Default::default() },
            0,
        ))
    }

    fn slot(number: usize) -> Resource {
        Resource::Slot { harness: "a".into(), number }
    }

    fn waiter(capacity: &Arc<Capacity>, choices: &[Resource]) -> oneshot::Receiver<Permit> {
        let Acquired::Later(receiver) = capacity.acquire(choices.to_vec(), 9) else {
            panic!("it did not wait")
        };
        receiver
    }

    #[test]
    fn a_freed_resource_goes_to_the_oldest_waiter_that_can_use_it() {
        let capacity = capacity();
        let [_zero, one] = [0, 1].map(|number| capacity.force_acquire(slot(number)));
        let mut wants_zero = waiter(&capacity, &[slot(0)]);
        let gave_up = waiter(&capacity, &[slot(1)]);
        let [mut older, mut newer] = [(); 2].map(|()| waiter(&capacity, &[slot(0), slot(1)]));
        drop((gave_up, one));
        assert!(wants_zero.try_recv().is_err() && newer.try_recv().is_err());
        assert_eq!(capacity.count(&slot(0)), (2, 2));
        assert_eq!(older.try_recv().unwrap().resource, slot(1));
        assert_eq!(newer.try_recv().unwrap().resource, slot(1));
    }

    #[test]
    fn a_permit_that_its_waiter_never_takes_is_passed_on() {
        let capacity = capacity();
        let held = capacity.force_acquire(Resource::CliTurn);
        let [first, mut second] = [(); 2].map(|()| waiter(&capacity, &[Resource::CliTurn]));
        drop((held, first));
        assert!(second.try_recv().is_ok());
        assert_eq!(capacity.count(&Resource::CliTurn), (0, 0));
    }

    #[test]
    fn each_kind_of_resource_has_its_own_bound_on_waiters() {
        let capacity = capacity();
        let _held = [Resource::CliTurn, slot(0)].map(|resource| capacity.force_acquire(resource));
        let _waiting = waiter(&capacity, &[Resource::CliTurn]);
        assert!(matches!(capacity.acquire(vec![Resource::CliTurn], 1), Acquired::QueueFull));
        assert!(matches!(capacity.acquire(vec![slot(0)], 1), Acquired::Later(_)));
        assert!(matches!(capacity.acquire(vec![Resource::UpstreamCall], 1), Acquired::Now(_)));
    }

    #[test]
    fn nothing_starts_while_recovered_runs_exceed_the_limit() {
        let capacity = capacity();
        let [first, second] = [(); 2].map(|()| capacity.force_acquire(Resource::CliTurn));
        let mut waiting = waiter(&capacity, &[Resource::CliTurn]);
        drop(first);
        assert!(waiting.try_recv().is_err());
        drop(second);
        assert!(waiting.try_recv().is_ok());
    }
}

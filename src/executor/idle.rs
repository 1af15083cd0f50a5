//! Workers between turns, bounded by count and by time.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Worker;
use super::eviction::{self, Stake};
use crate::config;
use crate::store::{Conversation, Session};
use crate::worker::Home;

pub struct Idle {
    settings: config::Workers,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Least recently used first.
    parked: Vec<Parked>,
    /// Workers on their way in or out. Their conversations wait, so that two CLIs never share a session.
    in_transit: Vec<(Conversation, CancellationToken)>,
}

struct Parked {
    worker: Worker,
    conversation: Option<Conversation>,
    /// Stops the timer when the worker leaves the list.
    _timer: DropGuard,
}

impl Idle {
    pub fn new(settings: config::Workers) -> Self {
        Self { settings, state: Mutex::default() }
    }

    pub async fn take(&self, conversation: &Conversation) -> Option<Worker> {
        loop {
            let arrival = {
                let mut state = self.state();
                match state.remove(|parked| parked.conversation.as_ref() == Some(conversation)) {
                    Some(parked) if parked.worker.is_linked() => return Some(parked.worker),
                    Some(dead) => drop(state.retire(dead.worker, dead.conversation)),
                    None => {}
                }
                let mut in_transit = state.in_transit.iter().filter(|(_, done)| !done.is_cancelled());
                in_transit.find(|(other, _)| other == conversation)?.1.clone()
            };
            arrival.cancelled().await;
        }
    }

    pub fn park(self: &Arc<Self>, worker: Worker, conversation: Option<Conversation>) {
        let mut state = self.state();
        if !worker.is_linked() || (conversation.is_none() && !worker.left_running) {
            return drop(state.retire(worker, conversation));
        }
        // Those in the middle of a turn have limits of their own, so that passing chats cannot push them out.
        let awaits_results = worker.awaits_results;
        let (most, time) = match awaits_results {
            true => (self.settings.max_waiting, self.settings.result_wait.get()),
            false => (self.settings.max_idle, self.settings.idle.get()),
        };
        let timer = CancellationToken::new();
        tokio::spawn(Arc::clone(self).expire(worker.name(), time, worker.link_closed(), timer.clone()));
        state.parked.push(Parked { worker, conversation, _timer: timer.drop_guard() });
        let workers = state.parked.iter().map(|parked| &parked.worker).enumerate();
        let alike = workers.filter(|(_, worker)| worker.awaits_results == awaits_results);
        let stake =
            |worker: &Worker| Stake { is_named: worker.has_named_session, has_work: worker.left_running };
        let alike = Vec::from_iter(alike.map(|(index, worker)| (index, stake(worker))));
        if alike.len() > most
            && let Some(index) = eviction::order(alike, most).next()
        {
            let evicted = state.parked.remove(index);
            self.displace(&mut state, evicted);
        }
    }

    pub fn count(&self) -> usize {
        self.state().parked.len()
    }

    pub fn dismiss(&self, conversation: &Conversation) {
        let mut state = self.state();
        if let Some(parked) = state.remove(|parked| parked.conversation.as_ref() == Some(conversation)) {
            state.retire(parked.worker, parked.conversation);
        }
    }

    /// If an idle worker is in this container: what evicting it would cost.
    pub fn tenant(&self, container: &str) -> Option<Stake> {
        self.state().parked.iter().find(|parked| parked.is_in(container)).map(|Parked { worker, .. }| Stake {
            is_named: worker.has_named_session,
            has_work: worker.left_running || worker.awaits_results,
        })
    }

    /// Gives the idle worker in this container time to end its CLI in good order.
    pub async fn evict(&self, container: &str) {
        let retired = {
            let mut state = self.state();
            let Some(parked) = state.remove(|parked| parked.is_in(container)) else { return };
            state.retire(parked.worker, parked.conversation)
        };
        let _ = retired.await;
    }

    pub fn adopt(self: &Arc<Self>, home: Home, session: Option<&Session>) {
        let conversation = session.map(|session| session.conversation.clone());
        let is_named = session.is_some_and(|session| !session.is_implicit);
        let transit = self.state().begin_transit(conversation.clone());
        let idle = Arc::clone(self);
        tokio::spawn(async move {
            let mut worker = Worker::reconnect(home).await;
            worker.has_named_session = is_named;
            idle.park(worker, conversation);
            drop(transit);
        });
    }

    async fn expire(
        self: Arc<Self>,
        name: String,
        time: Duration,
        died: CancellationToken,
        stopped: CancellationToken,
    ) {
        let _ = tokio::time::timeout(time, stopped.run_until_cancelled(died.cancelled())).await;
        let mut state = self.state();
        // Checked under the lock: the worker may have been taken and parked again meanwhile.
        if !stopped.is_cancelled()
            && let Some(parked) = state.remove(|parked| parked.worker.name() == name)
        {
            self.displace(&mut state, parked);
        }
    }

    /// A worker that waits for results loses only that turn, if earlier turns have left something running.
    fn displace(self: &Arc<Self>, state: &mut State, Parked { mut worker, conversation, .. }: Parked) {
        if !(worker.awaits_results && worker.left_running) {
            return drop(state.retire(worker, conversation));
        }
        let (idle, transit) = (Arc::clone(self), state.begin_transit(conversation.clone()));
        tokio::spawn(async move {
            worker.give_up_waiting().await;
            match worker.left_running && !worker.awaits_results {
                true => idle.park(worker, conversation),
                false => worker.retire().await,
            }
            drop(transit);
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Parked {
    fn is_in(&self, container: &str) -> bool {
        self.worker.container.as_deref() == Some(container)
    }
}

impl State {
    fn remove(&mut self, matches: impl FnMut(&Parked) -> bool) -> Option<Parked> {
        Some(self.parked.remove(self.parked.iter().position(matches)?))
    }

    fn retire(&mut self, worker: Worker, conversation: Option<Conversation>) -> JoinHandle<()> {
        let transit = self.begin_transit(conversation);
        tokio::spawn(async move {
            worker.retire().await;
            drop(transit);
        })
    }

    fn begin_transit(&mut self, conversation: Option<Conversation>) -> DropGuard {
        let done = CancellationToken::new();
        self.in_transit.retain(|(_, done)| !done.is_cancelled());
        self.in_transit.extend(conversation.map(|conversation| (conversation, done.clone())));
        done.drop_guard()
    }
}

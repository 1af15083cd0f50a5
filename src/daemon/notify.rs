//! What the daemon tells systemd. Without systemd, all of this does nothing.

use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;

use crate::runs::Runs;
use crate::store::Store;
use crate::terminal::Terminals;

const STATUS_PERIOD: Duration = Duration::from_secs(2);

pub fn ready(runs: Arc<Runs>, terminals: Arc<Terminals>, store: Store) {
    if std::env::var_os("NOTIFY_SOCKET").is_some() {
        tell(&[NotifyState::Ready, NotifyState::Status(&load(&runs, &terminals))]);
        tokio::spawn(keep_reporting(runs, terminals, store));
    }
}

pub fn stopping() {
    tell(&[NotifyState::Stopping]);
}

pub fn refused(why: &str) {
    tell(&[NotifyState::Status(&why.replace('\n', " "))]);
}

async fn keep_reporting(runs: Arc<Runs>, terminals: Arc<Terminals>, store: Store) {
    let period = sd_notify::watchdog_enabled().map_or(STATUS_PERIOD, |limit| STATUS_PERIOD.min(limit / 4));
    loop {
        tokio::time::sleep(period).await;
        match store.check().await {
            Ok(()) => tell(&[NotifyState::Watchdog, NotifyState::Status(&load(&runs, &terminals))]),
            Err(error) => refused(&error.to_string()),
        }
    }
}

fn load(runs: &Runs, terminals: &Terminals) -> String {
    let load = runs.load();
    let alive = terminals.list().iter().filter(|terminal| terminal.is_alive()).count();
    format!("runs: {} active, {} queued; terminals: {alive}", load.active, load.queued)
}

fn tell(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

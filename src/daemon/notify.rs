//! Sends systemd the daemon's state and watchdog pings. Without systemd, this does nothing.

use std::sync::Arc;
use std::time::Duration;

use sd_notify::NotifyState;

use crate::http::Api;
use crate::store::Store;

const STATUS_PERIOD: Duration = Duration::from_secs(2);

pub fn ready(api: Arc<Api>, store: Store) {
    if std::env::var_os("NOTIFY_SOCKET").is_some() {
        send(&[NotifyState::Ready, NotifyState::Status(&status_line(&api))]);
        tokio::spawn(keep_reporting(api, store));
    }
}

pub fn stopping() {
    send(&[NotifyState::Stopping]);
}

pub fn failed(why: &str) {
    send(&[NotifyState::Status(&why.replace('\n', " "))]);
}

async fn keep_reporting(api: Arc<Api>, store: Store) {
    let period = sd_notify::watchdog_enabled().map_or(STATUS_PERIOD, |limit| STATUS_PERIOD.min(limit / 4));
    loop {
        tokio::time::sleep(period).await;
        match store.check().await {
            Ok(()) => send(&[NotifyState::Watchdog, NotifyState::Status(&status_line(&api))]),
            Err(error) => failed(&error.to_string()),
        }
    }
}

fn status_line(api: &Api) -> String {
    let load = api.runs.load();
    let alive = api.terminals.list().iter().filter(|terminal| terminal.is_alive()).count();
    format!("runs: {} active, {} queued; terminals: {alive}", load.active, load.queued)
}

fn send(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd: {error}");
    }
}

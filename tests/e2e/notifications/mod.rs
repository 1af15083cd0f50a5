//! Webhooks and ntfy: what they are told, and that they are told it whatever happens.

mod content;
mod delivery;
mod ntfy;
mod receiver;
mod waiting;

pub use receiver::Receiver;

use crate::support::{Bridge, Setup, eventually};

const SETTINGS_FILE: &str = ".config/cli-bridge/config.toml";

fn pending(setup: &Setup) -> u32 {
    setup.database().query_row("SELECT count(*) FROM outbox", [], |row| row.get(0)).unwrap()
}

/// A run's notifications are stored with its end, so after this no more will come.
#[track_caller]
fn wait_until_all_is_delivered(bridge: &Bridge) {
    eventually("the outbox is empty", || pending(&bridge.setup) == 0);
}

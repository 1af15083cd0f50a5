//! Tells webhooks and ntfy when a run ends, fails or waits.
//!
//! The store fills the outbox. Each target has a `Sender` that empties its part, in the format of `webhook` or `ntfy`.

mod content;
mod ntfy;
mod sender;
mod webhook;

use anyhow::Context;
use tokio::sync::watch;

use self::sender::Sender;
use crate::config::Notifications;
use crate::store::Store;

/// Call this before any run can end.
pub async fn start(store: Store, Notifications { targets, public_url }: Notifications) -> anyhow::Result<()> {
    let subscriptions = targets.iter().map(|target| (target.name.clone(), target.subscription.clone()));
    let gone = store.set_notification_targets(subscriptions.collect()).await;
    for (name, pending) in gone.context("cannot store the targets of notifications")? {
        if pending > 0 {
            tracing::warn!(
                "notifications.{name} is no longer in the settings; dropped {pending} undelivered"
            );
        }
    }
    if targets.is_empty() {
        return Ok(());
    }
    let (wake_all, filled) = watch::channel(());
    for target in targets {
        tokio::spawn(Sender::new(store.clone(), target, public_url.clone()).keep_sending(filled.clone()));
    }
    tokio::spawn(async move {
        loop {
            store.outbox_filled.notified().await;
            wake_all.send_replace(());
        }
    });
    Ok(())
}

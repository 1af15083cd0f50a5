//! Tells webhooks and ntfy when a run ends, fails or waits.

use crate::config;
use crate::store::Store;

/// Call this before any run can end.
pub async fn start(_: Store, _: config::Notifications) -> anyhow::Result<()> {
    Ok(())
}

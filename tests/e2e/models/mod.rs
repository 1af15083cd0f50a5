//! Which backend a model's name leads to.

mod aliases;
mod fallback;
mod fallback_clis;
mod listing;
mod vendor_names;

use crate::support::{Bridge, passes};

/// A new key that may use only this model. The bridge needs a port of its own.
fn key_for(bridge: &Bridge, name: &str, model: &str) -> String {
    passes(bridge.setup.command().args(["keys", "create", name, "--model", model])).trim().into()
}

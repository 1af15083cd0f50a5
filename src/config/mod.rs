//! Typed settings. Each source overrides the one before it: defaults, the TOML file, `.env`, the environment, flags.
//!
//! `file` has the shape of the TOML file, `layers` applies the overrides, and `settings` builds the result.

mod aliases;
mod env_file;
mod file;
mod fingerprints;
mod flags;
mod harnesses;
mod jail;
mod keys;
mod kind;
mod layers;
mod model_names;
mod notifications;
mod own_address;
mod paths;
pub mod platform;
mod pool;
mod settings;
#[cfg(test)]
mod tests;
mod text_file;
mod tilde;
mod upstreams;
mod values;
mod variables;

pub use aliases::Alias;
pub use file::{
    Admission, Cad, Executor, Health, Http, Interactions, LoginMount, RunEvent, Runs, Sessions, Terminal,
    Units, Workers,
};
pub use flags::{Flags, Sources};
pub use harnesses::Harness;
pub use jail::Jail;
pub use keys::Key;
pub use kind::{Containers, Kind, Parent, canonical_name};
pub use model_names::{harness_of_vendor, trim_model_id, vendor_of};
pub use notifications::{Endpoint, Notifications, Subscription, Target};
pub use paths::{locate_in_home, xdg_dir};
pub use pool::Pool;
pub use settings::{OWN_SOCKET, Origin, Settings};
pub use text_file::MISSING_CREDENTIAL;
pub use tilde::{expand_home, expand_home_in_arguments, expand_home_in_variables};
pub use upstreams::{BUILT_IN as PROVIDERS, SANDBOX, Upstream, Upstreams, key_variable};
pub use values::{Env, Secret};

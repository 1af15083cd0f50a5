//! Builds the jail that a worker starts its CLI in. [`layout`] has the rules, and `os::jail` enforces them.
//! Everything here blocks.

mod caches;
mod database;
mod handle;
#[rustfmt::skip]
mod known_paths;
mod layout;
mod login;
mod repository;
mod software;
mod transcripts;

pub use handle::Jail;
pub use known_paths::PATH_VARIABLES;
pub use login::{LoginDir, copy_account_file};

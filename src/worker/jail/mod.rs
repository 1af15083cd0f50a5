//! Builds the jail that a worker starts its CLI in. [`layout`] has the rules, and `os::jail` enforces them.
//! Everything here blocks.

mod caches;
mod cli_files;
mod database;
mod handle;
#[rustfmt::skip]
mod known_paths;
mod layout;
mod login;
mod repository;
mod secrets;
mod software;
mod transcripts;
mod working_dir;

pub use handle::Jail;
pub use known_paths::PATH_VARIABLES;
pub use login::{EMPTY_JSON, LoginDir, copy_account_file, forbidden_files};

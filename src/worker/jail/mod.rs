//! Builds the jail that a worker starts its CLI in. [`layout`] has the rules, and `os::jail` enforces them.
//! Everything here blocks.

mod caches;
mod cli_files;
mod database;
mod guards;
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

pub use guards::{GuardedDir, Guards, HiddenDir};
pub use handle::Jail;
pub use known_paths::{PATH_VARIABLES, SYSTEM};
pub use login::{EMPTY_JSON, LoginDir, copy_account_file, forbidden_files};
pub use repository::Repository;
pub use working_dir::worktree_around;

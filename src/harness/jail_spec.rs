//! What the daemon has decided about a CLI's jail. The worker builds the jail from it. Sent on the worker link.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::JailMode;

/// The directory in the state directory that has each conversation's private home.
pub const JAILS_DIR: &str = "jails";
/// The directory in the state directory that has the sessions' worktrees. Each one's name starts with its workspace's.
pub const WORKTREES_DIR: &str = "worktrees";
/// The directory beside a CLI's login that has each jailed conversation's transcripts, while its CLI runs.
pub const JAILED_TRANSCRIPTS_DIR: &str = ".cli-bridge";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct JailSpec {
    pub bubblewrap: PathBuf,
    /// Never `Off`.
    pub mode: JailMode,
    /// Whether the turn is the owner's, and not a key's.
    pub is_owners: bool,
    /// Whether the launch's `cwd` is a scratch directory.
    pub is_in_scratch_dir: bool,
    pub state_dir: PathBuf,
    /// The name of the conversation's scratch directory, which its other directories share.
    pub workspace: String,
    /// If set, the only part of `cwd` that is writable.
    pub root: Option<PathBuf>,
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// The bridge's state, settings, secrets and sockets.
    pub private_paths: Vec<PathBuf>,
    /// The directories and files of every other CLI and account.
    pub other_logins: Vec<PathBuf>,
    /// Sockets and directories that the daemon's environment names, such as that of the session bus.
    pub named_secrets: Vec<PathBuf>,
}

impl JailSpec {
    /// Holds what the conversation keeps between turns, besides its working directory.
    pub fn own_dir(&self) -> PathBuf {
        self.state_dir.join(JAILS_DIR).join(&self.workspace)
    }
}

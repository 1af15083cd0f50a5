//! What `cli-bridge jail` is told to set up. It is the same binary as its worker, so this is no released format.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::config::Env;

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    pub bubblewrap: PathBuf,
    /// Each directory comes before what is in it. No path or source has a link in it.
    pub mounts: Vec<(PathBuf, Mount)>,
    /// Links in writable directories that must not be replaced.
    pub pinned_links: Vec<PathBuf>,
    /// Added to the command's environment.
    pub env: Env,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mount {
    /// A file or directory of the host. One that is missing by then is left out.
    Bind {
        source: PathBuf,
        is_writable: bool,
    },
    /// An empty directory in memory.
    Tmpfs {
        is_writable: bool,
    },
    Link(PathBuf),
    Devices,
    Processes,
}

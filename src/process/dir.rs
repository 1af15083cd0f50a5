//! Whether a CLI can work in a directory that a client chose.

use std::path::Path;

use rustix::fs::Access as Mode;

/// Under the systemd units, the file system is read-only and `/tmp` is private.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    /// Outside the units, where what a CLI may write is no business of the bridge's.
    #[default]
    Unconfined,
    Read,
    Write,
}

/// An error is a message for the client, which starts with the path. Blocks.
pub fn check_dir(dir: &Path, access: Access) -> Result<(), String> {
    let mode = if access == Access::Write { Mode::WRITE_OK } else { Mode::EXISTS };
    // The `.` also tests that it is a directory, and may be entered.
    rustix::fs::access(dir.join("."), mode).map_err(|error| {
        let problem = format!("{} is not a directory the bridge can use: {error}", dir.display());
        match access {
            Access::Unconfined => problem,
            Access::Read | Access::Write => format!(
                "{problem}. The service can write only to its home and to the directories in the `workspaces` \
                 setting, if its user may. After adding one, run `nixos-rebuild switch` or `cli-bridge install`; \
                 after making one afresh, restart cli-bridge.service. For terminals, restart cli-bridge-tmux.service"
            ),
        }
    })
}

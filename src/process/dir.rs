//! The directories that CLIs work in.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use rustix::fs::Access as Mode;

use crate::platform::Platform;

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
                 setting, if its user may. After adding one, run `{}`; \
                 after making one afresh, restart cli-bridge.service. For terminals, restart cli-bridge-tmux.service",
                Platform::current().apply_command()
            ),
        }
    })
}

/// Even if a tool has made parts of it read-only, as Go does. Blocks.
pub fn remove_tree(dir: &Path) -> io::Result<()> {
    fs::remove_dir_all(dir).or_else(|_| {
        let mut waiting = vec![dir.to_owned()];
        while let Some(path) = waiting.pop() {
            if path.symlink_metadata()?.is_dir() {
                fs::set_permissions(&path, fs::Permissions::from_mode(0o700))?;
                waiting.extend(path.read_dir()?.flatten().map(|entry| entry.path()));
            }
        }
        fs::remove_dir_all(dir)
    })
}

#[cfg(test)]
#[test]
fn a_read_only_tree_is_removed_and_what_it_links_to_is_left() {
    // For this thread alone. With them, root could remove it anyway.
    let mut powers = rustix::thread::capabilities(None).unwrap();
    powers.effective = rustix::thread::CapabilitySet::empty();
    rustix::thread::set_capabilities(None, powers).unwrap();
    let home = tempfile::tempdir().unwrap();
    let [tree, inner, outside] = ["tree", "tree/cache", "outside"].map(|name| home.path().join(name));
    [&inner, &outside].into_iter().for_each(|dir| fs::create_dir_all(dir).unwrap());
    std::os::unix::fs::symlink(&outside, inner.join("link")).unwrap();
    [&inner, &outside]
        .into_iter()
        .for_each(|dir| fs::set_permissions(dir, fs::Permissions::from_mode(0o500)).unwrap());
    assert!(fs::remove_dir_all(&tree).is_err());
    remove_tree(&tree).unwrap();
    assert_eq!((tree.exists(), outside.metadata().unwrap().permissions().mode() & 0o777), (false, 0o500));
}

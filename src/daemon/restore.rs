//! Puts a backup in the place of a state directory's database.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Gid, Uid, geteuid};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::state_dir::{StateDir, database_in};
use crate::os::make_private_dir;
use crate::store::Store;

/// Calls `stop_daemon` only once the backup has proved sound. Returns where the old database is kept, if there was one.
pub fn restore_backup(
    state_dir: &Path,
    backup: &Path,
    stop_daemon: impl FnOnce() -> Result<()>,
) -> Result<Option<PathBuf>> {
    let stage = || {
        let (database, found) = (database_in(state_dir), backup.metadata()?);
        ensure!(found.is_file(), "it is not a regular file");
        let is_database =
            database.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (found.dev(), found.ino()));
        ensure!(!is_database, "it is the database itself");
        let (file, log) = (File::open(backup)?, File::open(format!("{}-wal", backup.display())).ok());
        make_private_dir(state_dir).with_context(|| format!("cannot make {}", state_dir.display()))?;
        as_owner_of(state_dir, || Store::stage_backup(database, file, log))
    };
    let staged =
        stage().with_context(|| format!("nothing was changed; cannot restore {}", backup.display()))?;
    stop_daemon()?;
    // The lock also keeps out a daemon that a socket starts meanwhile.
    let _state = StateDir::lock(state_dir.to_owned())?;
    as_owner_of(state_dir, || staged.commit())
}

/// Root works as the daemon's account, so that the daemon can use the new files, and a link that the account has left
/// there gives it none of root's rights.
pub(super) fn as_owner_of<T: Send>(dir: &Path, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    let found = dir.metadata()?;
    let (user, group) = (Uid::from_raw(found.uid()), Gid::from_raw(found.gid()));
    if user == geteuid() {
        return work();
    }
    ensure!(
        geteuid().is_root(),
        "{} belongs to another account; run this as that one, or root",
        dir.display()
    );
    let as_owner = move || {
        set_thread_groups(&[])?;
        set_thread_res_gid(group, group, group)?;
        set_thread_res_uid(user, user, user)?;
        work()
    };
    std::thread::scope(|scope| scope.spawn(as_owner).join()).map_err(|_| anyhow!("the restore has failed"))?
}

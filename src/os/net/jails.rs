//! Tells whether a TCP connection comes from a jail. A jail shares the host's network and its owner's uid, so an agent
//! could otherwise ask the bridge for a turn with no jail.
//!
//! A connection counts as a jail's unless something proves otherwise: its socket was made in a cgroup that has no jail,
//! or a process outside every jail holds it. An agent can hide its socket, but it cannot fake either proof.
//! Everything here blocks.

use std::collections::HashMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::diag::Socket;
use super::holders::{holds, pids};

/// The second is that of a machine that also has version 1.
const CGROUP_ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
/// A file in a jail's directory, with the path of its cgroup.
const RECORD: &str = "cgroup";
const MAX_CGROUPS: usize = 20_000;

pub struct Jails {
    /// Holds a directory for each worker, and that holds `jail_dir` if the worker has made a jail.
    pub(super) workers: PathBuf,
    jail_dir: &'static str,
    /// By id, each cgroup's path below the root.
    cgroups: Mutex<HashMap<u64, PathBuf>>,
    /// The process that held the last socket, which is likely to hold the next.
    last_client: Mutex<Option<u32>>,
}

/// Call before a jail is made. `dir` must last until all of its processes are dead.
pub fn record_jail(dir: &Path) -> io::Result<()> {
    let own = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let path = own.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or("/");
    fs::write(dir.join(RECORD), path)
}

/// The paths of the Unix sockets that programs in this network namespace have bound.
pub fn listening_unix_sockets() -> io::Result<Vec<PathBuf>> {
    let table = fs::read("/proc/net/unix")?;
    let table = String::from_utf8_lossy(&table);
    let mut paths =
        Vec::from_iter(table.lines().filter_map(|line| Some(line.get(line.find(" /")? + 1..)?.into())));
    paths.sort();
    paths.dedup();
    Ok(paths)
}

impl Jails {
    pub fn new(workers: PathBuf, jail_dir: &'static str) -> Self {
        Self { workers, jail_dir, cgroups: Mutex::default(), last_client: Mutex::default() }
    }

    /// `socket` is `None` if it has been reset since it connected.
    pub(super) fn may_hold(&self, socket: Option<Socket>) -> bool {
        let Ok(jailed) = self.jailed_cgroups() else { return true };
        if jailed.is_empty() {
            return false;
        }
        let Some(socket) = socket else { return true };
        let cgroup = socket.cgroup.and_then(|id| self.find_cgroup(id));
        if cgroup.is_some_and(|path| !jailed.iter().any(|jailed| path.starts_with(jailed))) {
            return false;
        }
        let last = *self.last_client.lock();
        let mut likely_first = last.into_iter().chain(std::iter::once_with(pids).flatten());
        let holder = likely_first.find(|pid| is_outside(*pid) && holds(*pid, socket.inode));
        holder.inspect(|pid| *self.last_client.lock() = Some(*pid)).is_none()
    }

    fn jailed_cgroups(&self) -> io::Result<Vec<PathBuf>> {
        let mut paths = Vec::new();
        for worker in fs::read_dir(&self.workers)? {
            match fs::read_to_string(worker?.path().join(self.jail_dir).join(RECORD)) {
                Ok(path) => paths.push(path.into()),
                Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(paths)
    }

    /// A cgroup's id is the inode of its directory.
    fn find_cgroup(&self, id: u64) -> Option<PathBuf> {
        let mut known = self.cgroups.lock();
        if !known.contains_key(&id) {
            let root = CGROUP_ROOTS
                .into_iter()
                .map(Path::new)
                .find(|root| root.join("cgroup.controllers").exists())?;
            *known = HashMap::from([(root.metadata().ok()?.ino(), PathBuf::from("/"))]);
            let mut unread = vec![PathBuf::new()];
            while let Some(dir) = unread.pop().filter(|_| known.len() < MAX_CGROUPS) {
                let entries = fs::read_dir(root.join(&dir)).into_iter().flatten().flatten();
                for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
                    let path = dir.join(entry.file_name());
                    known.insert(entry.ino(), Path::new("/").join(&path));
                    unread.push(path);
                }
            }
        }
        known.get(&id).cloned()
    }
}

/// Every jail has both namespaces to itself, and cannot leave either.
fn is_outside(pid: u32) -> bool {
    ["pid", "user"].iter().any(|kind| {
        let [own, other] =
            ["self", &pid.to_string()].map(|it| fs::read_link(format!("/proc/{it}/ns/{kind}")).ok());
        own.is_some() && own == other
    })
}

//! The other end of a connection: its account, and how much it has yet to read.

use std::ffi::CStr;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::{fs, io};

use parking_lot::Mutex;
use tokio::net::{TcpStream, UnixStream};

use super::Jails;
use super::diag::{Diag, Socket};
use super::holders::{holds, is_named, lineage, pids, variable};
use crate::model::is_key;

/// The name that a worker gives its own process.
pub const WORKER_NAME: &CStr = c"bridge-worker";
const USUAL_OVERFLOW_ID: u32 = 65534;

/// Identifies a connection in `sock_diag` queries.
#[derive(Clone, Copy)]
pub enum SocketId {
    Tcp { own: SocketAddr, peer: SocketAddr },
    Unix { inode: u32 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Peer {
    Account(u32),
    /// An account that has no id in the daemon's user namespace.
    Unmapped,
    /// The peer has closed its end, or is in another network namespace, or the kernel has no `sock_diag`.
    Unknown,
}

/// Finds the accounts of peers.
pub struct Peers {
    /// A `sock_diag` socket that systemd opened outside a user service's namespace, so it sees the real uids.
    inherited: Option<Mutex<Diag>>,
    /// In a user namespace, the ids that the kernel reports for any account or group that is not mapped.
    overflow_uid: Option<u32>,
    overflow_gid: Option<u32>,
    jails: Jails,
}

impl SocketId {
    pub fn of_tcp(stream: &TcpStream) -> io::Result<Self> {
        Ok(Self::Tcp { own: stream.local_addr()?, peer: stream.peer_addr()? })
    }

    pub fn of_unix(stream: &UnixStream) -> io::Result<Self> {
        Ok(Self::Unix { inode: rustix::fs::fstat(stream)?.st_ino.try_into().map_err(io::Error::other)? })
    }

    /// Bytes that were written but have not reached the peer, and that a close may lose. 0 if that is not known.
    pub fn unsent(self) -> u64 {
        let Self::Tcp { own, peer } = self else { return 0 };
        Diag::open().and_then(|mut diag| diag.tcp(own, peer)).map_or(0, |socket| socket.unsent.into())
    }

    /// Bytes that were written, and that the peer has not read. Another machine's buffers count as read.
    pub(super) fn unread(self) -> u64 {
        let peer = Diag::open().and_then(|mut diag| self.peer(&mut diag));
        self.unsent() + peer.map_or(0, |socket| u64::from(socket.unread))
    }

    fn peer(self, diag: &mut Diag) -> io::Result<Socket> {
        match self {
            Self::Tcp { own, peer } => diag.tcp(peer, own),
            Self::Unix { inode } => diag.unix_peer(inode),
        }
    }
}

impl Peers {
    /// `inherited` is a `NETLINK_SOCK_DIAG` socket.
    pub fn new(inherited: Option<OwnedFd>, jails: Jails) -> Self {
        Self {
            inherited: inherited.map(|socket| Mutex::new(Diag(socket))),
            overflow_uid: overflow_id("uid"),
            overflow_gid: overflow_id("gid"),
            jails,
        }
    }

    pub fn of_tcp(&self, stream: &TcpStream) -> Peer {
        let uid = SocketId::of_tcp(stream).ok().and_then(|id| self.owner_of_peer(id));
        // After a reset, someone else may have connected from the same port, and the answer would be about them.
        self.name(uid.filter(|_| stream.peer_addr().is_ok()))
    }

    pub fn of_unix(&self, stream: &UnixStream) -> Peer {
        match self.name(stream.peer_cred().ok().map(|credentials| credentials.uid())) {
            Peer::Unmapped => self.name(SocketId::of_unix(stream).ok().and_then(|id| self.owner_of_peer(id))),
            peer => peer,
        }
    }

    /// Whether a TCP connection of the daemon's own account may come from a jail. Blocks.
    pub fn may_be_jailed(&self, id: SocketId) -> bool {
        self.jails.may_hold(self.find_peer(id))
    }

    /// Whether a TCP connection comes from a process that one of this daemon's workers started. Such a process has its
    /// worker's name in the variable `mark`. It can remove that, so this shows a mistake and stops no attack. Blocks.
    pub fn is_from_a_worker(&self, id: SocketId, mark: &str) -> bool {
        let (SocketId::Tcp { .. }, Some(socket)) = (id, self.find_peer(id)) else { return false };
        pids().any(|pid| self.is_marked(pid, mark) && holds(pid, socket.inode))
    }

    /// Like [`Self::is_from_a_worker`], for any socket, and also if the process has removed `mark`. A worker adopts its
    /// orphans, so the process is still below the worker, whose CLI has the mark. Blocks.
    pub fn is_below_a_worker(&self, id: SocketId, mark: &str) -> bool {
        let Some(socket) = self.find_peer(id) else { return false };
        let marked = Vec::from_iter(pids().filter(|pid| self.is_marked(*pid, mark)));
        let workers = marked.iter().flat_map(|pid| lineage(*pid).find(|pid| is_named(*pid, WORKER_NAME)));
        let roots = Vec::from_iter(marked.iter().copied().chain(workers));
        !roots.is_empty()
            && pids().any(|pid| lineage(pid).any(|it| roots.contains(&it)) && holds(pid, socket.inode))
    }

    fn is_marked(&self, pid: u32, mark: &str) -> bool {
        variable(pid, mark).is_some_and(|name| is_key(&name) && self.jails.workers.join(name).is_dir())
    }

    /// Whether `gid` is a real group, and not the placeholder for groups outside this user namespace.
    pub fn is_mapped_group(&self, gid: u32) -> bool {
        self.overflow_gid != Some(gid)
    }

    fn owner_of_peer(&self, id: SocketId) -> Option<u32> {
        self.find_peer(id)?.owner
    }

    fn find_peer(&self, id: SocketId) -> Option<Socket> {
        let socket = match &self.inherited {
            Some(diag) => id.peer(&mut diag.lock()),
            None => Diag::open().and_then(|mut diag| id.peer(&mut diag)),
        };
        socket.inspect_err(|error| tracing::debug!("cannot find a peer's socket: {error}")).ok()
    }

    fn name(&self, uid: Option<u32>) -> Peer {
        match uid {
            None => Peer::Unknown,
            Some(_) if uid == self.overflow_uid => Peer::Unmapped,
            Some(uid) => Peer::Account(uid),
        }
    }
}

/// `kind` is `uid` or `gid`. `None` where every id is mapped.
fn overflow_id(kind: &str) -> Option<u32> {
    let read = |path: String| fs::read_to_string(path).unwrap_or_default();
    let maps_all = read(format!("/proc/self/{kind}_map")).split_whitespace().eq(["0", "0", "4294967295"]);
    (!maps_all)
        .then(|| read(format!("/proc/sys/kernel/overflow{kind}")).trim().parse().unwrap_or(USUAL_OVERFLOW_ID))
}

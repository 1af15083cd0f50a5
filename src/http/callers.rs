//! Which of this machine's accounts may call when no bearer is set.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use crate::checkup::{Check, Grade};
use crate::net::{Peer, Peers};

/// A directory service that hangs must neither hold a request for long nor take every blocking thread.
const LOOKUP_TIME: Duration = Duration::from_secs(10);
static LOOKUPS: Semaphore = Semaphore::const_new(4);

const GROUP_MAY_WRITE: u32 = 0o020;

pub struct Callers {
    pub peers: Arc<Peers>,
    /// `http.allowed_users`.
    pub allowed: Vec<String>,
    /// A group that may open it can run commands already.
    pub terminal_socket: PathBuf,
}

enum Entry {
    User(u32),
    Group(u32),
}

impl Callers {
    /// The error is for the caller to read. Names are looked up each time, so a change to a group holds at once.
    pub(super) async fn admit(self: &Arc<Self>, peer: Peer) -> Result<(), String> {
        let uid = match peer {
            Peer::Account(uid) if uid == 0 || uid == rustix::process::geteuid().as_raw() => return Ok(()),
            Peer::Account(uid) => uid,
            Peer::Unmapped => return Err(unidentified("your account has no id in its user namespace")),
            Peer::Unknown => return Err(unidentified("the kernel does not name this connection's account")),
        };
        let callers = Arc::clone(self);
        let lookup = async {
            let permit = LOOKUPS.acquire().await;
            spawn_blocking(move || (callers.look_up(uid), permit).0).await
        };
        match timeout(LOOKUP_TIME, lookup).await {
            Ok(Ok(verdict)) => verdict,
            _ => Err(unidentified("looking up your account took too long")),
        }
    }

    /// For `doctor`.
    pub(super) async fn check(&self) -> Check {
        let check = |grade, detail: String| Check::new("callers", grade, detail);
        if !self.recognises_itself().await.unwrap_or(true) {
            let fix = "load the kernel's tcp_diag module, or set a bearer";
            return check(
                Grade::Failed,
                format!("every call over TCP is refused, since its account is unknown; {fix}"),
            );
        }
        let allowed = self.allowed.clone();
        let unknown = move || Vec::from_iter(allowed.into_iter().filter(|name| Entry::find(name).is_none()));
        match spawn_blocking(unknown).await.unwrap_or_default().join(", ") {
            unknown if unknown.is_empty() => {
                let always = ["the daemon's account", "root", "any group of the terminal socket"];
                let all = always.into_iter().chain(self.allowed.iter().map(String::as_str));
                check(Grade::Ok, Vec::from_iter(all).join(", "))
            }
            unknown => check(Grade::Warning, format!("http.allowed_users: this machine has no {unknown}")),
        }
    }

    async fn recognises_itself(&self) -> io::Result<bool> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (_client, (stream, _)) =
            tokio::try_join!(TcpStream::connect(listener.local_addr()?), listener.accept())?;
        Ok(matches!(self.peers.of_tcp(&stream), Peer::Account(_)))
    }

    /// Blocks.
    fn look_up(&self, uid: u32) -> Result<(), String> {
        let user = uzers::get_user_by_uid(uid);
        let groups = user.as_ref().and_then(uzers::User::groups).unwrap_or_default();
        let mut entries =
            self.terminal_group().into_iter().chain(self.allowed.iter().filter_map(|name| Entry::find(name)));
        let is_allowed = entries.any(|entry| match entry {
            Entry::User(allowed) => allowed == uid,
            Entry::Group(allowed) => groups.iter().any(|group| group.gid() == allowed),
        });
        if is_allowed {
            return Ok(());
        }
        let name = user.map_or(uid.to_string(), |user| user.name().display().to_string());
        Err(format!(
            "the account {name} may not call the bridge; add \"{name}\" to http.allowed_users, or set a bearer"
        ))
    }

    fn terminal_group(&self) -> Option<Entry> {
        let socket = fs::metadata(&self.terminal_socket).ok()?;
        let is_shared = socket.mode() & GROUP_MAY_WRITE != 0 && self.peers.is_mapped_group(socket.gid());
        is_shared.then_some(Entry::Group(socket.gid()))
    }
}

impl Entry {
    /// Blocks.
    fn find(name: &str) -> Option<Self> {
        match name.strip_prefix('@') {
            Some(group) => uzers::get_group_by_name(group).map(|group| Self::Group(group.gid())),
            None => {
                uzers::get_user_by_name(name).map(|user| user.uid()).or(name.parse().ok()).map(Self::User)
            }
        }
    }
}

fn unidentified(why: &str) -> String {
    format!("the bridge cannot check you against http.allowed_users, since {why}; set a bearer")
}

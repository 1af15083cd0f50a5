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

use super::principal::{AuthError, Authentication, Principal};
use crate::admin::checks::{Check, Grade};
use crate::os::net::{Peer, Peers};

/// A directory service that hangs must neither hold a request for long nor take every blocking thread.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
static LOOKUPS: Semaphore = Semaphore::const_new(4);

const GROUP_MAY_WRITE: u32 = 0o020;

pub struct LocalAccounts {
    pub peers: Arc<Peers>,
    /// `http.allowed_users`.
    pub allowed: Vec<String>,
    /// A group that may open this socket can already run commands, so it is allowed too.
    pub terminal_socket: PathBuf,
}

enum Entry {
    User(u32),
    Group(u32),
}

impl LocalAccounts {
    /// Names are looked up for each request, so a change to a group takes effect at once.
    pub(super) async fn authenticate(self: &Arc<Self>, peer: Peer) -> Authentication {
        let unknown = |why| Err(AuthError::AccountUnknown(why));
        let uid = match peer {
            Peer::Account(uid) => uid,
            Peer::Unmapped => return unknown("your account has no id in its user namespace"),
            Peer::Unknown => return unknown("the kernel does not name this connection's account"),
        };
        if uid == 0 || uid == rustix::process::geteuid().as_raw() {
            return Ok(Principal::Account { uid });
        }
        let accounts = Arc::clone(self);
        let lookup = async {
            let permit = LOOKUPS.acquire().await;
            spawn_blocking(move || (accounts.look_up(uid), permit).0).await
        };
        match timeout(LOOKUP_TIMEOUT, lookup).await {
            Ok(Ok(authentication)) => authentication,
            _ => unknown("looking up your account took too long"),
        }
    }

    /// `doctor`'s check that callers can be identified, and that the allowed names exist.
    pub async fn check(&self) -> Check {
        let check = |grade, detail: String| Check::new("callers", grade, detail);
        if !self.recognises_itself().await.unwrap_or(true) {
            let problem = "every call over TCP is refused, since its account is unknown";
            let fix = "load the kernel's tcp_diag module, or set a bearer";
            return check(Grade::Failed, format!("{problem}; {fix}"));
        }
        let allowed = self.allowed.clone();
        let unknown = move || Vec::from_iter(allowed.into_iter().filter(|name| Entry::find(name).is_none()));
        let unknown = spawn_blocking(unknown).await.unwrap_or_default().join(", ");
        if !unknown.is_empty() {
            return check(Grade::Warning, format!("http.allowed_users: this machine has no {unknown}"));
        }
        let mut names = vec!["the daemon's account", "root", "any group of the terminal socket"];
        names.extend(self.allowed.iter().map(String::as_str));
        check(Grade::Ok, names.join(", "))
    }

    async fn recognises_itself(&self) -> io::Result<bool> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (_client, (stream, _)) =
            tokio::try_join!(TcpStream::connect(listener.local_addr()?), listener.accept())?;
        Ok(matches!(self.peers.of_tcp(&stream), Peer::Account(_)))
    }

    /// Looks up the account, and decides whether it may call. Blocks.
    fn look_up(&self, uid: u32) -> Authentication {
        let user = uzers::get_user_by_uid(uid);
        let groups = user.as_ref().and_then(uzers::User::groups).unwrap_or_default();
        let mut entries =
            self.terminal_group().into_iter().chain(self.allowed.iter().filter_map(|name| Entry::find(name)));
        let is_allowed = entries.any(|entry| match entry {
            Entry::User(allowed) => allowed == uid,
            Entry::Group(allowed) => groups.iter().any(|group| group.gid() == allowed),
        });
        if is_allowed {
            return Ok(Principal::Account { uid });
        }
        let name = user.map_or(uid.to_string(), |user| user.name().display().to_string());
        Err(AuthError::AccountNotAllowed(name))
    }

    fn terminal_group(&self) -> Option<Entry> {
        let socket = fs::metadata(&self.terminal_socket).ok()?;
        let is_shared = socket.mode() & GROUP_MAY_WRITE != 0 && self.peers.is_mapped_group(socket.gid());
        is_shared.then_some(Entry::Group(socket.gid()))
    }
}

impl Entry {
    /// Resolves an entry of `http.allowed_users`: a user, a uid or an `@group`. Blocks.
    fn find(name: &str) -> Option<Self> {
        match name.strip_prefix('@') {
            Some(group) => uzers::get_group_by_name(group).map(|group| Self::Group(group.gid())),
            None => {
                uzers::get_user_by_name(name).map(|user| user.uid()).or(name.parse().ok()).map(Self::User)
            }
        }
    }
}

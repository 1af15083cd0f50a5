//! `cli-bridge jail`: reads a [`Plan`], and replaces itself with bubblewrap, which runs the command.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result};
use landlock::{Ruleset, RulesetAttr, Scope};
use rustix::io::FdFlags;

use super::pin;
use super::plan::{Mount, Plan};
use crate::os::no_follow;

/// There is no `--die-with-parent`, since a server that the CLI started outlives the CLI. There is no `--new-session`,
/// since a worker has no terminal, and that of `claude-tui` is the CLI's own.
pub(super) const ISOLATION: [&str; 5] =
    ["--unshare-user", "--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"];

/// Returns only if it fails.
pub fn run(plan: &Path, command: &[OsString]) -> Result<()> {
    let plan: Plan =
        serde_json::from_slice(&fs::read(plan).context("this subcommand is for a worker to start")?)?;
    let mut bubblewrap = Command::new(&plan.bubblewrap);
    bubblewrap.args(ISOLATION).envs(&plan.env);
    // Root needs this to map its id in a sandbox of the CLI's own. It can already make a file that runs as root.
    if rustix::process::geteuid().is_root() {
        bubblewrap.args(["--cap-add", "CAP_SETFCAP"]);
    }
    // First, so that it gets a low descriptor, which is all that a shell can name.
    let pinner = (!plan.pinned_links.is_empty()).then(|| pin::start(&plan.pinned_links)).transpose()?;

    let mut sources = Vec::new();
    for (path, mount) in &plan.mounts {
        let added = add_mount(&mut bubblewrap, path, mount);
        sources.extend(added.with_context(|| format!("cannot put {} in the jail", path.display()))?);
    }
    if plan.mounts.first().is_none_or(|(path, _)| path != Path::new("/")) {
        bubblewrap.args(["--remount-ro", "/"]);
    }
    // Without this, bubblewrap would quietly start in the home if the directory were missing.
    let cwd = env::current_dir()?;
    let as_spelled = env::var_os("PWD").filter(|dir| super::resolve(dir.as_ref()) == cwd);
    bubblewrap.arg("--chdir").arg(as_spelled.unwrap_or(cwd.into())).arg("--");
    bubblewrap.args(pinner.iter().flat_map(pin::waiting_command)).args(command);

    for inherited in sources.iter().chain(&pinner) {
        rustix::io::fcntl_setfd(inherited, FdFlags::empty())?;
    }
    leave_session_keyring();
    // Abstract sockets, such as X11's, have no path to hide. A kernel before 6.12 ignores this.
    Ruleset::default().scope(Scope::AbstractUnixSocket | Scope::Signal)?.create()?.restrict_self()?;
    Err(bubblewrap.exec()).with_context(|| format!("cannot start {}", plan.bubblewrap.display()))
}

/// Returns the descriptor that the arguments name, if any.
fn add_mount(bubblewrap: &mut Command, path: &Path, mount: &Mount) -> io::Result<Option<OwnedFd>> {
    let mut add = |words: &[&dyn AsRef<OsStr>]| _ = bubblewrap.args(words).arg(path);
    match mount {
        Mount::Bind { source, is_writable } => {
            // Given a path, bubblewrap would follow a link that another agent has put there since the plan was made.
            let source = match no_follow::handle_at(source) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                source => source?,
            };
            add(&[
                if *is_writable { &"--bind-fd" } else { &"--ro-bind-fd" },
                &source.as_raw_fd().to_string(),
            ]);
            return Ok(Some(source));
        }
        // A mode costs less than a read-only mount, and an agent that changes it still writes only to memory.
        Mount::Tmpfs { is_writable } => {
            add(&[&"--perms", if *is_writable { &"0700" } else { &"0500" }, &"--tmpfs"])
        }
        Mount::Link(target) => add(&[&"--symlink", target]),
        Mount::Devices => add(&[&"--dev"]),
        Mount::Processes => add(&[&"--proc"]),
    }
    Ok(None)
}

/// The kernel's session keyring can hold tickets and tokens. Where the call is forbidden, the agent cannot use it either.
fn leave_session_keyring() {
    // SAFETY: a null name asks for a new keyring, and no memory is passed.
    #[allow(unsafe_code)]
    unsafe {
        libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, std::ptr::null::<libc::c_char>());
    }
}

//! A command and all that it starts: bounded in memory and disk, and ended together.

use std::ffi::OsString;
use std::io;
use std::process::{ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal};
use tokio::process::{Child, Command};

use super::log::Log;
use super::messages::Messages;
use super::scratch::Scratch;
use crate::process::{blocking, kill_all, members_of};

/// For each process.
pub const MAX_MEMORY_GIB: u64 = 2;
/// Above an artifact's limit, since it also applies to the memory that graphics drivers share.
const MAX_FILE_BYTES: u64 = 100_000_000;
/// So that turns go first.
const NICENESS: i32 = 5;
/// For an Xvfb outside the sandbox to take its lock out of the host's `/tmp`.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

pub const SHELL: &str = "/bin/sh";
/// The kernel tells only the daemon's own child that the daemon has died, so that child ends the rest,
/// as [`Tree::end`] would.
const LEADER: &str = r#"
    exec 2>&1
    trap 'trap "" TERM; kill -TERM 0; command -p sleep 1; kill -KILL 0' USR2
    "$@" &
    wait $!"#;
const DAEMON_DIED: Signal = Signal::USR2;

pub struct Tree {
    leader: Child,
    group: Option<Pid>,
    messages: Messages,
}

impl Tree {
    /// Must be called on a thread that lives as long as the daemon, as the runtime's workers do.
    pub fn spawn(words: &[OsString], path: Option<&String>, scratch: &Scratch) -> io::Result<Self> {
        let mut command = Command::new(SHELL);
        command.args(["-c", LEADER, "render"]).args(words).current_dir(&scratch.dir);
        command.env_clear().envs(path.map(|path| ("PATH", path))).env("HOME", &scratch.dir);
        command.env("LC_ALL", "C.UTF-8").env("MESA_SHADER_CACHE_DISABLE", "true");
        let (messages, output) = Messages::pipe()?;
        command.stdin(Stdio::null()).stdout(output).stderr(Stdio::null());
        let daemon = rustix::process::getpid();
        // SAFETY: the closure only makes system calls; it neither allocates nor takes a lock.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(move || restrain(daemon));
        }
        let leader = command.spawn()?;
        let group = leader.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(Self { leader, group, messages })
    }

    /// A command that a signal killed has the exit code 128 plus the signal's number.
    pub async fn wait(&mut self, log: &mut Log) -> io::Result<ExitStatus> {
        while let Some(message) = self.messages.next().await? {
            log.take(&message);
        }
        self.leader.wait().await
    }

    /// Returns once nothing of it is alive.
    pub async fn end(mut self) -> io::Result<()> {
        // Fails when the group is already empty, which is the usual case.
        let ask_to_leave = |group: &Pid| rustix::process::kill_process_group(*group, Signal::TERM).is_ok();
        if let Some(group) = self.group.filter(ask_to_leave) {
            blocking(move || {
                let give_up = Instant::now() + EXIT_PATIENCE;
                while !members_of(group).is_empty() && Instant::now() < give_up {
                    thread::sleep(Duration::from_millis(5));
                }
                Ok(kill_all(|| members_of(group)))
            })
            .await?;
        }
        self.leader.wait().await.map(drop)
    }
}

/// Runs in the child, before the command.
fn restrain(daemon: Pid) -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::set_parent_process_death_signal(Some(DAEMON_DIED))?;
    if rustix::process::getppid() != Some(daemon) {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    for (resource, most) in
        [(Resource::Data, MAX_MEMORY_GIB << 30), (Resource::Fsize, MAX_FILE_BYTES), (Resource::Core, 0)]
    {
        let limit = Some(most.min(rustix::process::getrlimit(resource).current.unwrap_or(most)));
        rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    // Fails only if the daemon is nicer still.
    let _ = rustix::process::setpriority_process(None, NICENESS);
    Ok(())
}

//! Runs a command with limits on memory and file size, and kills it together with all that it starts.

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal};
use tokio::process::{Child, Command};

use super::log::Log;
use super::message_pipe::MessagePipe;
use crate::os::{blocking, group_members, kill_all};

/// The limit applies to each process.
pub const MAX_MEMORY_GIB: u64 = 2;
/// Above an artifact's limit, since it also applies to the memory that graphics drivers share.
const MAX_FILE_BYTES: u64 = 100_000_000;
/// Gives priority to turns.
const NICENESS: i32 = 5;
/// Time for an Xvfb that runs outside the sandbox to remove its lock file from the host's `/tmp`.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

pub const SHELL: &str = "/bin/sh";
/// The kernel tells only the daemon's own child that the daemon has died, so that child is a shell which then
/// kills the rest, as [`ProcessTree::kill`] would.
const LEADER_SCRIPT: &str = r#"
    exec 2>&1
    trap 'trap "" TERM; kill -TERM 0; command -p sleep 1; kill -KILL 0' USR2
    "$@" &
    wait $!"#;
const DAEMON_DIED: Signal = Signal::USR2;

pub struct ProcessTree {
    leader: Child,
    group: Option<Pid>,
    messages: MessagePipe,
}

impl ProcessTree {
    /// Must be called on a thread that lives as long as the daemon, as the runtime's workers do.
    pub fn spawn(args: &[OsString], path: Option<&String>, dir: &Path) -> io::Result<Self> {
        let mut command = Command::new(SHELL);
        command.args(["-c", LEADER_SCRIPT, "render"]).args(args).current_dir(dir);
        command.env_clear().envs(path.map(|path| ("PATH", path))).env("HOME", dir);
        command.env("LC_ALL", "C.UTF-8").env("MESA_SHADER_CACHE_DISABLE", "true");
        let (messages, output) = MessagePipe::pipe()?;
        command.stdin(Stdio::null()).stdout(output).stderr(Stdio::null());
        let daemon = rustix::process::getpid();
        // SAFETY: the closure only makes system calls; it neither allocates nor takes a lock.
        #[allow(unsafe_code)]
        unsafe {
            command.pre_exec(move || apply_limits(daemon));
        }
        let leader = command.spawn()?;
        let group = leader.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok(Self { leader, group, messages })
    }

    /// A command that a signal killed has the exit code 128 plus the signal's number.
    pub async fn wait(&mut self, log: &mut Log) -> io::Result<ExitStatus> {
        while let Some(message) = self.messages.next().await? {
            log.add(&message);
        }
        self.leader.wait().await
    }

    /// Returns once every process in the group is dead.
    pub async fn kill(mut self) -> io::Result<()> {
        // Fails when the group is already empty, which is the usual case.
        let terminate = |group: &Pid| rustix::process::kill_process_group(*group, Signal::TERM).is_ok();
        if let Some(group) = self.group.filter(terminate) {
            blocking(move || {
                let deadline = Instant::now() + EXIT_TIMEOUT;
                while !group_members(group).is_empty() && Instant::now() < deadline {
                    thread::sleep(Duration::from_millis(5));
                }
                kill_all(|| group_members(group));
                Ok(())
            })
            .await?;
        }
        self.leader.wait().await.map(drop)
    }
}

/// Runs in the child, before the command.
fn apply_limits(daemon: Pid) -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::set_parent_process_death_signal(Some(DAEMON_DIED))?;
    if rustix::process::getppid() != Some(daemon) {
        return Err(io::ErrorKind::BrokenPipe.into());
    }
    for (resource, max) in
        [(Resource::Data, MAX_MEMORY_GIB << 30), (Resource::Fsize, MAX_FILE_BYTES), (Resource::Core, 0)]
    {
        let limit = Some(max.min(rustix::process::getrlimit(resource).current.unwrap_or(max)));
        rustix::process::setrlimit(resource, Rlimit { current: limit, maximum: limit })?;
    }
    // Fails only if the daemon's own priority is already lower.
    let _ = rustix::process::setpriority_process(None, NICENESS);
    Ok(())
}

//! Finds and kills processes, by reading `/proc`. Everything here blocks.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal};
use rustix::time::{ClockId, clock_gettime};

/// A process stuck in the kernel, or run through `sudo`, cannot be killed; waiting longer will not help.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Process {
    pub pid: Pid,
    parent: Option<Pid>,
    pub group: Option<Pid>,
    pub session: Option<Pid>,
    pub started_at: Ticks,
    is_bubblewrap: bool,
}

/// Time since boot in clock ticks, the unit in which the kernel records a process's start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Ticks(u64);

impl Process {
    /// Parses `/proc/PID/stat`. Returns `None` for a process that is dead and only waits to be reaped.
    pub fn parse(stat: &str) -> Option<Self> {
        // The name, in brackets, may itself hold brackets and spaces. Fields are numbered as in proc(5).
        let fields: Vec<&str> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let field = |number: usize| fields.get(number - 3).copied();
        let parse_pid = |text: &str| text.parse().ok().filter(|pid| *pid > 0).and_then(Pid::from_raw);
        // A process whose first thread has exited shows as a zombie while the others run on.
        if matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1") {
            return None;
        }
        Some(Self {
            pid: parse_pid(stat.split(' ').next()?)?,
            parent: field(4).and_then(parse_pid),
            group: field(5).and_then(parse_pid),
            session: field(6).and_then(parse_pid),
            started_at: Ticks(field(22)?.parse().ok()?),
            is_bubblewrap: stat.contains(" (bwrap) "),
        })
    }

    /// Whether this is the first process of a jail made from this namespace. Killing it kills everything in that jail,
    /// and it exits by itself once it is alone there.
    pub fn is_jail_init(&self) -> bool {
        let depth = || nested_pids(rustix::process::getpid()).len();
        self.is_bubblewrap && matches!(&nested_pids(self.pid)[..], [outer @ .., 1] if outer.len() == depth())
    }
}

impl Ticks {
    pub const BOOT: Self = Self(0);

    pub fn now() -> Self {
        let uptime = clock_gettime(ClockId::Boottime);
        let per_second = rustix::param::clock_ticks_per_second();
        Self(
            uptime.tv_sec.cast_unsigned() * per_second
                + uptime.tv_nsec.cast_unsigned() * per_second / 1_000_000_000,
        )
    }
}

/// Every living descendant of this process. If it is a subreaper, that includes those whose parents have exited.
pub fn descendants() -> Vec<Process> {
    let mut children: HashMap<Option<Pid>, Vec<Process>> = HashMap::new();
    for process in pids().filter_map(read) {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&Some(rustix::process::getpid())).unwrap_or_default();
    let mut next = 0;
    while let Some(process) = found.get(next) {
        found.extend(children.remove(&Some(process.pid)).unwrap_or_default());
        next += 1;
    }
    found
}

/// The command that `pid` runs if it is bubblewrap, which passes no signal on. Otherwise `pid` itself.
pub fn wrapped_command(pid: Pid) -> Pid {
    let Some(mut current) = read(pid).filter(|process| process.is_bubblewrap) else { return pid };
    let all = Vec::from_iter(pids().filter_map(read));
    while current.is_bubblewrap {
        let children = all.iter().filter(|process| process.parent == Some(current.pid));
        // The command is the first process in its namespace, after bubblewrap's own.
        let Some(child) = children.min_by_key(|child| nested_pids(child.pid).last().copied()) else { break };
        current = *child;
    }
    current.pid
}

/// A process's id in each of its namespaces, from the outermost.
pub fn nested_pids(pid: Pid) -> Vec<u32> {
    let status = fs::read(format!("/proc/{}/status", pid.as_raw_nonzero())).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("NSpid:")).unwrap_or_default();
    ids.split_whitespace().flat_map(str::parse).collect()
}

/// Every living process of a process group.
pub fn group_members(group: Pid) -> Vec<Process> {
    pids().filter_map(read).filter(|process| process.group == Some(group)).collect()
}

/// Kills every process that was started with `name=value` in its environment, or as an argument.
pub fn kill_marked(name: &str, value: &str) {
    let mark = format!("{name}={value}");
    let has_mark = |pid: Pid| {
        let read = |file| fs::read(format!("/proc/{}/{file}", pid.as_raw_nonzero()));
        let mut lists = ["environ", "cmdline"].into_iter().flat_map(read);
        lists.any(|list| list.split(|byte| *byte == 0).any(|entry| entry == mark.as_bytes()))
    };
    // A dying process loses its environment before it closes its files, so marked processes are remembered.
    let mut seen = HashSet::new();
    kill_all(|| {
        let is_marked = |it: &Process| seen.contains(&(it.pid, it.started_at)) || has_mark(it.pid);
        let found = Vec::from_iter(pids().filter_map(read).filter(is_marked));
        seen.extend(found.iter().map(|it| (it.pid, it.started_at)));
        found
    });
}

/// Kills what `find` returns until it returns nothing, so a fork cannot outrun it.
pub fn kill_all(find: impl FnMut() -> Vec<Process>) {
    kill_all_by(find, |pids| signal(pids, Signal::KILL));
}

/// Errors are ignored: a process may have just exited, and one that cannot be signalled shows up in the next scan.
pub fn signal(pids: &[Pid], signal: Signal) {
    for pid in pids {
        let _ = rustix::process::kill_process(*pid, signal);
    }
}

/// Like [`kill_all`], with the caller's own way to kill, as for processes in a container.
pub fn kill_all_by(mut find: impl FnMut() -> Vec<Process>, kill: impl Fn(&[Pid])) {
    let deadline = Instant::now() + KILL_TIMEOUT;
    loop {
        let alive = find();
        if alive.is_empty() {
            break;
        }
        if Instant::now() > deadline {
            tracing::error!("some processes cannot be killed: {alive:?}");
            break;
        }
        kill(&Vec::from_iter(alive.iter().map(|process| process.pid)));
        thread::sleep(Duration::from_millis(2));
    }
}

fn pids() -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
}

fn read(pid: Pid) -> Option<Process> {
    Process::parse(&String::from_utf8_lossy(&fs::read(format!("/proc/{}/stat", pid.as_raw_nonzero())).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stat(state: &str, threads: u32) -> Option<Process> {
        let line = format!("9 (a) Z (b) {state} 7 8 8 0 -1 0 0 0 0 0 0 0 0 0 20 0 {threads} 0 1234 0 0");
        Process::parse(&line)
    }

    #[test]
    fn a_name_cannot_pose_as_other_fields() {
        let process = stat("S", 1).unwrap();
        assert_eq!(
            (process.parent, process.group, process.started_at),
            (Pid::from_raw(7), Pid::from_raw(8), Ticks(1234))
        );
    }

    #[test]
    fn a_zombie_is_dead_unless_it_has_threads_left() {
        assert!(stat("Z", 1).is_none());
        assert!(stat("Z", 3).is_some());
    }
}

//! One process of a CLI, and its pipes.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender, TrySendError};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions};

use super::executor::{Executor, Started};
use super::inputs::{Input, Inputs, Serial};
use crate::config::Env;
use crate::os::{self, Process, Ticks};
use crate::supervise::threads;

const MAX_LOG_LINE_BYTES: u64 = 4096;
const STDERR_TAIL_BYTES: usize = 2000;
/// How long to wait for the end of the CLI's standard error, which one of its children may hold open.
const STDERR_DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
/// How long a CLI has to save its session before it is killed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

static NEXT_SERIAL: AtomicU64 = AtomicU64::new(0);

pub struct Child {
    pub serial: Serial,
    executor: Rc<dyn Executor>,
    /// The worker's own child: the CLI itself, or the container engine's client for it.
    spawned: Pid,
    /// The CLI's process id where it runs, which is also its process group.
    pid: Pid,
    session: Pid,
    started_at: Ticks,
    /// The process groups of the CLI's terminal or MCP servers.
    pub other_groups: Vec<i32>,
    stdin: SyncSender<String>,
    stderr_tail: Arc<Mutex<VecDeque<u8>>>,
    /// Disconnects when standard error closes.
    stderr_open: Receiver<()>,
    pub exit: Option<ExitStatus>,
}

impl Child {
    pub fn spawn(
        executor: &Rc<dyn Executor>,
        words: &[String],
        env: &Env,
        cwd: &Path,
        inputs: &Inputs,
    ) -> io::Result<Self> {
        let (serial, started_at) = (NEXT_SERIAL.fetch_add(1, Ordering::Relaxed), executor.now());
        // `reap` waits for the child.
        let Started { mut child, pid, session } = executor.start(words, env, cwd)?;
        let (Some(stdin), Some(mut stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };

        let stdin = threads::write_lines(stdin)?;
        let stderr_tail = Arc::default();
        let (tail, (while_open, stderr_open)) = (Arc::clone(&stderr_tail), mpsc::sync_channel(0));
        let logged = inputs.clone();
        threads::spawn(move || {
            read_stderr(stderr, &tail, |line| drop(logged.send(Input::CliStderr(serial, line))));
            drop(while_open);
        })?;
        let inputs = inputs.clone();
        threads::spawn(move || {
            let mut buffer = vec![0; 64 * 1024];
            while let Ok(count @ 1..) = stdout.read(&mut buffer) {
                let _ = inputs.send(Input::CliOutput(serial, buffer[..count].to_vec()));
            }
            let _ = inputs.send(Input::CliOutputClosed(serial));
        })?;
        Ok(Self {
            serial,
            executor: Rc::clone(executor),
            spawned: Pid::from_child(&child),
            pid,
            session,
            started_at,
            other_groups: Vec::new(),
            stdin,
            stderr_tail,
            stderr_open,
            exit: None,
        })
    }

    /// Fails if the CLI has stopped reading. Its exit is no error here, since that is noticed elsewhere.
    pub fn write(&self, line: String) -> Result<(), TrySendError<String>> {
        match self.stdin.try_send(line) {
            Err(TrySendError::Disconnected(_)) => Ok(()),
            sent => sent,
        }
    }

    /// Closes the CLI's input once the queued lines are written.
    pub fn close_input(&mut self) {
        self.stdin = mpsc::sync_channel(0).0;
    }

    /// Counts every process that the CLI has started so far as part of the CLI.
    pub fn mark_descendants_as_helpers(&mut self) {
        let newer =
            self.executor.processes().into_iter().filter(|process| process.started_at >= self.started_at);
        self.other_groups.extend(newer.filter_map(|process| process.group).map(Pid::as_raw_pid));
    }

    /// Whether `process` is the CLI or a helper. Helpers stay in the CLI's session, while shell commands get their own.
    pub fn includes(&self, process: &Process) -> bool {
        process.session == Some(self.session)
            || process
                .group
                .is_some_and(|group| group == self.pid || self.other_groups.contains(&group.as_raw_pid()))
    }

    /// The end of the CLI's standard error. Call once it has exited.
    pub fn stderr_tail(&self) -> String {
        let _ = self.stderr_open.recv_timeout(STDERR_DRAIN_TIMEOUT);
        let tail = Vec::from(self.stderr_tail.lock().clone());
        String::from_utf8_lossy(&tail).trim().to_owned()
    }

    /// Kills the CLI and its helpers, with no time to save anything.
    pub fn kill(&self) {
        self.executor.kill(|other| self.includes(other));
    }

    /// Asks the CLI to exit, and then kills it and its helpers. What its shell commands left running stays.
    pub fn stop(&mut self) {
        if self.exit.is_none() {
            self.executor.terminate(self.pid);
        }
        self.close_input();
        let deadline = Instant::now() + EXIT_TIMEOUT;
        while self.exit.is_none() && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(2));
            reap(Some(self));
        }
        self.kill();
        if self.exit.is_none() {
            os::signal(&[self.spawned], Signal::KILL);
        }
        reap(None);
    }
}

/// Collects every child that has exited, adopted ones too, and records the status of `child` if it is among them.
pub fn reap(mut child: Option<&mut Child>) {
    while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
        if let Some(child) = child.as_deref_mut().filter(|child| child.spawned == pid) {
            child.exit = Some(ExitStatus::from_raw(status.as_raw()));
        }
    }
}

fn read_stderr(stderr: impl Read, tail: &Mutex<VecDeque<u8>>, on_line: impl Fn(String)) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    while let Ok(1..) = stderr.by_ref().take(MAX_LOG_LINE_BYTES).read_until(b'\n', &mut line) {
        on_line(String::from_utf8_lossy(&line).into_owned());
        let mut tail = tail.lock();
        tail.extend(line.drain(..));
        let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..excess);
    }
}

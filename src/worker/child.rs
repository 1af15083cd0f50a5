//! One process of a CLI, and its pipes.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions};

use super::inputs::{self, Input, Inputs, Serial};
use super::place::{Place, Started};
use crate::config::Env;
use crate::process::{self, Process, Ticks};

const MAX_UNREAD_LINES: usize = 256;
const MAX_LOG_LINE_BYTES: u64 = 4096;
const STDERR_TAIL_BYTES: usize = 2000;
/// For the end of its standard error, which a child of its may hold open.
const STDERR_PATIENCE: Duration = Duration::from_millis(500);
/// Time to save its session before it is killed.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Child {
    pub serial: Serial,
    place: Rc<dyn Place>,
    /// The worker's child: the CLI itself, or the engine's client for it.
    spawned: Pid,
    /// In its place. Also its process group.
    pid: Pid,
    session: Pid,
    born: Ticks,
    /// Those of its terminal or its MCP servers.
    pub other_groups: Vec<i32>,
    stdin: SyncSender<String>,
    stderr_tail: Arc<Mutex<VecDeque<u8>>>,
    stderr_open: Receiver<()>,
    pub exit: Option<ExitStatus>,
}

impl Child {
    pub fn spawn(
        serial: Serial,
        place: &Rc<dyn Place>,
        words: &[String],
        env: &Env,
        cwd: &Path,
        inputs: &Inputs,
    ) -> io::Result<Self> {
        let born = place.now();
        // `reap` waits for it.
        let Started { mut child, pid, session } = place.start(words, env, cwd)?;
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };

        let (lines, unwritten) = mpsc::sync_channel::<String>(MAX_UNREAD_LINES);
        process::threads::spawn(move || {
            drop(unwritten.iter().try_for_each(|line| stdin.write_all((line + "\n").as_bytes())))
        })?;
        let stderr_tail = Arc::default();
        let (tail, (while_open, stderr_open)) = (Arc::clone(&stderr_tail), mpsc::sync_channel(0));
        let logged = inputs.clone();
        process::threads::spawn(move || {
            follow_log(stderr, &tail, |line| drop(logged.send(Input::CliLog(serial, line))));
            drop(while_open);
        })?;
        inputs::watch_cli(serial, stdout, inputs.clone())?;
        Ok(Self {
            serial,
            place: Rc::clone(place),
            spawned: Pid::from_child(&child),
            pid,
            session,
            born,
            other_groups: Vec::new(),
            stdin: lines,
            stderr_tail,
            stderr_open,
            exit: None,
        })
    }

    /// `false` if it has stopped reading. One that has exited is noticed elsewhere.
    pub fn write(&self, line: String) -> bool {
        !matches!(self.stdin.try_send(line), Err(mpsc::TrySendError::Full(_)))
    }

    /// After what has been written.
    pub fn close_input(&mut self) {
        self.stdin = mpsc::sync_channel(0).0;
    }

    /// Counts all that it has started so far as part of it.
    pub fn claim_descendants(&mut self) {
        let newer = self.place.processes().into_iter().filter(|process| process.born >= self.born);
        self.other_groups.extend(newer.filter_map(|process| process.group).map(Pid::as_raw_pid));
    }

    /// A CLI's helpers stay in its session, while its shell commands get their own.
    pub fn is_part(&self, process: &Process) -> bool {
        process.session == Some(self.session)
            || process
                .group
                .is_some_and(|group| group == self.pid || self.other_groups.contains(&group.as_raw_pid()))
    }

    /// The end of its standard error, once it has exited.
    pub fn last_words(&self) -> String {
        let _ = self.stderr_open.recv_timeout(STDERR_PATIENCE);
        let tail = Vec::from(self.stderr_tail.lock().unwrap_or_else(PoisonError::into_inner).clone());
        String::from_utf8_lossy(&tail).trim().to_owned()
    }

    /// Gives it no time to save anything.
    pub fn kill(&self) {
        self.place.kill(|other| self.is_part(other));
    }

    /// Ends the process and its groups. What its shell commands left running stays.
    pub fn stop(&mut self) {
        if self.exit.is_none() {
            self.place.signal(&[self.pid], Signal::TERM);
        }
        self.close_input();
        let give_up = Instant::now() + EXIT_PATIENCE;
        while self.exit.is_none() && Instant::now() < give_up {
            thread::sleep(Duration::from_millis(2));
            reap(Some(self));
        }
        self.kill();
        if self.exit.is_none() {
            process::signal(&[self.spawned], Signal::KILL);
        }
        reap(None);
    }
}

/// Collects every child that has exited, adopted ones too, and notes it if `child` is among them.
pub fn reap(mut child: Option<&mut Child>) {
    while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
        if let Some(child) = child.as_deref_mut().filter(|child| child.spawned == pid) {
            child.exit = Some(ExitStatus::from_raw(status.as_raw()));
        }
    }
}

fn follow_log(stderr: impl Read, tail: &Mutex<VecDeque<u8>>, on_line: impl Fn(String)) {
    let (mut stderr, mut line) = (BufReader::new(stderr), Vec::new());
    while let Ok(1..) = stderr.by_ref().take(MAX_LOG_LINE_BYTES).read_until(b'\n', &mut line) {
        on_line(String::from_utf8_lossy(&line).into_owned());
        let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend(line.drain(..));
        let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..excess);
    }
}

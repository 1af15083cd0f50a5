//! One running CLI process and its driver.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::mpsc::{self, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions};

use super::Home;
use super::inputs::{self, Inputs, Serial};
use crate::harness::{Driver, Launch, Step};
use crate::process::{self, Process};
use crate::turn::Turn;

/// A CLI echoes whole prompts and answers, images included, on one line.
const MAX_LINE_BYTES: usize = 64 << 20;
const MAX_UNREAD_LINES: usize = 256;
const STDERR_TAIL_BYTES: usize = 2000;
/// Time to save its session before it is killed.
const EXIT_PATIENCE: Duration = Duration::from_secs(2);

pub struct Cli {
    pub serial: Serial,
    pub driver: Box<dyn Driver>,
    /// The CLI's own session id, once it has told.
    pub session: Option<String>,
    launch: Launch,
    /// Also its process group, which holds its MCP servers but not its shell commands.
    pid: Pid,
    /// Those of its terminal, if it has one.
    pub other_groups: Vec<i32>,
    stdin: SyncSender<String>,
    partial_line: Vec<u8>,
    stderr_tail: Arc<Mutex<VecDeque<u8>>>,
    exit: Option<ExitStatus>,
}

pub struct LineTooLong;

impl Cli {
    pub fn spawn(
        serial: Serial,
        launch: &Launch,
        resume: Option<&str>,
        first_turn: &Turn,
        home: &Home,
        inputs: &Inputs,
    ) -> io::Result<Self> {
        let startup = launch.startup(resume, first_turn);
        let relay =
            [process::own_command("pane-relay"), vec![home.terminal().display().to_string()]].concat();
        let mut command = process::command(if startup.is_in_terminal { &relay } else { &launch.command });
        command.args(startup.args).current_dir(&launch.cwd);
        command.envs(startup.default_env.iter().copied()).envs(&launch.env).env("PWD", &launch.cwd);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        process::tie_to_parent(&mut command);
        // `reap` waits for it.
        let mut child = command.spawn()?;
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            return Err(io::ErrorKind::BrokenPipe.into());
        };

        let (lines, unwritten) = mpsc::sync_channel::<String>(MAX_UNREAD_LINES);
        inputs::spawn(move || {
            drop(unwritten.iter().try_for_each(|line| stdin.write_all((line + "\n").as_bytes())))
        })?;
        let stderr_tail = Arc::default();
        let tail = Arc::clone(&stderr_tail);
        inputs::spawn(move || keep_tail(stderr, &tail))?;
        inputs::watch_cli(serial, stdout, inputs.clone())?;
        Ok(Self {
            serial,
            driver: startup.driver,
            session: None,
            launch: launch.clone(),
            pid: Pid::from_child(&child),
            other_groups: Vec::new(),
            stdin: lines,
            partial_line: Vec::new(),
            stderr_tail,
            exit: None,
        })
    }

    /// Whether `turn` of the session `resume` can go to this process.
    pub fn continues(&self, launch: &Launch, resume: Option<&str>, turn: &Turn) -> bool {
        let same_session = resume.is_some() && self.session.as_deref() == resume;
        self.exit.is_none() && same_session && self.launch == *launch && self.driver.can_take(turn)
    }

    /// `false` if the CLI has stopped reading. One that has exited is noticed elsewhere.
    pub fn write(&self, line: String) -> bool {
        !matches!(self.stdin.try_send(line), Err(mpsc::TrySendError::Full(_)))
    }

    /// Feeds the driver each line that `output` completes.
    pub fn read(&mut self, output: &[u8], steps: &mut Vec<Step>) -> Result<(), LineTooLong> {
        for piece in output.split_inclusive(|byte| *byte == b'\n') {
            self.partial_line.extend_from_slice(piece);
            if self.partial_line.len() > MAX_LINE_BYTES {
                return Err(LineTooLong);
            }
            if piece.ends_with(b"\n") {
                self.driver.read(&std::mem::take(&mut self.partial_line), steps);
            }
        }
        Ok(())
    }

    pub fn is_in_group(&self, process: &Process) -> bool {
        process
            .group
            .is_some_and(|group| group == self.pid || self.other_groups.contains(&group.as_raw_pid()))
    }

    pub fn has_exited(&self) -> bool {
        self.exit.is_some()
    }

    /// How it ended, with its last words.
    pub fn obituary(&self) -> String {
        let how = self.exit.map_or("closed its output".into(), process::how_it_ended);
        let tail = Vec::from(self.stderr_tail.lock().unwrap_or_else(PoisonError::into_inner).clone());
        match String::from_utf8_lossy(&tail).trim() {
            "" => how,
            last_words => format!("{how}: {last_words}"),
        }
    }

    /// Ends the process and its group. What its shell commands left running stays.
    pub fn stop(mut self) {
        if self.exit.is_none() {
            let _ = rustix::process::kill_process(self.pid, Signal::TERM);
        }
        self.stdin = mpsc::sync_channel(0).0;
        let give_up = Instant::now() + EXIT_PATIENCE;
        while self.exit.is_none() && Instant::now() < give_up {
            thread::sleep(Duration::from_millis(2));
            reap(Some(&mut self));
        }
        process::kill_all(|| {
            process::descendants().into_iter().filter(|other| self.is_in_group(other)).collect()
        });
        reap(None);
    }
}

/// Collects every child that has exited, adopted ones too, and notes it if `cli` is among them.
pub fn reap(mut cli: Option<&mut Cli>) {
    while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
        if let Some(cli) = cli.as_deref_mut().filter(|cli| cli.pid == pid) {
            cli.exit = Some(ExitStatus::from_raw(status.as_raw()));
        }
    }
}

fn keep_tail(mut stderr: impl Read, tail: &Mutex<VecDeque<u8>>) {
    let mut buffer = [0; 4096];
    while let Ok(count @ 1..) = stderr.read(&mut buffer) {
        let mut tail = tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.extend(&buffer[..count]);
        let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
        tail.drain(..excess);
    }
}

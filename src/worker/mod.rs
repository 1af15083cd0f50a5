//! The worker process: it owns one conversation's CLI, and finishes a turn with or without a daemon.
//!
//! There is no async runtime here. A few threads block on one source each and feed one loop.

mod child;
mod cli;
mod conversation;
mod home;
mod inputs;
pub mod link;
mod place;
pub mod relay;
mod spool;
mod stamp;
mod transcript;
mod watch;

use std::fs::{self, Permissions};
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::ops::ControlFlow;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::process::{self, threads};
use crate::turn::Outcome;
use conversation::Conversation;
pub use home::Home;
use inputs::{Input, Inputs, Serial};
use link::{Command, Hello, Settle};
pub use spool::Spool;
pub use stamp::Stamp;

const MAX_WAITING_INPUTS: usize = 16;

/// Serves the daemon at the other end of standard input, then any that connects later.
pub fn run() -> Result<()> {
    process::forbid_inspection().context("cannot protect the worker's memory")?;
    // Out of the daemon's session, so that Ctrl-C and a closed terminal pass it by.
    let _ = rustix::process::setsid();
    let _ = rustix::thread::set_name(c"bridge-worker");
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
        .context("cannot become a subreaper")?;

    let first_link = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let settle: Settle = threads::receive(&mut BufReader::new(&first_link))
        .context("this subcommand is for the daemon to start; try `cli-bridge serve`")?;
    let home = Home(settle.dir);
    let listener = process::with_short_path(&home.socket(), UnixListener::bind)
        .context("cannot listen for the daemon")?;
    fs::set_permissions(home.socket(), Permissions::from_mode(0o600))?;

    let (inputs, arrivals) = mpsc::sync_channel(MAX_WAITING_INPUTS);
    inputs::watch_signals(inputs.clone())?;
    inputs::watch_listener(listener, inputs.clone())?;
    let mut worker = Worker {
        conversation: Conversation::new(home.clone(), inputs.clone()),
        home,
        orphan_time: settle.orphan_time,
        inputs,
        link: None,
        links_opened: 0,
        run: None,
        orphaned_at: None,
    };
    worker.adopt(first_link);
    worker.serve(&arrivals);
    worker.leave()
}

struct Worker {
    home: Home,
    orphan_time: Duration,
    inputs: Inputs,
    conversation: Conversation,
    /// The newest link, whose serial is `links_opened`.
    link: Option<Link>,
    links_opened: Serial,
    /// The key of the last run started.
    run: Option<String>,
    /// Since when there has been neither a daemon nor a turn.
    orphaned_at: Option<Instant>,
}

struct Link {
    stream: Arc<UnixStream>,
    /// Whether it is being sent the last run's reports.
    following: bool,
}

impl Worker {
    fn serve(&mut self, arrivals: &Receiver<Input>) {
        while !self.conversation.is_over {
            self.conversation.spool.iter_mut().for_each(Spool::flush_patiently);
            self.note_if_orphaned();
            let leave_at = self
                .orphaned_at
                .filter(|_| !self.conversation.awaits_results())
                .map(|since| since + self.orphan_time);
            let now = Instant::now();
            let input = match self.conversation.deadline().into_iter().chain(leave_at).min() {
                // Checked before any input, so that a flood of output cannot put it off.
                Some(deadline) if deadline <= now && Some(deadline) == leave_at => return,
                Some(deadline) if deadline <= now => {
                    self.conversation.on_deadline();
                    continue;
                }
                Some(deadline) => arrivals.recv_timeout(deadline - now).ok(),
                None => arrivals.recv().ok(),
            };
            if input.is_some_and(|input| self.handle(input).is_break()) {
                return;
            }
        }
    }

    fn handle(&mut self, input: Input) -> ControlFlow<()> {
        match input {
            Input::Linked(stream) => self.adopt(stream),
            Input::Command(serial, command) if serial == self.links_opened => return self.obey(command),
            Input::Unlinked(serial) if serial == self.links_opened => self.unlink(),
            Input::Command(..) | Input::Unlinked(_) => {}
            Input::CliOutput(serial, output) => self.conversation.on_output(serial, &output),
            Input::CliOutputClosed(serial) => self.conversation.on_output_closed(serial),
            Input::CliLog(serial, line) => self.conversation.on_log(serial, &line),
            Input::Relayed(relay, line) => self.conversation.on_relayed(relay, &line),
            Input::ChildExited => self.conversation.on_child_exited(),
            Input::Terminate => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    fn obey(&mut self, command: Command) -> ControlFlow<()> {
        let is_last = |run: &String| self.run.as_ref() == Some(run);
        match command {
            Command::Prepare(spare) if self.run.is_none() => self.conversation.prepare(&spare),
            Command::Start { run, .. } | Command::Follow { run } if is_last(&run) => self.follow(),
            Command::Start { run, job } if !self.conversation.is_busy() => {
                self.conversation.start(&run, job);
                self.run = Some(run);
                if let Some(link) = &mut self.link {
                    link.following = false;
                }
                self.follow();
            }
            Command::Cancel { run } if is_last(&run) => self.conversation.stop(Outcome::Cancelled),
            Command::Prepare(_) | Command::Cancel { .. } => {}
            Command::Start { run, .. } | Command::Follow { run } => {
                tracing::error!(run, "the daemon and this worker disagree about which run it has");
                return ControlFlow::Break(());
            }
            Command::Quit => return ControlFlow::Break(()),
        }
        ControlFlow::Continue(())
    }

    /// Only one daemon can hold the state directory, so the newest link is the live one.
    fn adopt(&mut self, stream: UnixStream) {
        self.unlink();
        self.links_opened += 1;
        let stream = Arc::new(stream);
        let hello = Hello {
            version: link::VERSION,
            pid: rustix::process::getpid().as_raw_pid(),
            run: self.run.clone(),
            left_running: self.conversation.left_running,
            heeds_versions: true,
            awaits_results: self.conversation.awaits_results(),
            container: self.conversation.container().map(|container| container.name.clone()),
        };
        match inputs::greet(self.links_opened, Arc::clone(&stream), &hello, self.inputs.clone()) {
            Ok(()) => self.link = Some(Link { stream, following: false }),
            Err(error) => tracing::warn!("cannot greet a daemon: {error}"),
        }
    }

    fn unlink(&mut self) {
        if let Some(link) = self.link.take() {
            let _ = link.stream.shutdown(Shutdown::Both);
        }
    }

    fn follow(&mut self) {
        let (Some(link @ Link { following: false, .. }), Some(spool)) =
            (&mut self.link, &self.conversation.spool)
        else {
            return;
        };
        link.following = true;
        if let Err(error) = spool.copy_to(Arc::clone(&link.stream)) {
            tracing::error!("cannot send the run to the daemon: {error}");
            self.unlink();
        }
    }

    fn note_if_orphaned(&mut self) {
        if self.link.is_some() || self.conversation.is_busy() {
            self.orphaned_at = None;
        } else if self.orphaned_at.is_none() {
            self.orphaned_at = Some(Instant::now());
            if let Some(Err(error)) = self.conversation.spool.as_ref().map(Spool::sync) {
                tracing::error!("cannot sync the run's output: {error}");
            }
        }
    }

    fn leave(mut self) -> Result<()> {
        self.conversation.shut_down();
        if let Some(spool) = &mut self.conversation.spool {
            spool.flush().context("cannot write the run's end")?;
        }
        fs::remove_file(self.home.socket()).context("cannot remove the socket")
    }
}

//! Everything that can happen to a host, and the threads that wait for it.

use std::io::{self, BufReader, Read};
use std::mem::MaybeUninit;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;

use crate::turn::terminal::link::Command;
use crate::worker::{receive, spawn};

/// A hook's input holds a whole prompt.
const MAX_CALLBACK_BYTES: u64 = 256 << 20;
const CALLBACK_PATIENCE: Duration = Duration::from_secs(10);
/// The kernel merges what happens on the terminal meanwhile.
const TERMINAL_PAUSE: Duration = Duration::from_millis(50);

pub enum Input {
    Linked(UnixStream),
    /// With the number of its link.
    Command(u64, Command),
    Unlinked(u64),
    /// What was sent, and where the answer goes.
    Callback(Vec<u8>, UnixStream),
    /// The CLI drew something, or read keys.
    TerminalUsed {
        had_keys: bool,
    },
    ChildExited,
    /// Ctrl-Z.
    Suspend,
    Terminate,
}

pub type Inputs = SyncSender<Input>;

pub fn watch_signals(inputs: Inputs) -> io::Result<()> {
    // The last three come from the keyboard, and must not stop the host.
    let mut signals = Signals::new([SIGCHLD, SIGTERM, SIGHUP, SIGINT, SIGQUIT, SIGTSTP])?;
    spawn(move || {
        let _ = signals.forever().try_for_each(|signal| match signal {
            SIGCHLD => inputs.send(Input::ChildExited),
            SIGTERM | SIGHUP => inputs.send(Input::Terminate),
            SIGTSTP => inputs.send(Input::Suspend),
            _ => Ok(()),
        });
    })
}

pub fn watch_listeners([links, callbacks]: [UnixListener; 2], inputs: &Inputs) -> io::Result<()> {
    accept(links, inputs.clone(), |link| Some(Input::Linked(link)))?;
    accept(callbacks, inputs.clone(), |caller| {
        let mut message = Vec::new();
        caller.set_read_timeout(Some(CALLBACK_PATIENCE)).ok()?;
        caller.set_write_timeout(Some(CALLBACK_PATIENCE)).ok()?;
        (&caller).take(MAX_CALLBACK_BYTES).read_to_end(&mut message).ok()?;
        Some(Input::Callback(message, caller))
    })
}

fn accept(listener: UnixListener, inputs: Inputs, read: fn(UnixStream) -> Option<Input>) -> io::Result<()> {
    spawn(move || {
        for stream in listener.incoming() {
            match stream {
                Ok(stream) => drop(read(stream).map(|input| inputs.send(input))),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    thread::sleep(Duration::from_millis(100));
                }
            }
        }
    })
}

pub fn watch_link(number: u64, link: Arc<UnixStream>, inputs: Inputs) -> io::Result<()> {
    spawn(move || {
        let mut lines = BufReader::new(&*link);
        while let Ok(command) = receive(&mut lines) {
            let _ = inputs.send(Input::Command(number, command));
        }
        let _ = inputs.send(Input::Unlinked(number));
    })
}

/// Watching the terminal's device is what lets an idle host sleep.
pub fn watch_terminal(inputs: Inputs) -> io::Result<()> {
    let watcher = inotify::init(CreateFlags::CLOEXEC)?;
    inotify::add_watch(&watcher, "/proc/self/fd/0", WatchFlags::ACCESS | WatchFlags::MODIFY)?;
    spawn(move || {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(watcher, &mut buffer);
        let mut had_keys = false;
        loop {
            match events.next() {
                Ok(event) => had_keys |= event.events().contains(ReadFlags::ACCESS),
                Err(rustix::io::Errno::INTR) => continue,
                Err(_) => return,
            }
            if events.is_buffer_empty() {
                let _ = inputs.send(Input::TerminalUsed { had_keys: std::mem::take(&mut had_keys) });
                thread::sleep(TERMINAL_PAUSE);
            }
        }
    })
}

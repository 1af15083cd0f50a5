//! Everything that can happen to a host, and the threads that wait for it.

use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};

use super::dir::HostDir;
use crate::os;
use crate::supervise::threads::{self, accept, spawn};
use crate::supervise::{DaemonLink, LinkEvent};
use crate::terminal::link::Command;

/// A hook's input holds a whole prompt.
const MAX_CALLBACK_BYTES: u64 = 256 << 20;
const CALLBACK_TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two reports of the terminal's use. The kernel merges the events in between.
const TERMINAL_PAUSE: Duration = Duration::from_millis(50);

pub enum Input {
    Link(LinkEvent<Command>),
    /// The message of a hook or the editor, and the stream for the reply.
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

pub type InputSender = SyncSender<Input>;

pub fn watch_signals(inputs: InputSender) -> io::Result<()> {
    // The last three come from the keyboard, and must not stop the host.
    threads::watch_signals(&[SIGCHLD, SIGTERM, SIGHUP, SIGINT, SIGQUIT, SIGTSTP], move |signal| {
        let _ = inputs.send(match signal {
            SIGCHLD => Input::ChildExited,
            SIGTERM | SIGHUP => Input::Terminate,
            SIGTSTP => Input::Suspend,
            _ => return,
        });
    })
}

/// Listens for the owner, and then for callbacks. The owner connects once it sees the second socket.
pub fn listen(dir: &HostDir, inputs: &InputSender) -> io::Result<DaemonLink<HostDir>> {
    let [of_link, of_callbacks] = [inputs.clone(), inputs.clone()];
    let link = DaemonLink::listen(dir, move |event| drop(of_link.send(Input::Link(event))))?;
    let callbacks = os::with_short_path(&dir.callbacks(), UnixListener::bind)?;
    accept(callbacks, move |caller| drop(read_callback(caller).map(|input| of_callbacks.send(input))))?;
    Ok(link)
}

fn read_callback(caller: UnixStream) -> io::Result<Input> {
    let mut message = Vec::new();
    caller.set_read_timeout(Some(CALLBACK_TIMEOUT))?;
    caller.set_write_timeout(Some(CALLBACK_TIMEOUT))?;
    (&caller).take(MAX_CALLBACK_BYTES).read_to_end(&mut message)?;
    Ok(Input::Callback(message, caller))
}

/// Watches the terminal's device with inotify, so that an idle host need not poll the screen.
pub fn watch_terminal(inputs: InputSender) -> io::Result<()> {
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

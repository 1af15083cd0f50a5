//! Everything that can happen to a host, and the threads that wait for it.

use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::mpsc::SyncSender;
use std::thread;
use std::time::Duration;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP};
use signal_hook::iterator::Signals;

use crate::process::threads::{self, accept, spawn};
use crate::turn::terminal::link::{Command, Hello};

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
    let [of_links, of_callbacks] = [inputs.clone(), inputs.clone()];
    accept(links, move |link| drop(of_links.send(Input::Linked(link))))?;
    accept(callbacks, move |caller| drop(read_callback(caller).map(|input| of_callbacks.send(input))))
}

fn read_callback(caller: UnixStream) -> io::Result<Input> {
    let mut message = Vec::new();
    caller.set_read_timeout(Some(CALLBACK_PATIENCE))?;
    caller.set_write_timeout(Some(CALLBACK_PATIENCE))?;
    (&caller).take(MAX_CALLBACK_BYTES).read_to_end(&mut message)?;
    Ok(Input::Callback(message, caller))
}

pub fn greet(number: u64, link: Arc<UnixStream>, hello: &Hello, inputs: Inputs) -> io::Result<()> {
    threads::greet(link, hello, move |command| {
        let _ = inputs.send(command.map_or(Input::Unlinked(number), |it| Input::Command(number, it)));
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

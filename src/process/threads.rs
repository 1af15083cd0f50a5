//! For a process with no async runtime: threads that each block on one source.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::link::{MAX_LINE_BYTES, encode};

const ACCEPT_RETRY_TIME: Duration = Duration::from_millis(100);

pub fn spawn(job: impl FnOnce() + Send + 'static) -> io::Result<()> {
    thread::Builder::new().spawn(job).map(drop)
}

/// For as long as the process lives: a failure, such as a lack of descriptors, may pass.
pub fn accept(listener: UnixListener, take: impl Fn(UnixStream) + Send + 'static) -> io::Result<()> {
    spawn(move || {
        for stream in listener.incoming() {
            match stream {
                Ok(stream) => take(stream),
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    thread::sleep(ACCEPT_RETRY_TIME);
                }
            }
        }
    })
}

/// Says `hello` to a daemon. `take` then gets each of its commands, and `None` when the link has closed.
pub fn greet<Command: DeserializeOwned>(
    link: Arc<UnixStream>,
    hello: &impl Serialize,
    take: impl Fn(Option<Command>) + Send + 'static,
) -> io::Result<()> {
    let mut line = Vec::new();
    encode(hello, &mut line)?;
    (&*link).write_all(&line)?;
    spawn(move || {
        let mut lines = BufReader::new(&*link);
        while let Ok(command) = receive(&mut lines) {
            take(Some(command));
        }
        take(None);
    })
}

/// Reads one message. A line that the daemon died while sending is an error, like a closed link.
pub fn receive<T: DeserializeOwned>(lines: &mut impl BufRead) -> io::Result<T> {
    let mut line = Vec::new();
    lines.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

//! The signals that stop the daemon: SIGTERM and Ctrl-C.

use std::io;

use tokio::signal::unix::{SignalKind, signal};

/// Catches the signals from now on. The future ends at the first one.
pub fn listen() -> io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

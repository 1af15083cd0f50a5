use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

/// A worker's directory. The daemon makes and removes it.
#[derive(Debug, Clone)]
pub struct Home(pub PathBuf);

impl Home {
    /// Exists until the worker has ended everything it started.
    pub fn socket(&self) -> PathBuf {
        self.0.join("socket")
    }

    pub fn spool(&self) -> PathBuf {
        self.0.join("spool")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// Calls `act` with a short path to the socket, since a socket's address holds only 107 bytes.
    pub fn with_socket_address<T>(&self, act: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
        let dir = File::open(&self.0)?;
        act(Self(format!("/proc/self/fd/{}", dir.as_raw_fd()).into()).socket())
    }
}

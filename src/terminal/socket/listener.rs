//! The socket's file, and the file beside it that holds the daemon's process id.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

use crate::os;

/// Removes its files when dropped, unless they are systemd's.
pub struct Listener {
    listener: UnixListener,
    path: PathBuf,
    is_inherited: bool,
}

impl Listener {
    pub fn inherit(listener: std::os::unix::net::UnixListener) -> io::Result<Self> {
        let path = listener.local_addr()?.as_pathname().map(PathBuf::from);
        // An abstract socket has no owner and no mode, so every user could connect.
        let path = path.ok_or(io::Error::other("the inherited socket `terminal` must be a file"))?;
        Ok(Self { listener: UnixListener::from_std(listener)?, path, is_inherited: true })
    }

    pub fn bind(path: PathBuf) -> io::Result<Self> {
        let listener = Self { listener: os::bind_private(&path)?, path, is_inherited: false };
        if let Some(pid_file) = listener.pid_file() {
            let _ = fs::remove_file(&pid_file);
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(pid_file)?;
            write!(file, "{}", std::process::id())?;
        }
        Ok(listener)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) async fn accept(&self) -> io::Result<UnixStream> {
        Ok(self.listener.accept().await?.0)
    }

    fn pid_file(&self) -> Option<PathBuf> {
        (self.path.extension()? == "sock").then(|| self.path.with_extension("pid"))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        for file in self.pid_file().iter().chain([&self.path]).filter(|_| !self.is_inherited) {
            let _ = fs::remove_file(file);
        }
    }
}

//! Listening on a Unix socket that no other user can open.

use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::{fs, io};

use rustix::fs::Mode;
use tokio::net::{UnixListener, UnixSocket};

const BACKLOG: u32 = 1024;

/// Binds `path`. A stale socket there is replaced, but a live socket or any other file is an error.
pub fn bind_private(path: &Path) -> io::Result<UnixListener> {
    super::make_private_dir(path.parent().unwrap_or(Path::new("/")))?;
    let socket = UnixSocket::new_stream()?;
    // The file gets the socket's mode, so it is never open to others.
    rustix::fs::fchmod(&socket, Mode::RUSR | Mode::WUSR)?;
    super::with_short_path(path, |address| {
        match (fs::symlink_metadata(&address), std::os::unix::net::UnixStream::connect(&address)) {
            (_, Ok(_)) => {
                return Err(io::Error::new(io::ErrorKind::AddrInUse, "another program listens there"));
            }
            (Ok(file), _) if !file.file_type().is_socket() => {
                return Err(io::Error::other("it is not a socket"));
            }
            (_, Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(&address)?,
            _ => {}
        }
        socket.bind(address)
    })?;
    socket.listen(BACKLOG)
}

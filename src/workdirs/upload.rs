//! A file that is being uploaded. It takes its name only once it is whole.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use rustix::io::Errno;
use tokio::io::AsyncWriteExt;

use crate::model::new_key;
use crate::os::{blocking, no_follow};

pub const MAX_UPLOAD_MIB: u64 = 100;

pub struct Upload {
    file: tokio::fs::File,
    target: Target,
}

struct Target {
    dir: OwnedFd,
    name: OsString,
    /// The name that the file has until it is renamed.
    partial: String,
    is_linked: bool,
}

impl Upload {
    /// Blocks.
    pub(super) fn begin(dir: OwnedFd, name: OsString, mode: Mode) -> io::Result<Self> {
        let mut target = Target { dir, name, partial: format!(".upload-{}", new_key()), is_linked: false };
        // A file with no name is seen by no agent, and a kill of the daemon leaves nothing of it.
        let file = match rustix::fs::openat(
            &target.dir,
            ".",
            OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC,
            mode,
        ) {
            Err(Errno::OPNOTSUPP) => {
                target.is_linked = true;
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL;
                no_follow::open_regular(&target.dir, target.partial.as_ref(), flags)?
            }
            file => file?.into(),
        };
        rustix::fs::fchmod(&file, mode)?;
        Ok(Self { file: file.into(), target })
    }

    pub async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes).await
    }

    /// Puts the file in place of any other of its name.
    pub async fn finish(mut self) -> io::Result<std::fs::Metadata> {
        self.file.flush().await?;
        let (file, mut target) = (self.file.into_std().await, self.target);
        blocking(move || {
            file.sync_all()?;
            let Target { dir, name, partial, is_linked } = &mut target;
            if !std::mem::replace(is_linked, true) {
                let unnamed = format!("/proc/self/fd/{}", file.as_raw_fd());
                rustix::fs::linkat(CWD, unnamed, &dir, &*partial, AtFlags::SYMLINK_FOLLOW)?;
            }
            rustix::fs::renameat(&dir, &*partial, &dir, &*name)?;
            *is_linked = false;
            file.metadata()
        })
        .await
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if self.is_linked {
            let _ = rustix::fs::unlinkat(&self.dir, &self.partial, AtFlags::empty());
        }
    }
}

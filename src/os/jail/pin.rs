//! Stops an agent from replacing a symbolic link, such as a `settings.json` that leads to the user's dotfiles.
//!
//! A link that is a mount point cannot be removed, but bubblewrap cannot mount on one. So `cli-bridge jail-pin` joins
//! the finished jail and does that, while the jail's command waits for its word.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::os;

/// Starts the helper as a child of the process that is about to become bubblewrap. Returns the jail's end of their link.
pub(super) fn start(links: &[PathBuf]) -> io::Result<OwnedFd> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut helper = os::command(&os::own_command("jail-pin"));
    // bubblewrap collects it.
    helper.args(links).stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).spawn()?;
    Ok(ours.into())
}

/// Goes before the jail's command, which then starts only if the helper succeeds.
pub(super) fn waiting_command(link: &OwnedFd) -> [String; 4] {
    let fd = link.as_raw_fd();
    ["/bin/sh", "-c", &format!(r#"echo >&{fd} && read -r _ <&{fd} && exec "$@" {fd}>&-"#), "sh"]
        .map(String::from)
}

/// The helper itself.
pub fn run(links: &[PathBuf]) -> Result<()> {
    let mut jail = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    if jail.read(&mut [0])? == 0 {
        // bubblewrap has failed, and has said why.
        return Ok(());
    }
    join_jail().context("cannot enter the jail to protect its symbolic links")?;
    for link in links {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
        open_tree(CWD, link, flags)
            .and_then(|copy| move_mount(copy, "", CWD, link, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH))
            .with_context(|| format!("cannot protect the symbolic link {}", link.display()))?;
    }
    Ok(jail.write_all(b"\n")?)
}

fn join_jail() -> io::Result<()> {
    let bubblewrap = rustix::process::getppid().ok_or(io::ErrorKind::NotFound)?;
    let mounts = File::open(format!("/proc/{}/ns/mnt", os::wrapped_command(bubblewrap).as_raw_nonzero()))?;
    // The command's own user namespace may be a child of the one that owns its mounts.
    // SAFETY: the request takes no argument, and returns a new descriptor that nothing else owns.
    #[allow(unsafe_code)]
    let owner = unsafe {
        match libc::ioctl(mounts.as_raw_fd(), libc::NS_GET_USERNS) {
            ..0 => return Err(io::Error::last_os_error()),
            owner => OwnedFd::from_raw_fd(owner),
        }
    };
    move_into_link_name_space(owner.as_fd(), Some(LinkNameSpaceType::User))?;
    Ok(move_into_link_name_space(mounts.as_fd(), Some(LinkNameSpaceType::Mount))?)
}

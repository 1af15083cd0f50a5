//! Lets a worker treat a terminal as its CLI: this opens a host in a tmux server of its own, and copies
//! between the host's link and standard input and output. All of it is below the worker, and dies with it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::{Home, Settle};
use crate::harness::tui::Spec;
use crate::process::threads::receive;
use crate::process::{self, Tmux, TmuxOwner};

const HOST_PATIENCE: Duration = Duration::from_secs(30);

pub fn relay(dir: PathBuf) -> Result<()> {
    // The worker also closes standard input, and then this leaves only after the host has.
    signal_hook::flag::register(signal_hook::consts::SIGTERM, Arc::default())?;
    let spec: Spec = receive(&mut io::stdin().lock()).context("this subcommand is for a worker to start")?;
    let tmux = Tmux {
        program: Tmux::find_program(spec.env.get("PATH"))?,
        socket: dir.join("tmux"),
        owner: TmuxOwner::Bridge,
    };
    let (home, name) = (Home(dir), spec.name.clone());
    // An earlier CLI of this worker may have left it.
    let _ = fs::remove_dir_all(&home.0);
    home.open(&name, &name, &Settle { spec, tmux, is_tied: true, access: Default::default() })?;

    let give_up = Instant::now() + HOST_PATIENCE;
    while !home.callbacks().exists() && Instant::now() < give_up {
        thread::sleep(Duration::from_millis(2));
    }
    let _ =
        process::with_short_path(&home.link(), UnixStream::connect).and_then(process::copy_standard_streams);
    // A host does not wait for its last reports to be read. The driver skips those that it has had.
    let mut journal = File::open(home.journal()).context("the terminal's host did not start")?;

    io::stdout().write_all(b"\n")?;
    Ok(io::copy(&mut journal, &mut io::stdout()).map(drop)?)
}

//! The subcommands that are clients of the running daemon.

mod address;
mod ask;
mod backup;
mod daemon;
mod doctor;
mod find;
mod follow;
mod replies;
mod runs;
mod sessions;
mod socket_unit;
mod status;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::config::{Flags, Settings, Sources};
use daemon::Daemon;
use find::Target;

#[derive(Subcommand)]
pub enum Command {
    /// Ask a model, and print its answer as it comes
    ///
    /// It rides through a restart of the daemon, and Ctrl-C cancels the run. It exits with 1 if the run failed,
    /// 2 if it was refused, 3 if it was interrupted, 4 at a rate limit, 5 if the daemon is away or busy, 124 at
    /// its deadline, and 130 if it was cancelled.
    Ask(WithCommon<ask::Options>),
    /// List, show, follow and cancel runs
    #[command(subcommand)]
    Runs(runs::Action),
    /// List, delete and import sessions
    #[command(subcommand)]
    Sessions(sessions::Action),
    /// Show what is running, what failed and why, and what was used
    Status(Common),
    /// Check the settings, the store, tmux, engines and each harness, and say how to fix them
    Doctor(Common),
    /// Copy the database, as it is at one moment, while the daemon runs
    Backup {
        /// Replaced once the copy is whole
        file: PathBuf,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
pub struct WithCommon<T: Args> {
    #[command(flatten)]
    own: T,
    #[command(flatten)]
    common: Common,
}

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub struct Common {
    /// Print JSON, for a script
    #[arg(long)]
    json: bool,
    /// The daemon's address, such as http://nas:3344, or its socket's path [default: found from the settings and the units]
    #[arg(long, value_parser = Target::parse)]
    url: Option<Target>,
    #[command(flatten)]
    sources: Sources,
}

impl Common {
    fn flags(&self) -> Flags {
        Flags { sources: self.sources.clone(), ..Flags::default() }
    }

    fn daemon(&self) -> Result<Daemon> {
        Daemon::find(self.url.clone(), &Settings::load_for_a_client(&self.flags())?)
    }
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Ask(WithCommon { own, common }) => ask::run(own, &common),
        Command::Runs(action) => block_on(runs::run(action)),
        Command::Sessions(action) => block_on(sessions::run(action)),
        Command::Status(common) => block_on(status::run(&common)),
        Command::Doctor(common) => doctor::run(&common),
        Command::Backup { file, common } => block_on(backup::run(&file, &common)),
    }
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

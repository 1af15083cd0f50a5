//! The subcommands that are clients of the running daemon. They reach it only over HTTP. `doctor` and `keys` also
//! work when there is none.

mod address;
mod ask;
mod ask_request;
mod attend;
mod backup;
mod by_hand;
mod connect;
mod conversation;
mod daemon;
mod daily;
mod diff;
mod doctor;
mod earlier;
mod files;
mod find;
mod follow;
mod ids;
mod inbox;
mod interaction;
mod keys;
pub mod quota;
mod record;
mod replies;
mod runs;
mod sessions;
mod socket_unit;
mod status;
mod terminals;
mod transfer;
mod tty;

use std::path::PathBuf;

use anyhow::Result;
use clap::Subcommand;

use daemon::Common;

#[derive(Subcommand)]
pub enum Command {
    /// Ask a model, and print its answer as it comes
    ///
    /// It prompts for what the agent asks, and rides through a restart of the daemon. Ctrl-C cancels the run. It exits with 1 if the run failed,
    /// 2 if it was refused, 3 if it was interrupted, 4 at a rate limit, 5 if the daemon is away or busy, 124 at
    /// its deadline, and 130 if it was cancelled.
    Ask(Box<ask::Options>),
    #[command(flatten)]
    Inbox(inbox::Action),
    /// List, show, follow, steer, cancel and delete runs, and print their diffs
    #[command(subcommand)]
    Runs(runs::Action),
    /// List, show, open, adopt, delete and import sessions
    #[command(subcommand)]
    Sessions(sessions::Action),
    /// List, download and upload the files in a session's directory
    #[command(subcommand)]
    Files(files::Action),
    /// List and kill terminals
    #[command(subcommand)]
    Terminals(terminals::Action),
    /// Make, list and revoke the keys that apps call with
    #[command(subcommand)]
    Keys(keys::Action),
    /// Print what to give a client, such as Codex or Open WebUI, so that it uses this daemon
    Connect(connect::Options),
    /// Show what runs, what waits, what failed and why, and what was used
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

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Ask(options) => ask::run(*options).await,
        Command::Inbox(action) => inbox::run(action).await,
        Command::Runs(action) => runs::run(action).await,
        Command::Sessions(action) => sessions::run(action).await,
        Command::Files(action) => files::run(action).await,
        Command::Terminals(action) => terminals::run(action).await,
        Command::Keys(action) => keys::run(action).await,
        Command::Connect(options) => connect::run(options).await,
        Command::Status(common) => status::run(&common).await,
        Command::Doctor(common) => doctor::run(&common).await,
        Command::Backup { file, common } => backup::run(&file, &common).await,
    }
}

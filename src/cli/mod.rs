//! The command line: parses the arguments and runs a subcommand.

mod attach;
mod client;
mod echo_agent;
mod exit;
mod harness;
mod install;
mod login;
mod manual;
mod output;
mod restore;

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use crate::config::{Flags, Settings, Sources};
use crate::harness::KINDS;
use crate::terminal::{host, relay};
use crate::{daemon, os, worker};

/// Serves the coding CLIs you already pay for as an OpenAI-compatible API.
///
/// With no subcommand, it runs `serve`. Settings come from cli-bridge/config.toml under ~/.config or /etc, a .env file,
/// and variables such as BRIDGE_PORT and BRIDGE_BEARER. State is kept in ~/.local/state/cli-bridge, or for the system
/// service in /var/lib/cli-bridge.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: Flags,
}

#[derive(Subcommand)]
enum Command {
    /// Run the daemon
    Serve(Flags),
    #[command(flatten)]
    Client(client::Command),
    /// Sit down at a terminal; Ctrl-B and then d leaves it running
    Attach {
        /// A session of the terminal protocol, or of the harness claude-tui
        name: Option<String>,
        #[command(flatten)]
        sources: Sources,
    },
    /// List the CLIs and their state, install them, or log them in
    #[command(subcommand)]
    Harness(harness::Action),
    /// Install this binary as a systemd service and start it, or upgrade that service
    Install(install::Options),
    /// Stop and remove the service that `install` set up. Its settings and state are kept
    Uninstall {
        /// The one under `systemctl --user`
        #[arg(long)]
        user: bool,
    },
    /// Say whether the daemon would take these settings
    CheckConfig {
        /// Check the file alone: read no variables, and none of the secrets that it names
        #[arg(long)]
        file_only: bool,
        #[command(flatten)]
        sources: Sources,
    },
    /// Put a backup in the database's place, and keep the old database
    ///
    /// The backup is checked first. A running service is stopped meanwhile, which ends its turns and terminals.
    Restore(restore::Options),
    /// After a rollback, put back the copy of the database from before the upgrade
    RestoreDatabase(Sources),
    /// Print a shell's completions, as for `source <(cli-bridge completions bash)`
    Completions { shell: clap_complete::Shell },
    /// Print the man page, as for `cli-bridge man | man -l -`
    Man,
    #[command(hide = true)]
    Worker {
        /// Only there to be seen in the process table
        mark: Option<String>,
    },
    #[command(hide = true)]
    FunctionRelay { socket: PathBuf },
    #[command(hide = true)]
    Jail {
        plan: PathBuf,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
    #[command(hide = true)]
    JailPin { links: Vec<PathBuf> },
    #[command(hide = true)]
    Pane { dir: PathBuf },
    #[command(hide = true)]
    PaneRelay {
        dir: PathBuf,
        program_in_jail: Option<String>,
        #[arg(last = true)]
        jail: Vec<String>,
    },
    #[command(hide = true)]
    PaneHook,
    #[command(hide = true)]
    PaneEditor { file: PathBuf },
    /// The agent behind `echo/`
    #[command(hide = true)]
    EchoAgent,
}

/// Runs the `cli-bridge` program with this process's arguments.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let command = arguments.command.unwrap_or(Command::Serve(arguments.serve));
    daemon::logging::start(matches!(command, Command::Worker { .. } | Command::Pane { .. }));
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => exit::report(&error),
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(flags) => daemon::run(&flags),
        Command::Attach { name, sources } => {
            attach::run(name.as_deref(), &Settings::load_for_a_client(&sources.into(), &KINDS)?)
        }
        Command::Client(command) => block_on(client::run(command)),
        Command::Completions { shell } => {
            Ok(io::stdout().write_all(&manual::completions(&Arguments::command(), shell))?)
        }
        Command::Man => Ok(io::stdout().write_all(&manual::page(&Arguments::command())?)?),
        Command::Harness(action) => block_on(harness::run(action)),
        Command::Install(options) => install::install(&options, &Arguments::command()),
        Command::Uninstall { user } => install::uninstall(user),
        Command::CheckConfig { file_only, sources } => check_config(&sources.into(), file_only),
        Command::Restore(options) => restore::run(options),
        Command::RestoreDatabase(sources) => {
            // With --state-dir the settings are not read, since they may have keys of the newer version.
            let dir = match sources.state_dir {
                Some(dir) => dir,
                None => Settings::load_without_secrets(&sources.into(), &KINDS)?.state_dir,
            };
            Ok(output::line(daemon::restore_database(dir)?)?)
        }
        Command::Worker { .. } => worker::process::run(),
        Command::FunctionRelay { socket } => worker::process::relay::run(&socket),
        Command::Jail { plan, command } => os::jail::enter::run(&plan, &command),
        Command::JailPin { links } => os::jail::pin::run(&links),
        Command::Pane { dir } => host::run(dir),
        Command::PaneRelay { dir, program_in_jail, jail } => relay::run(dir, program_in_jail, jail),
        Command::PaneHook => host::hook(),
        Command::PaneEditor { file } => host::editor(&file),
        Command::EchoAgent => Ok(echo_agent::run()?),
    }
}

fn check_config(flags: &Flags, file_only: bool) -> Result<()> {
    let settings = match file_only {
        true => Settings::load_file_alone(flags, &KINDS, &std::env::home_dir().unwrap_or("/".into()))?,
        false => Settings::load(flags, &KINDS)?,
    };
    daemon::check(&settings)?;
    if !file_only {
        daemon::check_address(&settings)?;
    }
    settings.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
    let harnesses = Vec::from_iter(settings.harnesses.iter().map(|harness| harness.name.as_str()));
    Ok(output::line(format!("the settings are valid; harnesses: {}", harnesses.join(", ")))?)
}

/// These subcommands do one thing at a time, so they may also block.
fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

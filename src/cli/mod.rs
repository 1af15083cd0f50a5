//! The command line.

mod attach;
mod client;
mod echo_agent;
mod exit;
mod harness;
mod install;
mod login;
mod manual;
mod output;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::config::{Flags, Settings, Sources};
use crate::{daemon, pane, worker};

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
    Pane { dir: PathBuf },
    #[command(hide = true)]
    PaneRelay { dir: PathBuf },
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

fn settings(sources: Sources) -> Result<Settings> {
    Settings::load_without_secrets(&Flags { sources, ..Flags::default() })
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(flags) => daemon::run(&flags),
        Command::Attach { name, sources } => attach::run(
            name.as_deref(),
            &Settings::load_for_a_client(&Flags { sources, ..Flags::default() })?,
        ),
        Command::Client(command) => client::run(command),
        Command::Completions { shell } => Ok(io::stdout().write_all(&manual::completions(shell))?),
        Command::Man => Ok(io::stdout().write_all(&manual::page()?)?),
        Command::Harness(action) => harness::run(action),
        Command::Install(options) => install::run(&options),
        Command::Uninstall { user } => install::undo(user),
        Command::CheckConfig { file_only, sources } => {
            let (flags, home) =
                (Flags { sources, ..Flags::default() }, std::env::home_dir().unwrap_or("/".into()));
            let settings =
                if file_only { Settings::load_file_alone(&flags, &home) } else { Settings::load(&flags) }?;
            daemon::check(&settings)?;
            if !file_only {
                daemon::check_address(&settings.http)?;
            }
            settings.warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
            let harnesses = Vec::from_iter(settings.harnesses.iter().map(|harness| harness.name.as_str()));
            Ok(writeln!(io::stdout(), "the settings are valid; harnesses: {}", harnesses.join(", "))?)
        }
        Command::RestoreDatabase(sources) => {
            // A newer version's settings may be beyond this one too.
            let dir =
                sources.state_dir.clone().map_or_else(|| settings(sources).map(|it| it.state_dir), Ok)?;
            Ok(writeln!(io::stdout(), "{}", daemon::restore_database(dir)?)?)
        }
        Command::Worker { .. } => worker::run(),
        Command::FunctionRelay { socket } => worker::relay::run(&socket),
        Command::Pane { dir } => pane::run(dir),
        Command::PaneRelay { dir } => pane::relay(dir),
        Command::PaneHook => pane::hook(),
        Command::PaneEditor { file } => pane::editor(&file),
        Command::EchoAgent => Ok(echo_agent::run()?),
    }
}

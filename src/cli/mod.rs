//! The command line.

mod attach;
mod echo_agent;

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use crate::config::{Flags, Settings, Sources};
use crate::{daemon, pane, worker};

/// Serves the coding CLIs you already pay for as an OpenAI-compatible API.
///
/// With no subcommand, it runs `serve`.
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
    /// Sit down at a terminal; Ctrl-B D leaves it running
    Attach {
        /// A session of the terminal protocol, or of the harness claude-tui
        name: Option<String>,
        #[command(flatten)]
        sources: Sources,
    },
    /// Own one CLI process (started by the daemon)
    Worker,
    #[command(hide = true)]
    Pane { dir: PathBuf },
    #[command(hide = true)]
    PaneRelay { dir: PathBuf },
    #[command(hide = true)]
    PaneHook,
    #[command(hide = true)]
    PaneEditor { file: PathBuf },
    /// Speak ACP and repeat each prompt (the agent behind `echo/`)
    EchoAgent,
}

/// Runs the `cli-bridge` program with this process's arguments.
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let filter = EnvFilter::builder().with_default_directive(LevelFilter::INFO.into()).from_env_lossy();
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_ansi(io::stderr().is_terminal())
        .with_writer(io::stderr)
        .log_internal_errors(false)
        .init();
    match run(arguments.command.unwrap_or(Command::Serve(arguments.serve))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "cli-bridge: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve(flags) => daemon::run(Settings::load(&flags)?, flags.stdio),
        Command::Attach { name, sources } => {
            attach::run(name.as_deref(), &Settings::load(&Flags { sources, ..Flags::default() })?)
        }
        Command::Worker => worker::run(),
        Command::Pane { dir } => pane::run(dir),
        Command::PaneRelay { dir } => pane::relay(dir),
        Command::PaneHook => pane::hook(),
        Command::PaneEditor { file } => pane::editor(&file),
        Command::EchoAgent => Ok(echo_agent::run()?),
    }
}

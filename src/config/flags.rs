//! The command-line flags that locate or override settings.

use std::path::PathBuf;

/// The flags of every subcommand that needs settings.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Sources {
    /// Settings file [default: cli-bridge/config.toml under $XDG_CONFIG_HOME, then /etc]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// File of variables [default: .env in the working directory]
    #[arg(long, value_name = "FILE")]
    pub env_file: Option<PathBuf>,
    /// Where runs and sessions are kept [default: $XDG_STATE_HOME/cli-bridge]
    #[arg(long, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
}

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Flags {
    #[command(flatten)]
    pub sources: Sources,
    /// Address to listen on [default: 127.0.0.1]
    #[arg(long)]
    pub host: Option<String>,
    /// Port to listen on; 0 picks a free one [default: 3344]
    #[arg(long)]
    pub port: Option<u16>,
    /// Socket for the terminal protocol [default: terminal.sock in the runtime directory]
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// Speak the terminal protocol on standard input and output, with no listener and temporary state
    #[arg(long, conflicts_with_all = ["host", "port", "socket", "state_dir"])]
    pub stdio: bool,
}

impl From<Sources> for Flags {
    fn from(sources: Sources) -> Self {
        Self { sources, ..Self::default() }
    }
}

//! Typed settings: defaults < TOML file < `.env` < environment < flags.

mod env_file;
mod file;
mod harnesses;
mod layers;
mod paths;
mod pool;
#[cfg(test)]
mod tests;
mod upstreams;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

pub use file::{
    Admission, Cad, Executor, Health, Http, Kind, Runs, Secret, Sessions, Terminal, Units, Workers,
};
pub use harnesses::{BUILT_IN, Harness, ROUTER_PREFIX, backend_name, canonical_name};
use layers::Layers;
use paths::Paths;
pub use paths::expand_home;
pub use pool::{LoginMount, Pool};
pub use upstreams::{BUILT_IN as PROVIDERS, SANDBOX, Upstream, Upstreams, key_variable};
use variables::Meaning;

/// What the units give in place of a secret whose file is gone. Left to fail, systemd would retry without end.
pub const MISSING_CREDENTIAL: &str = "cli-bridge:missing";

/// In the state directory: HTTP with no bearer, for whoever can enter that.
pub const OWN_SOCKET: &str = "http.sock";
const SYSTEM_STATE_DIR: &str = "/var/lib/cli-bridge";

pub type Env = BTreeMap<String, String>;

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

#[derive(Debug, Default, clap::Args)]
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

pub struct Settings {
    pub state_dir: PathBuf,
    state_dir_is_chosen: bool,
    /// By a variable or a flag.
    address_is_chosen: bool,
    /// The settings file.
    pub file: Option<PathBuf>,
    pub runtime_dir: Option<PathBuf>,
    pub workspaces: Vec<PathBuf>,
    pub units: Units,
    pub terminal: Terminal,
    pub cad: Cad,
    /// What every CLI inherits.
    pub cli_env: Env,
    /// `bearer` is filled in wherever the secret was given.
    pub http: Http,
    pub admission: Admission,
    pub runs: Runs,
    pub sessions: Sessions,
    pub workers: Workers,
    pub health: Health,
    pub harnesses: Vec<Harness>,
    pub upstreams: Upstreams,
    /// What was asked for and has no effect.
    pub warnings: Vec<String>,
}

/// Whether the files that hold secrets are read. Whoever asks may not be allowed to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Secrets {
    Read,
    /// If it can be read.
    BearerAlone,
    Skipped,
}

impl Settings {
    pub fn load(flags: &Flags) -> Result<Self> {
        Self::from_process(flags, Secrets::Read)
    }

    pub fn load_without_secrets(flags: &Flags) -> Result<Self> {
        Self::from_process(flags, Secrets::Skipped)
    }

    /// With the bearer that the daemon has, if this user may read it.
    pub fn load_for_a_client(flags: &Flags) -> Result<Self> {
        Self::from_process(flags, Secrets::BearerAlone)
    }

    /// Where the daemon's state may be. Only root and its own account can look in the system service's.
    pub fn likely_state_dirs(&self) -> impl Iterator<Item = &Path> {
        let system = Path::new(SYSTEM_STATE_DIR);
        let system = Some(system).filter(|_| !self.state_dir_is_chosen && self.state_dir != system);
        [self.state_dir.as_path()].into_iter().chain(system)
    }

    /// Whether a client may take the service that reads `file` for its daemon, wherever that one listens.
    pub fn may_mean_the_service_of(&self, file: &Path) -> bool {
        let usual = Http::default();
        let names_no_address = (&self.http.host, self.http.port) == (&usual.host, usual.port);
        !self.address_is_chosen && (names_no_address || self.file.as_deref() == Some(file))
    }

    /// As a service will have them, whose variables and secrets are not this process's.
    pub fn load_file_alone(flags: &Flags, home: &Path) -> Result<Self> {
        let env = [("HOME".into(), home.display().to_string())].into();
        Self::from_sources(flags, &env, Path::new("/"), Secrets::Skipped)
    }

    fn from_process(flags: &Flags, secrets: Secrets) -> Result<Self> {
        let mut env = Env::new();
        let mut warnings = Vec::new();
        for (name, value) in std::env::vars_os() {
            match (name.to_str(), value.to_str()) {
                (Some(name), Some(value)) => drop(env.insert(name.into(), value.into())),
                _ => warnings.push(format!("{} is not UTF-8, so the CLIs do not get it", name.display())),
            }
        }
        let working_dir = std::env::current_dir().context("cannot read the working directory")?;
        let mut settings = Self::from_sources(flags, &env, &working_dir, secrets)?;
        settings.warnings.extend(warnings);
        Ok(settings)
    }

    fn from_sources(flags: &Flags, env: &Env, working_dir: &Path, secrets: Secrets) -> Result<Self> {
        let paths = Paths::new(working_dir, env);
        let dotenv_path = flags.sources.env_file.clone().or_else(|| paths.env_file());
        let dotenv = match &dotenv_path {
            None => Env::new(),
            // A client is run in any project, whose file must neither stop it nor send its prompt elsewhere.
            Some(path) if secrets == Secrets::BearerAlone && flags.sources.env_file.is_none() => {
                env_file::read_one(path, "BRIDGE_DATA_DIR")
            }
            Some(path) => env_file::read(path)?,
        };

        let settings_file = flags.sources.config.clone().or_else(|| paths.settings_file());
        let mut layers = Layers::from_file(settings_file.as_deref())?;
        let mut variables = dotenv.clone();
        variables.extend(env.clone().into_iter().filter(|(_, value)| !value.is_empty()));
        layers.apply_variables(&variables)?;
        layers.apply_flags(flags)?;
        let mut file = layers.merge()?;

        if secrets != Secrets::Read {
            file.harnesses.values_mut().for_each(|harness| harness.env_files.clear());
        }
        file.http.bearer = match secrets {
            Secrets::Read => bearer(&file.http, paths.credential("bearer"), &paths, &layers)?,
            Secrets::Skipped => {
                bearer(&Http { bearer_file: None, ..file.http.clone() }, None, &paths, &layers)?
            }
            Secrets::BearerAlone => {
                // The file that `cli-bridge install` makes a credential of.
                let installed = settings_file.as_ref().map(|file| file.with_file_name("bearer"));
                bearer(&file.http, installed, &paths, &layers).unwrap_or_default()
            }
        };
        let tables = upstreams::Tables {
            providers: file.providers,
            sandbox: file.sandbox,
            image_router: file.image_router,
            profiles_dir: file.profiles_dir,
        };
        let other_backends = tables.backend_names();
        let (backends, timeout) = (file.backends.as_deref(), file.runs.timeout);
        let sources = upstreams::Sources {
            backends,
            timeout,
            variables: &variables,
            paths: &paths,
            layers: &layers,
            secrets,
        };
        let upstreams = tables.resolve(&sources)?;
        let state_dir_is_chosen = file.state_dir.is_some();
        let state_dir = match file.state_dir {
            Some(dir) => paths.of_setting(&dir),
            None if flags.stdio => PathBuf::new(),
            // Such as a system timer's job, which has no HOME.
            None if secrets == Secrets::BearerAlone => paths.state_dir().unwrap_or(SYSTEM_STATE_DIR.into()),
            None => paths.state_dir()?,
        };
        let shared = harnesses::Shared {
            backends: file.backends,
            other_backends: &other_backends,
            timeout: file.runs.timeout,
            from_file: dotenv.keys().cloned().collect(),
            default_executor: file.default_executor,
            pools: file.pools,
            state_dir: &state_dir,
            env: cli_environment(env, dotenv, &other_backends, &mut layers.warnings),
            paths: &paths,
        };
        for socket in [&mut file.terminal.socket, &mut file.terminal.tmux_socket].into_iter().flatten() {
            *socket = paths.of_setting(socket);
        }
        Ok(Self {
            runtime_dir: paths.runtime_dir(),
            workspaces: file.workspaces.iter().map(|dir| paths.of_setting(dir)).collect(),
            units: file.units,
            terminal: file.terminal,
            cad: file.cad,
            harnesses: harnesses::resolve(file.harnesses, &shared, &mut layers)?,
            upstreams,
            cli_env: shared.env,
            state_dir,
            state_dir_is_chosen,
            address_is_chosen: layers.is_overridden("http.host") || layers.is_overridden("http.port"),
            file: settings_file,
            http: file.http,
            admission: file.admission,
            runs: file.runs,
            sessions: file.sessions,
            workers: file.workers,
            health: file.health,
            warnings: layers.warnings,
        })
    }
}

fn bearer(
    http: &Http,
    credential: Option<PathBuf>,
    paths: &Paths,
    layers: &Layers,
) -> Result<Option<Secret>> {
    let file_wins = layers.is_overridden("http.bearer_file") && !layers.is_overridden("http.bearer");
    let file = http.bearer_file.as_deref().map(|path| paths.of_setting(path));
    let (token, source) = match (&http.bearer, file.or(credential)) {
        (Some(token), _) if !file_wins => (token.0.clone(), layers.describe("http.bearer")),
        (_, Some(path)) => (read_text(&path).context("http.bearer_file")?, path.display().to_string()),
        (_, None) => return Ok(None),
    };
    let token = token.trim();
    ensure!(
        !token.is_empty() && !token.contains(char::is_control),
        "{source}: the bearer must be one line of text; `openssl rand -hex 32` makes a good one"
    );
    Ok(Some(Secret(token.to_owned())))
}

/// What every CLI inherits: what works in the user's shell should work here.
fn cli_environment(env: &Env, mut inherited: Env, upstreams: &[String], warnings: &mut Vec<String>) -> Env {
    // Passed on from the `.env` file, a key would move a subscription onto metered billing.
    inherited.retain(|name, _| {
        variables::meaning(name) != Meaning::ProviderKey
            && name != upstreams::OPENAI_ADDRESS
            && upstreams.iter().all(|upstream| key_variable(upstream) != *name)
    });
    for (name, value) in env {
        if variables::meaning(name) == Meaning::ProviderKey && !value.is_empty() {
            warnings.push(format!("{name} reaches the CLIs, which may bill it instead of a subscription"));
        }
        inherited.insert(name.clone(), value.clone());
    }
    inherited.retain(|name, _| !variables::is_private(name));
    inherited
}

fn read_text(path: &Path) -> Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        text != MISSING_CREDENTIAL,
        "the file behind the credential {} does not exist; `systemctl cat cli-bridge` names it",
        path.file_name().unwrap_or_default().display()
    );
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

//! Typed settings: defaults < TOML file < `.env` < environment < flags.

mod changes;
mod env_file;
mod file;
mod harnesses;
mod layers;
mod own_address;
mod paths;
mod pool;
#[cfg(test)]
mod tests;
mod text_file;
mod tilde;
mod upstreams;
mod variables;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use changes::Fingerprints;
pub use changes::Origin;
pub use file::{
    Admission, Cad, Executor, Health, Http, Kind, Runs, Secret, Sessions, Terminal, Units, Workers,
};
pub use harnesses::{BUILT_IN, Harness, ROUTER_PREFIX, backend_name, canonical_name};
use layers::Layers;
use own_address::OwnAddress;
use paths::Paths;
pub use pool::{LoginMount, Pool};
pub use tilde::{expand_home, expand_home_in_arguments, expand_home_in_variables};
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
    pub origin: Origin,
}

/// What the settings are read from, besides files.
struct Inputs {
    flags: Flags,
    env: Env,
    working_dir: PathBuf,
    /// Of the sockets that systemd passed, which take the place of `http.host` and `http.port`.
    inherited_addresses: Vec<SocketAddr>,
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
        Self::load_for_the_daemon(flags, Vec::new())
    }

    pub fn load_for_the_daemon(flags: &Flags, inherited_addresses: Vec<SocketAddr>) -> Result<Self> {
        Self::from_process(flags, inherited_addresses, Secrets::Read)
    }

    pub fn load_without_secrets(flags: &Flags) -> Result<Self> {
        Self::from_process(flags, Vec::new(), Secrets::Skipped)
    }

    /// With the bearer that the daemon has, if this user may read it.
    pub fn load_for_a_client(flags: &Flags) -> Result<Self> {
        Self::from_process(flags, Vec::new(), Secrets::BearerAlone)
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
        let inputs =
            Inputs { flags: flags.clone(), env, working_dir: "/".into(), inherited_addresses: Vec::new() };
        Self::from_sources(inputs.into(), Secrets::Skipped)
    }

    fn from_process(flags: &Flags, inherited_addresses: Vec<SocketAddr>, secrets: Secrets) -> Result<Self> {
        let mut env = Env::new();
        let mut warnings = Vec::new();
        for (name, value) in std::env::vars_os() {
            match (name.to_str(), value.to_str()) {
                (Some(name), Some(value)) => drop(env.insert(name.into(), value.into())),
                (Some(name), None) if variables::is_setting(name) => {
                    bail!("the value of {name} is not UTF-8")
                }
                _ => warnings.push(format!("{} is not UTF-8, so the CLIs do not get it", name.display())),
            }
        }
        let working_dir = std::env::current_dir().context("cannot read the working directory")?;
        let inputs = Inputs { flags: flags.clone(), env, working_dir, inherited_addresses };
        let mut settings = Self::from_sources(inputs.into(), secrets)?;
        settings.warnings.extend(warnings);
        Ok(settings)
    }

    fn from_sources(inputs: Arc<Inputs>, secrets: Secrets) -> Result<Self> {
        let (flags, mut env) = (&inputs.flags, inputs.env.clone());
        let paths = Paths::new(&inputs.working_dir, &env);
        let of_flag = |path: &Option<PathBuf>| path.as_deref().map(|path| paths.of_setting(path));
        let dotenv_path = of_flag(&flags.sources.env_file).or_else(|| paths.env_file());
        let mut dotenv = match &dotenv_path {
            None => Env::new(),
            // A client is run in any project, whose file must neither stop it nor send its prompt elsewhere.
            Some(path) if secrets == Secrets::BearerAlone && flags.sources.env_file.is_none() => {
                env_file::read_one(path, "BRIDGE_DATA_DIR")
            }
            Some(path) => env_file::read(path)?,
        };

        let settings_file = of_flag(&flags.sources.config).or_else(|| paths.settings_file());
        let mut layers = Layers::from_file(settings_file.as_deref())?;
        layers.apply_variables(&laid_over(&dotenv, &env))?;
        layers.apply_flags(flags)?;
        let (mut file, written) = layers.merge()?;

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
        let hosts_and_ports = match inputs.inherited_addresses.as_slice() {
            [] => vec![(file.http.host.clone(), file.http.port)],
            inherited => inherited.iter().map(|address| (address.ip().to_string(), address.port())).collect(),
        };
        let bearer = file.http.bearer.as_ref().map(|bearer| bearer.0.as_str());
        let own_address = OwnAddress { hosts_and_ports: &hosts_and_ports, bearer };
        layers.warnings.extend(own_address.remove_from([&mut env, &mut dotenv]));
        let variables = laid_over(&dotenv, &env);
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
            env: cli_environment(&env, dotenv, &other_backends, &mut layers.warnings),
            paths: &paths,
        };
        let (terminal, units) = (&mut file.terminal, &mut file.units);
        let sockets = [
            &mut terminal.socket,
            &mut terminal.tmux_socket,
            &mut units.worker_socket,
            &mut units.tmux_socket,
        ];
        for socket in sockets.into_iter().flatten() {
            *socket = paths.of_setting(socket);
        }
        let is_service = file.units.are_in_use();
        let mut settings = Self {
            runtime_dir: paths.runtime_dir(),
            workspaces: file.workspaces.iter().map(|dir| paths.of_setting(dir)).collect(),
            units: file.units,
            terminal: file.terminal,
            cad: file.cad,
            harnesses: harnesses::resolve(file.harnesses, &shared, &mut layers)?,
            upstreams,
            cli_env: paths.of_variables(shared.env),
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
            origin: Origin { inputs: Arc::clone(&inputs), fingerprints: Arc::default(), is_service },
        };
        settings.origin.fingerprints = Fingerprints::of(&written, &settings).into();
        Ok(settings)
    }
}

/// The environment over the `.env` file. An empty variable counts as unset.
fn laid_over(dotenv: &Env, env: &Env) -> Env {
    dotenv.clone().into_iter().chain(env.clone().into_iter().filter(|(_, value)| !value.is_empty())).collect()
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
        (_, Some(path)) => (text_file::read(&path).context("http.bearer_file")?, path.display().to_string()),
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

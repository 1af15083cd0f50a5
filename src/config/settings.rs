//! Loads all settings from their sources, and tells whether those have changed since.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};

use super::file::File;
use super::fingerprints::Fingerprints;
use super::layers::Layers;
use super::own_address::OwnAddress;
use super::paths::Paths;
use super::platform::Platform;
use super::text_file::{self, Secrets};
use super::variables::{self, Meaning};
use super::{
    Admission, Alias, Cad, Env, Flags, Harness, Health, Http, Interactions, Key, Kind, Notifications, Runs,
    Secret, Sessions, Sources, Terminal, Units, Upstreams, Workers, aliases, env_file, expand_home,
    harnesses, key_variable, keys, notifications, upstreams,
};
use crate::model::api_key::{PREFIX, mentions_key};

/// The HTTP socket in the state directory. It needs no bearer, because only those who can enter the directory reach it.
pub const OWN_SOCKET: &str = "http.sock";
const SYSTEM_STATE_DIR: &str = "/var/lib/cli-bridge";
const NO_WORKING_DIR: &str = "cannot read the working directory";

pub struct Settings {
    pub state_dir: PathBuf,
    state_dir_is_chosen: bool,
    /// Whether a variable or a flag set the host or the port.
    address_is_chosen: bool,
    /// The settings file.
    pub file: Option<PathBuf>,
    pub runtime_dir: Option<PathBuf>,
    /// The bridge's own state, settings, secrets and sockets, which a jail hides. They need not exist.
    pub private_paths: Vec<PathBuf>,
    /// The logins that are named by harnesses that are switched off. A jail hides them too.
    pub unserved_logins: Vec<PathBuf>,
    pub workspaces: Vec<PathBuf>,
    pub units: Units,
    pub terminal: Terminal,
    pub cad: Cad,
    /// The environment that every CLI inherits.
    pub cli_env: Env,
    /// `bearer` is filled in wherever the secret was given.
    pub http: Http,
    pub keys: Vec<Key>,
    pub admission: Admission,
    pub runs: Runs,
    pub interactions: Interactions,
    pub notifications: Notifications,
    pub sessions: Sessions,
    pub workers: Workers,
    pub health: Health,
    pub harnesses: Vec<Harness>,
    pub aliases: Vec<Alias>,
    pub upstreams: Upstreams,
    /// Warnings about settings that have no effect.
    pub warnings: Vec<String>,
    pub origin: Origin,
}

/// What the settings are read from, besides files.
#[derive(Default)]
pub(super) struct Inputs {
    pub flags: Flags,
    pub kinds: &'static [Kind],
    pub env: Env,
    pub working_dir: PathBuf,
    /// The addresses of the sockets that systemd passed. They replace `http.host` and `http.port`.
    pub inherited_addresses: Vec<SocketAddr>,
}

/// What is needed to tell whether a restart would change the settings.
#[derive(Clone)]
pub struct Origin {
    inputs: Arc<Inputs>,
    fingerprints: Arc<Fingerprints>,
    is_service: bool,
}

impl Origin {
    /// Reads the sources again. If they have changed, returns a message that says how, and what to do. Blocks.
    pub fn changes(&self) -> Option<String> {
        const CHANGED: &str = "the settings have changed since the start";
        let names = match Settings::from_sources(Arc::clone(&self.inputs), Secrets::Read) {
            Ok(settings) => self.fingerprints.differences(&settings.origin.fingerprints),
            Err(error) => return Some(format!("{CHANGED}, and a restart would refuse them: {error:#}")),
        };
        let fix = match self.is_service {
            false => "restart `cli-bridge serve`",
            true if Platform::current().is_declarative() => "restart cli-bridge.service",
            true => "run `cli-bridge install` again",
        };
        (!names.is_empty()).then(|| format!("{CHANGED} ({names}), and the old ones still hold; {fix}"))
    }
}

impl Settings {
    pub fn load(flags: &Flags, kinds: &'static [Kind]) -> Result<Self> {
        Self::load_for_the_daemon(flags, kinds, Vec::new())
    }

    pub fn load_for_the_daemon(
        flags: &Flags,
        kinds: &'static [Kind],
        inherited_addresses: Vec<SocketAddr>,
    ) -> Result<Self> {
        Self::from_process(flags, kinds, inherited_addresses, Secrets::Read)
    }

    pub fn load_without_secrets(flags: &Flags, kinds: &'static [Kind]) -> Result<Self> {
        Self::from_process(flags, kinds, Vec::new(), Secrets::Skipped)
    }

    /// Loads the settings for a client subcommand, with the daemon's bearer if this user may read it.
    pub fn load_for_a_client(flags: &Flags, kinds: &'static [Kind]) -> Result<Self> {
        Self::from_process(flags, kinds, Vec::new(), Secrets::BearerOnly)
    }

    /// The files that hold the secrets of `[keys.*]`.
    pub fn key_files(&self) -> impl Iterator<Item = &Path> {
        self.keys.iter().filter_map(|key| key.file.as_deref())
    }

    /// The directories that may hold the daemon's state. Only root and the service's account can read the system one.
    pub fn likely_state_dirs(&self) -> impl Iterator<Item = &Path> {
        let system = Path::new(SYSTEM_STATE_DIR);
        let system = Some(system).filter(|_| !self.state_dir_is_chosen && self.state_dir != system);
        [self.state_dir.as_path()].into_iter().chain(system)
    }

    /// Whether a client may use the service that reads `file` as its daemon, at whatever address that listens.
    pub fn may_mean_the_service_of(&self, file: &Path) -> bool {
        let default = Http::default();
        let names_no_address = (&self.http.host, self.http.port) == (&default.host, default.port);
        !self.address_is_chosen && (names_no_address || self.file.as_deref() == Some(file))
    }

    /// Loads the settings as a service will see them: without this process's variables and secrets.
    pub fn load_file_alone(flags: &Flags, kinds: &'static [Kind], home: &Path) -> Result<Self> {
        // A relative path in a flag starts at the user's directory, unlike one in the file.
        let mut flags = flags.clone();
        let Sources { config, env_file, state_dir } = &mut flags.sources;
        for path in [config, env_file, state_dir].into_iter().flatten() {
            *path = std::path::absolute(expand_home(path, Some(home))).context(NO_WORKING_DIR)?;
        }
        let env = [("HOME".into(), home.display().to_string())].into();
        let inputs = Inputs { flags, kinds, env, working_dir: "/".into(), ..Inputs::default() };
        Self::from_sources(inputs.into(), Secrets::Skipped)
    }

    fn from_process(
        flags: &Flags,
        kinds: &'static [Kind],
        inherited_addresses: Vec<SocketAddr>,
        secrets: Secrets,
    ) -> Result<Self> {
        let mut env = Env::new();
        let mut warnings = Vec::new();
        for (name, value) in std::env::vars_os() {
            match (name.to_str(), value.to_str()) {
                (Some(name), Some(value)) => drop(env.insert(name.into(), value.into())),
                (Some(name), None) if variables::is_setting(name, kinds) => {
                    bail!("the value of {name} is not UTF-8")
                }
                _ => warnings.push(format!("{} is not UTF-8, so the CLIs do not get it", name.display())),
            }
        }
        let working_dir = std::env::current_dir().context(NO_WORKING_DIR)?;
        let inputs = Inputs { flags: flags.clone(), kinds, env, working_dir, inherited_addresses };
        let mut settings = Self::from_sources(inputs.into(), secrets)?;
        settings.warnings.extend(warnings);
        Ok(settings)
    }

    pub(super) fn from_sources(inputs: Arc<Inputs>, secrets: Secrets) -> Result<Self> {
        let (flags, kinds, mut env) = (&inputs.flags, inputs.kinds, inputs.env.clone());
        let paths = &Paths::new(&inputs.working_dir, &env);
        let of_flag = |path: &Option<PathBuf>| path.as_deref().map(|path| paths.of_setting(path));
        let dotenv_path = of_flag(&flags.sources.env_file).or_else(|| paths.env_file());
        let mut dotenv = match &dotenv_path {
            None => Env::new(),
            // A client can be run in any project. That project's `.env` must not make it fail, or redirect its prompt.
            Some(path) if secrets == Secrets::BearerOnly && flags.sources.env_file.is_none() => {
                env_file::read_one(path, "BRIDGE_DATA_DIR", kinds)
            }
            Some(path) => env_file::read(path, kinds)?,
        };

        let settings_file = of_flag(&flags.sources.config).or_else(|| paths.settings_file());
        let mut layers = Layers::from_file(settings_file.as_deref(), kinds)?;
        layers.apply_variables(&merge_variables(&dotenv, &env), kinds)?;
        layers.apply_flags(flags)?;
        let (mut file, written) = layers.merge::<File>()?;

        if secrets != Secrets::Read {
            file.harnesses.values_mut().for_each(|harness| harness.env_files.clear());
        }
        file.http.bearer = match secrets {
            Secrets::Read => bearer(&file.http, paths.credential("bearer"), paths, &layers)?,
            Secrets::Skipped => {
                bearer(&Http { bearer_file: None, ..file.http.clone() }, None, paths, &layers)?
            }
            Secrets::BearerOnly => {
                // `cli-bridge install` passes this file to the service as a credential.
                let installed = settings_file.as_ref().map(|file| file.with_file_name("bearer"));
                bearer(&file.http, installed, paths, &layers).unwrap_or_default()
            }
        };
        // A client may send a key as its bearer. A daemon that took one would make its holder the owner.
        ensure!(
            secrets != Secrets::Read || !file.http.bearer.as_ref().is_some_and(|it| mentions_key(&it.0)),
            "the bearer begins with {PREFIX}, as only an app's key may; `openssl rand -hex 32` makes a good one"
        );
        let keys = keys::resolve(&file.keys, paths, secrets)?;
        let hosts_and_ports = match inputs.inherited_addresses.as_slice() {
            [] => vec![(file.http.host.clone(), file.http.port)],
            inherited => inherited.iter().map(|address| (address.ip().to_string(), address.port())).collect(),
        };
        let bearer = file.http.bearer.as_ref().map(|bearer| bearer.0.as_str());
        let own_address = OwnAddress { hosts_and_ports: &hosts_and_ports, bearer };
        layers.warnings.extend(own_address.remove_from([&mut env, &mut dotenv]));
        let variables = merge_variables(&dotenv, &env);
        let upstreams =
            upstreams::Resolver { kinds, file: &file, variables, paths, layers: &layers, secrets }
                .resolve()?;
        let own_address = hosts_and_ports.first();
        let notifications =
            notifications::Resolver { file: &file, paths, layers: &layers, secrets, own_address }
                .resolve()?;
        let state_dir = match &file.state_dir {
            Some(dir) => paths.of_setting(dir),
            None if flags.stdio => PathBuf::new(),
            // A client may run without HOME, as a system timer's job does.
            None if secrets == Secrets::BearerOnly => paths.state_dir().unwrap_or(SYSTEM_STATE_DIR.into()),
            None => paths.state_dir()?,
        };
        let cli_env = cli_environment(&env, &dotenv, &file, kinds, &mut layers.warnings);
        let shared = harnesses::Shared {
            kinds,
            file: &file,
            cli_env: &cli_env,
            dotenv: &dotenv,
            state_dir: &state_dir,
            paths,
        };
        let harnesses = harnesses::resolve(&shared, &mut layers)?;
        let aliases = aliases::Resolver {
            kinds,
            file: &file,
            harnesses: &harnesses,
            upstreams: &upstreams,
            paths,
            secrets,
        }
        .resolve(&mut layers)?;
        let has_profiles = upstreams.sandbox.is_some() || aliases.iter().any(|alias| alias.profile.is_some());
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
        let is_served = |name: &String| harnesses.iter().any(|harness| harness.name == *name);
        let unserved = file.harnesses.iter().filter(|(name, _)| !is_served(name)).flat_map(|(_, it)| &it.env);
        let unserved_logins = unserved
            .filter(|(name, dir)| variables::is_cli_directory(name, kinds) && !dir.0.is_empty())
            .map(|(_, dir)| paths.of_setting(dir.0.as_ref()))
            .collect();
        let credentials =
            settings_file.iter().flat_map(|file| ["bearer", "env"].map(|name| file.with_file_name(name)));
        let private_paths = (paths.usual_places())
            .chain([state_dir.clone(), SYSTEM_STATE_DIR.into()])
            .chain(settings_file.iter().chain(&dotenv_path).cloned())
            .chain(credentials.filter(|path| path.is_file()))
            .chain(file.private_paths().map(|path| paths.of_setting(path)))
            .chain(has_profiles.then(|| upstreams.profiles_dir.clone()))
            .collect();
        let mut settings = Self {
            runtime_dir: paths.runtime_dir.clone(),
            private_paths,
            unserved_logins,
            workspaces: file.workspaces.iter().map(|dir| paths.of_setting(dir)).collect(),
            units: file.units,
            terminal: file.terminal,
            cad: file.cad,
            harnesses,
            aliases,
            upstreams,
            cli_env: paths.of_variables(cli_env, kinds),
            state_dir,
            state_dir_is_chosen: file.state_dir.is_some(),
            address_is_chosen: layers.is_overridden("http.host") || layers.is_overridden("http.port"),
            file: settings_file,
            http: file.http,
            keys,
            admission: file.admission,
            runs: file.runs,
            sessions: file.sessions,
            interactions: file.interactions,
            notifications,
            workers: file.workers,
            health: file.health,
            warnings: layers.warnings,
            origin: Origin { inputs: Arc::clone(&inputs), fingerprints: Arc::default(), is_service },
        };
        settings.private_paths.extend(Vec::from_iter(settings.key_files().map(PathBuf::from)));
        settings.origin.fingerprints = settings.fingerprints(&written).into();
        Ok(settings)
    }

    /// `written` is the settings file with the variables and flags applied, and without defaults.
    fn fingerprints(&self, written: &serde_json::Value) -> Fingerprints {
        let mut all = Fingerprints::default();
        all.add_table("", written);
        for harness in &self.harnesses {
            let own = harness.env.iter().filter(|(name, value)| self.cli_env.get(*name) != Some(value));
            own.for_each(|(name, value)| all.add(format!("harnesses.{}.env.{name}", harness.name), value));
        }
        self.cli_env.iter().for_each(|(name, value)| all.add(name.clone(), value));
        self.http.bearer.iter().for_each(|bearer| all.add("http.bearer".into(), &bearer.0));
        self.keys.iter().for_each(|key| all.add(format!("keys.{}", key.name), key.hash));
        for target in &self.notifications.targets {
            all.add(format!("the address or secret of notifications.{}", target.name), &target.endpoint);
        }
        let Upstreams { providers, sandbox, images, .. } = &self.upstreams;
        for upstream in providers.iter().chain(sandbox).chain(images) {
            let key = upstream.key.as_ref().map(|key| &key.0);
            all.add(format!("the key or address of {}", upstream.name), (&upstream.base_url, key));
        }
        if let Some(file) = self.file.as_ref().filter(|_| self.units.are_in_use()) {
            // `cli-bridge install` makes systemd credentials of these two files.
            for name in ["bearer", "env"] {
                all.add_credential(file.with_file_name(name), self.origin.inputs.kinds);
            }
        }
        all
    }
}

/// Merges the environment over the `.env` file. An empty variable counts as unset.
fn merge_variables(dotenv: &Env, env: &Env) -> Env {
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

/// Builds the CLIs' environment. Nearly everything is passed on, so that what works in the user's shell works here.
fn cli_environment(env: &Env, dotenv: &Env, file: &File, kinds: &[Kind], warnings: &mut Vec<String>) -> Env {
    let (mut inherited, upstreams) = (dotenv.clone(), upstreams::backend_names(file));
    // Provider keys in the `.env` file are only for the bridge. A CLI that got one would bill it instead of its
    // subscription.
    inherited.retain(|name, _| {
        variables::meaning(name, kinds) != Meaning::ProviderKey
            && name != upstreams::OPENAI_URL_VARIABLE
            && upstreams.iter().all(|upstream| key_variable(upstream) != *name)
    });
    for (name, value) in env {
        if variables::meaning(name, kinds) == Meaning::ProviderKey && !value.is_empty() {
            warnings.push(format!("{name} reaches the CLIs, which may bill it instead of a subscription"));
        }
        inherited.insert(name.clone(), value.clone());
    }
    inherited.retain(|name, _| !variables::is_private(name));
    keys::remove_from(&mut inherited, warnings);
    inherited
}

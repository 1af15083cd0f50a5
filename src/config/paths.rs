//! Where settings and state are found, and what a path in a setting means.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{Env, Kind, expand_home, expand_home_in_arguments, expand_home_in_variables, variables};

const SYSTEM_SETTINGS: &str = "/etc/cli-bridge/config.toml";

/// The directory that one of this process's XDG variables names. An empty or relative value counts as unset.
pub fn xdg_dir(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Where a process with these variables has the file that is usually `~/usual`.
pub fn locate_in_home(usual: &str, env: &Env) -> Option<PathBuf> {
    let roots = [
        (".config/", "XDG_CONFIG_HOME"),
        (".local/share/", "XDG_DATA_HOME"),
        (".local/state/", "XDG_STATE_HOME"),
        ("", "HOME"),
    ];
    roots.into_iter().find_map(|(start, variable)| {
        Some(
            Path::new(env.get(variable).filter(|dir| dir.starts_with('/'))?).join(usual.strip_prefix(start)?),
        )
    })
}

pub struct Paths {
    working_dir: PathBuf,
    home: Option<PathBuf>,
    config_home: Option<PathBuf>,
    state_dir: Option<PathBuf>,
    pub runtime_dir: Option<PathBuf>,
    credentials: Option<PathBuf>,
}

impl Paths {
    pub fn new(working_dir: &Path, env: &Env) -> Self {
        let dir = |name: &str| env.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = dir("HOME");
        let xdg = |name, default| dir(name).or_else(|| Some(home.as_ref()?.join(default)));
        // The directory that systemd's `StateDirectory=` created.
        let service_state = env
            .get("STATE_DIRECTORY")
            .and_then(|dirs| std::env::split_paths(dirs).find(|dir| dir.is_absolute()));
        Self {
            working_dir: working_dir.to_owned(),
            config_home: xdg("XDG_CONFIG_HOME", ".config"),
            state_dir: service_state
                .or_else(|| Some(xdg("XDG_STATE_HOME", ".local/state")?.join("cli-bridge"))),
            runtime_dir: dir("RUNTIME_DIRECTORY")
                .or_else(|| Some(dir("XDG_RUNTIME_DIR")?.join("cli-bridge"))),
            credentials: dir("CREDENTIALS_DIRECTORY"),
            // Without HOME, `~` is the account's home directory.
            home: home.or_else(std::env::home_dir),
        }
    }

    /// A dangling symlink counts as found, so that it causes an error and not a start with the defaults.
    pub fn settings_file(&self) -> Option<PathBuf> {
        let personal = self.config_home.as_ref().map(|dir| dir.join("cli-bridge/config.toml"));
        personal.into_iter().chain([SYSTEM_SETTINGS.into()]).find(|path| path.exists() || path.is_symlink())
    }

    /// Wherever this or another start of the bridge would look for settings, secrets, state and sockets.
    pub fn usual_places(&self) -> impl Iterator<Item = PathBuf> {
        let settings = self.config_home.as_ref().map(|dir| dir.join("cli-bridge"));
        let system = Path::new(SYSTEM_SETTINGS).parent().map(PathBuf::from);
        // A directory named `.env` is a Python environment.
        let env_file = Some(self.working_dir.join(".env")).filter(|path| !path.join("pyvenv.cfg").exists());
        let others = [&self.state_dir, &self.runtime_dir, &self.credentials].map(Clone::clone);
        [settings, system, env_file].into_iter().chain(others).flatten()
    }

    pub fn env_file(&self) -> Option<PathBuf> {
        // A directory named `.env` is a Python environment, and is ignored.
        let is_env_file = |path: &PathBuf| path.is_file() || (path.is_symlink() && !path.exists());
        Some(self.working_dir.join(".env")).filter(is_env_file).or_else(|| self.credential("env"))
    }

    pub fn state_dir(&self) -> Result<PathBuf> {
        self.state_dir.clone().context("HOME is not set; name a directory with --state-dir")
    }

    /// A secret that systemd passed with `LoadCredential=`.
    pub fn credential(&self, name: &str) -> Option<PathBuf> {
        Some(self.credentials.as_ref()?.join(name)).filter(|path| path.exists())
    }

    /// Makes a path absolute, expanding a leading `~`.
    pub fn of_setting(&self, path: &Path) -> PathBuf {
        self.working_dir.join(expand_home(path, self.home.as_deref())).components().collect()
    }

    /// Expands `~`, and makes a relative program path absolute, because each CLI starts in a different directory.
    pub fn of_command(&self, command: &[String]) -> Vec<String> {
        let mut command = expand_home_in_arguments(command, self.home.as_deref());
        if let Some(program) = command.first_mut().filter(|program| program.contains('/')) {
            *program = self.of_setting(Path::new(program)).display().to_string();
        }
        command
    }

    /// Expands `~`, and makes a CLI's configuration directory absolute. A relative one would be created in every
    /// project.
    pub fn of_variables(&self, env: Env, kinds: &[Kind]) -> Env {
        let mut env = expand_home_in_variables(env, self.home.as_deref());
        for (_, dir) in
            env.iter_mut().filter(|(name, dir)| variables::is_cli_directory(name, kinds) && !dir.is_empty())
        {
            *dir = self.working_dir.join(&*dir).display().to_string();
        }
        env
    }
}

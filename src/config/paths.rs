//! Where settings and state are found, and what a path in a setting means.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::Env;

const SYSTEM_SETTINGS: &str = "/etc/cli-bridge/config.toml";

pub struct Paths {
    working_dir: PathBuf,
    home: Option<PathBuf>,
    config_home: Option<PathBuf>,
    state_home: Option<PathBuf>,
    /// What systemd's `StateDirectory=` made.
    service_state: Option<PathBuf>,
    runtime: Option<PathBuf>,
    credentials: Option<PathBuf>,
}

pub fn expand_home(path: &Path, home: Option<&Path>) -> PathBuf {
    path.strip_prefix("~").ok().zip(home).map_or_else(|| path.into(), |(rest, home)| home.join(rest))
}

impl Paths {
    pub fn new(working_dir: &Path, env: &Env) -> Self {
        let dir = |name: &str| env.get(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = dir("HOME");
        let xdg = |name, default| dir(name).or_else(|| Some(home.as_ref()?.join(default)));
        Self {
            working_dir: working_dir.to_owned(),
            config_home: xdg("XDG_CONFIG_HOME", ".config"),
            state_home: xdg("XDG_STATE_HOME", ".local/state"),
            service_state: env
                .get("STATE_DIRECTORY")
                .and_then(|dirs| std::env::split_paths(dirs).find(|dir| dir.is_absolute())),
            runtime: dir("RUNTIME_DIRECTORY").or_else(|| Some(dir("XDG_RUNTIME_DIR")?.join("cli-bridge"))),
            credentials: dir("CREDENTIALS_DIRECTORY"),
            home,
        }
    }

    pub fn settings_file(&self) -> Option<PathBuf> {
        let personal = self.config_home.as_ref().map(|dir| dir.join("cli-bridge/config.toml"));
        personal.into_iter().chain([SYSTEM_SETTINGS.into()]).find(|path| path.exists())
    }

    pub fn env_file(&self) -> Option<PathBuf> {
        // A directory of this name is a Python environment.
        Some(self.working_dir.join(".env")).filter(|path| path.is_file()).or_else(|| self.credential("env"))
    }

    pub fn state_dir(&self) -> Result<PathBuf> {
        let personal = || Some(self.state_home.as_ref()?.join("cli-bridge"));
        self.service_state
            .clone()
            .or_else(personal)
            .context("HOME is not set; name a directory with --state-dir")
    }

    pub fn runtime_dir(&self) -> Option<PathBuf> {
        self.runtime.clone()
    }

    /// A secret that systemd passed with `LoadCredential=`.
    pub fn credential(&self, name: &str) -> Option<PathBuf> {
        Some(self.credentials.as_ref()?.join(name)).filter(|path| path.exists())
    }

    /// Makes a path absolute, expanding a leading `~`.
    pub fn of_setting(&self, path: &Path) -> PathBuf {
        self.working_dir.join(expand_home(path, self.home.as_deref())).components().collect()
    }

    /// Anchors a program given by path, since each CLI starts in a directory of its own.
    pub fn of_command(&self, mut command: Vec<String>) -> Vec<String> {
        if let Some(program) = command.first_mut().filter(|program| program.contains('/')) {
            *program = self.of_setting(Path::new(program)).display().to_string();
        }
        command
    }
}

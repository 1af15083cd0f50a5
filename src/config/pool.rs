//! Validates a harness's pool of containers, and fills in its defaults. `docs/pools.md` describes each key.

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::file::{self, Executor, LoginMount, PoolLimits};
use super::paths::Paths;
use super::{Env, expand_home, expand_home_in_variables};

#[derive(Clone)]
pub struct Pool {
    pub executor: Executor,
    pub size: usize,
    pub image: String,
    /// The engine's address, if it is not the client's default.
    pub host: Option<String>,
    pub network: Option<String>,
    pub user: Option<String>,
    /// The home directory inside the container.
    pub home: PathBuf,
    pub memory: Option<String>,
    pub cpus: Option<f64>,
    pub login: LoginMount,
    pub name_prefix: String,
    pub host_home: Option<PathBuf>,
    pub host_config_dir: Option<PathBuf>,
    pub container_config_dir: Option<PathBuf>,
    pub workspace_root: Option<PathBuf>,
    /// Whether `workspace_root` is the default one, which the bridge creates itself.
    pub root_is_default: bool,
    pub max_queue: usize,
    pub acquire_deadline: Option<Duration>,
    /// The variables that the CLI gets in addition to its image's.
    pub env: Env,
}

pub struct Context<'a> {
    pub harness: &'a str,
    pub executor: Executor,
    pub limits: &'a PoolLimits,
    pub paths: &'a Paths,
    pub state_dir: &'a Path,
    pub env: Env,
}

impl Pool {
    pub fn container_name(&self, slot: usize) -> String {
        format!("{}-{slot}", self.name_prefix)
    }

    /// Whether the engine runs on another machine, and so sees other files.
    pub fn is_remote(&self) -> bool {
        is_remote(self.host.as_deref())
    }
}

impl file::Pool {
    /// `key` turns the name of one of the table's keys into its description for an error.
    pub fn resolve(mut self, context: Context<'_>, key: impl Fn(&str) -> String) -> Result<Pool> {
        let Context { harness, executor, limits, paths, state_dir, env } = context;
        let memory = self.memory.clone().unwrap_or(limits.memory.clone()).replace(' ', "").to_lowercase();
        let cpus = self.cpus.unwrap_or(limits.cpus);
        let is_remote = is_remote(self.host.as_deref());
        let home = self.home.clone().unwrap_or("/root".into());
        self.container_config_dir = self.container_config_dir.map(|dir| expand_home(&dir, Some(&home)));
        let require = |is_valid: bool, name: &str, advice: &str| match is_valid {
            true => Ok(()),
            false => Err(anyhow!("{}: {advice}", key(name))),
        };
        self.check(is_remote, require)?;
        require(is_size(&memory), "memory", "write a size such as \"4g\" or \"512m\", or 0 for no limit")?;
        require(cpus.is_finite() && cpus >= 0.0, "cpus", "write a number of cores, or 0 for no limit")?;
        if let Some(name) = env.keys().find(|name| !is_identifier(name)) {
            bail!("harnesses.{harness}: a container cannot be given a variable named {name:?}");
        }

        let on_host = |path: Option<PathBuf>| path.map(|path| paths.of_setting(&path));
        let default_root = (!is_remote).then(|| state_dir.join("workspace").join(harness));
        let size = self.size.map_or(4, |size| size.get().into());
        let can_share_login = !is_remote || self.host_home.is_some() || self.host_config_dir.is_some();
        Ok(Pool {
            executor,
            size,
            image: self.image.unwrap_or("cli-bridge-cli-runtime:latest".into()),
            host: self.host,
            network: self.network,
            user: self.user,
            memory: Some(memory).filter(|memory| memory != "0"),
            cpus: Some(cpus).filter(|cpus| *cpus > 0.0),
            login: self.login.unwrap_or(if can_share_login {
                LoginMount::Share
            } else {
                LoginMount::PerSlot
            }),
            name_prefix: self.name_prefix.unwrap_or(format!("cli-bridge-{harness}-pool")),
            host_home: on_host(self.host_home),
            host_config_dir: on_host(self.host_config_dir),
            container_config_dir: self.container_config_dir,
            root_is_default: self.workspace_root.is_none(),
            workspace_root: on_host(self.workspace_root).or(default_root),
            max_queue: limits.max_queue.map_or(4 * size, usize::from),
            acquire_deadline: limits.acquire_deadline.limit(),
            env: expand_home_in_variables(env, Some(&home)),
            home,
        })
    }

    fn check(&self, is_remote: bool, require: impl Fn(bool, &str, &str) -> Result<()>) -> Result<()> {
        for (name, value, punctuation) in [
            ("name_prefix", &self.name_prefix, "_.-"),
            ("network", &self.network, "_.-"),
            ("image", &self.image, "_.-/:@"),
        ] {
            let is_name = |text: &str| {
                text.starts_with(|first: char| first.is_ascii_alphanumeric())
                    && text
                        .chars()
                        .all(|letter| letter.is_ascii_alphanumeric() || punctuation.contains(letter))
            };
            let advice = format!(
                "a name starts with a letter or digit, and goes on with those or any of {punctuation}"
            );
            require(value.as_deref().is_none_or(is_name), name, &advice)?;
        }
        let is_ids = |user: &str| {
            user.split_once(':')
                .is_some_and(|(uid, gid)| [uid, gid].iter().all(|id| id.parse::<u32>().is_ok()))
        };
        require(self.user.as_deref().is_none_or(is_ids), "user", "write numbers, such as \"1000:1000\"")?;
        let has_scheme = |host: &str| matches!(host.split_once("://"), Some(("unix" | "tcp" | "ssh", _)));
        let advice = "write it as for DOCKER_HOST, starting with unix://, tcp:// or ssh://";
        require(self.host.as_deref().is_none_or(has_scheme), "host", advice)?;
        for (name, path, is_off_host) in [
            ("home", &self.home, true),
            ("container_config_dir", &self.container_config_dir, true),
            ("host_home", &self.host_home, is_remote),
            ("host_config_dir", &self.host_config_dir, is_remote),
            ("workspace_root", &self.workspace_root, is_remote),
        ] {
            let Some(path) = path else { continue };
            let is_plain = path.is_absolute() && path.components().all(|part| part != Component::ParentDir);
            require(is_plain || !is_off_host, name, "write an absolute path with no `..`")?;
            require(path.parent().is_some(), name, "name a directory other than /")?;
        }
        Ok(())
    }
}

fn is_remote(host: Option<&str>) -> bool {
    host.is_some_and(|host| !host.starts_with("unix://"))
}

/// Whether the engines accept `text` as a size, such as `4g`, `1.5GiB` or `512mb`.
fn is_size(text: &str) -> bool {
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = text[number.len()..].trim_end_matches('b').trim_end_matches('i');
    number.parse::<f64>().is_ok_and(|number| number >= 0.0) && ["", "k", "m", "g", "t"].contains(&unit)
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

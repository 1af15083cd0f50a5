//! A harness's pool of containers. `docs/pools.md` describes each key.

use std::num::NonZeroU8;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;

use super::file::{Executor, Millis, one_of};
use super::{Env, Paths, expand_home, expand_home_in_variables};

/// `[pools]`: what holds for every pool.
#[derive(Debug, Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    memory: String,
    cpus: f64,
    max_queue: Option<u16>,
    #[serde(rename = "acquire_deadline_ms")]
    acquire_deadline: Millis,
    #[serde(rename = "max_hold_ms")]
    pub max_hold: Millis,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory: "4g".into(),
            cpus: 2.0,
            max_queue: None,
            acquire_deadline: 60_000.into(),
            max_hold: 0.into(),
        }
    }
}

/// `[harnesses.*.pool]`, as it is written.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Table {
    size: Option<NonZeroU8>,
    image: Option<String>,
    host: Option<String>,
    network: Option<String>,
    user: Option<String>,
    home: Option<PathBuf>,
    memory: Option<String>,
    cpus: Option<f64>,
    #[serde(deserialize_with = "one_of")]
    login: Option<LoginMount>,
    name_prefix: Option<String>,
    host_home: Option<PathBuf>,
    host_config_dir: Option<PathBuf>,
    container_config_dir: Option<PathBuf>,
    workspace_root: Option<PathBuf>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LoginMount {
    /// The host's own directory, in every slot.
    Share,
    /// A volume for each slot.
    PerSlot,
}

#[derive(Clone)]
pub struct Pool {
    pub executor: Executor,
    pub size: usize,
    pub image: String,
    /// The engine's address, if it is not the client's default.
    pub host: Option<String>,
    pub network: Option<String>,
    pub user: Option<String>,
    /// In the container.
    pub home: PathBuf,
    pub memory: Option<String>,
    pub cpus: Option<f64>,
    pub login: LoginMount,
    pub name_prefix: String,
    pub host_home: Option<PathBuf>,
    pub host_config_dir: Option<PathBuf>,
    pub container_config_dir: Option<PathBuf>,
    pub workspace_root: Option<PathBuf>,
    /// Then the bridge makes it.
    pub root_is_default: bool,
    pub max_queue: usize,
    pub acquire_deadline: Option<Duration>,
    /// What the CLI gets on top of its image's environment.
    pub env: Env,
}

pub struct Context<'a> {
    pub harness: &'a str,
    pub executor: Executor,
    pub limits: &'a Limits,
    pub paths: &'a Paths,
    pub state_dir: &'a Path,
    pub env: Env,
}

impl Pool {
    pub fn container_name(&self, slot: usize) -> String {
        format!("{}-{slot}", self.name_prefix)
    }

    /// Whether the engine's files are another machine's.
    pub fn is_remote(&self) -> bool {
        is_remote(self.host.as_deref())
    }
}

impl Table {
    /// The same containers, under names of their own.
    pub fn for_another_harness(self) -> Self {
        Self { name_prefix: None, ..self }
    }

    /// `key` names one of its keys for a message.
    pub fn resolve(mut self, context: Context<'_>, key: impl Fn(&str) -> String) -> Result<Pool> {
        let Context { harness, executor, limits, paths, state_dir, env } = context;
        let memory = self.memory.clone().unwrap_or(limits.memory.clone()).replace(' ', "").to_lowercase();
        let cpus = self.cpus.unwrap_or(limits.cpus);
        let is_remote = is_remote(self.host.as_deref());
        let home = self.home.clone().unwrap_or("/root".into());
        self.container_config_dir = self.container_config_dir.map(|dir| expand_home(&dir, Some(&home)));
        self.check(is_remote, &key)?;
        ensure!(
            is_size(&memory),
            "{}: write a size such as \"4g\" or \"512m\", or 0 for no limit",
            key("memory")
        );
        ensure!(
            cpus.is_finite() && cpus >= 0.0,
            "{}: write a number of cores, or 0 for no limit",
            key("cpus")
        );
        if let Some(name) = env.keys().find(|name| !is_identifier(name)) {
            anyhow::bail!("harnesses.{harness}: a container cannot be given a variable named {name:?}");
        }

        let on_host = |path: Option<PathBuf>| path.map(|path| paths.of_setting(&path));
        let default_root = (!is_remote).then(|| state_dir.join("workspace").join(harness));
        let size = self.size.map_or(4, |size| size.get().into());
        Ok(Pool {
            executor,
            size,
            image: self.image.unwrap_or("cli-bridge-cli-runtime:latest".into()),
            host: self.host,
            network: self.network,
            user: self.user,
            memory: Some(memory).filter(|memory| memory != "0"),
            cpus: Some(cpus).filter(|cpus| *cpus > 0.0),
            login: self.login.unwrap_or(
                match is_remote && self.host_home.is_none() && self.host_config_dir.is_none() {
                    true => LoginMount::PerSlot,
                    false => LoginMount::Share,
                },
            ),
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

    fn check(&self, is_remote: bool, key: impl Fn(&str) -> String) -> Result<()> {
        for (name, value, also) in [
            ("name_prefix", &self.name_prefix, "_.-"),
            ("network", &self.network, "_.-"),
            ("image", &self.image, "_.-/:@"),
        ] {
            let is_name = |text: &str| {
                text.starts_with(|first: char| first.is_ascii_alphanumeric())
                    && text.chars().all(|letter| letter.is_ascii_alphanumeric() || also.contains(letter))
            };
            ensure!(
                value.as_deref().is_none_or(is_name),
                "{}: a name starts with a letter or digit, and goes on with those or any of {also}",
                key(name)
            );
        }
        let is_ids = |user: &str| {
            user.split_once(':')
                .is_some_and(|(uid, gid)| [uid, gid].iter().all(|id| id.parse::<u32>().is_ok()))
        };
        ensure!(
            self.user.as_deref().is_none_or(is_ids),
            "{}: write numbers, such as \"1000:1000\"",
            key("user")
        );
        ensure!(
            self.host.as_deref().is_none_or(|host| ["unix://", "tcp://", "ssh://"]
                .iter()
                .any(|scheme| host.starts_with(scheme))),
            "{}: write it as for DOCKER_HOST, starting with unix://, tcp:// or ssh://",
            key("host")
        );
        for (name, path, is_elsewhere) in [
            ("home", &self.home, true),
            ("container_config_dir", &self.container_config_dir, true),
            ("host_home", &self.host_home, is_remote),
            ("host_config_dir", &self.host_config_dir, is_remote),
            ("workspace_root", &self.workspace_root, is_remote),
        ] {
            let Some(path) = path else { continue };
            let is_plain = path.is_absolute() && path.components().all(|part| part != Component::ParentDir);
            ensure!(is_plain || !is_elsewhere, "{}: write an absolute path with no `..`", key(name));
            ensure!(path.parent().is_some(), "{}: name a directory other than /", key(name));
        }
        Ok(())
    }
}

fn is_remote(host: Option<&str>) -> bool {
    host.is_some_and(|host| !host.starts_with("unix://"))
}

/// As the engines take it: `4g`, `1.5GiB`, `512mb`.
fn is_size(text: &str) -> bool {
    let number = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let unit = text[number.len()..].trim_end_matches('b').trim_end_matches('i');
    number.parse::<f64>().is_ok_and(|number| number >= 0.0) && ["", "k", "m", "g", "t"].contains(&unit)
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_')
}

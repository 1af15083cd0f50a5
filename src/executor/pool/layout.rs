//! What a pool's containers see of the outside: directories and variables.

use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use crate::config::{self, Env, LoginMount};
use crate::harness::Harness;
use crate::process;

/// A volume that the slots share, with a directory for each session that has no `cwd`.
pub const SCRATCH_DIR: &str = "/scratch";

#[derive(PartialEq, Eq)]
pub struct Layout {
    pub workspace_root: Option<PathBuf>,
    /// A shared login comes first.
    pub binds: Vec<Bind>,
    /// Where each slot has a volume of its own.
    own_logins: Vec<PathBuf>,
    /// Of the sources that can be seen from here. A container keeps the directory that it was given, even once
    /// another has taken its name.
    pub inodes: Vec<u64>,
}

#[derive(PartialEq, Eq)]
pub struct Bind {
    pub source: PathBuf,
    pub target: PathBuf,
}

impl Layout {
    /// Makes the directories that nobody named. Blocks.
    pub fn new(harness: &Harness, pool: &config::Pool) -> Result<Self, String> {
        let (workspace_root, logins) = (workspace_root(pool)?, login_dirs(harness, pool));
        let (mut binds, own_logins) = match pool.login {
            LoginMount::PerSlot => (Vec::new(), logins),
            LoginMount::Share => (shared_logins(harness, pool, logins)?, Vec::new()),
        };
        binds.extend(workspace_root.iter().map(|root| Bind { source: root.clone(), target: root.clone() }));
        let sources = binds.iter().filter(|_| !pool.is_remote()).flat_map(|bind| bind.source.metadata());
        Ok(Self { inodes: sources.map(|source| source.ino()).collect(), workspace_root, binds, own_logins })
    }

    /// Their names, and where they go. Only the slots of a pool with an `owner` get its scratch volume.
    pub fn volumes(&self, prefix: &str, slot: usize, owner: Option<&str>) -> Vec<(String, PathBuf)> {
        let logins = (1..)
            .zip(&self.own_logins)
            .map(|(number, dir)| (format!("{prefix}-{slot}-login-{number}"), dir.clone()));
        logins.chain(owner.map(Self::scratch_volume)).collect()
    }

    /// Named for its owner, who sweeps it by what its own database knows.
    pub fn scratch_volume(owner: &str) -> (String, PathBuf) {
        (format!("cli-bridge-scratch-{owner}"), SCRATCH_DIR.into())
    }

    /// The volumes, which hold the files of any earlier user too. None has a directory of the host's in it.
    pub fn trees_to_own(&self) -> Vec<PathBuf> {
        let overlaps = |dir: &Path| {
            self.binds.iter().any(|bind| dir.starts_with(&bind.target) || bind.target.starts_with(dir))
        };
        self.own_logins.iter().cloned().chain([SCRATCH_DIR.into()]).filter(|dir| !overlaps(dir)).collect()
    }

    /// The engine makes these as root's. None of them is the host's.
    pub fn dirs_to_own(&self, home: &Path) -> Vec<PathBuf> {
        let mounts = self.binds.iter().map(|bind| &bind.target).chain(&self.own_logins);
        let above_mounts = mounts.flat_map(|dir| dir.ancestors()).filter(|dir| dir.starts_with(home));
        let dirs = above_mounts.chain([home]);
        dirs.filter(|dir| !self.binds.iter().any(|bind| dir.starts_with(&bind.target)))
            .map(PathBuf::from)
            .collect()
    }
}

/// What the CLI gets on top of its image's environment.
pub fn cli_env(harness: &Harness, pool: &config::Pool) -> Env {
    let mut env = pool.env.clone();
    env.insert("HOME".into(), pool.home.display().to_string());
    // With it, Claude Code also keeps in that directory what would be beside it.
    if let Some((variable, dir)) = harness.description.account_variable.zip(login_dirs(harness, pool).first())
    {
        let dir = if harness.description.account_is_a_home { dir.parent().unwrap_or(dir) } else { dir };
        env.insert(variable.into(), dir.display().to_string());
    }
    env
}

/// Whether an engine's client may need this variable. The CLI's secrets are not for it, nor for its `ssh`.
pub fn is_for_the_client(name: &str) -> bool {
    const PREFIXES: [&str; 7] = ["CONTAINER", "DBUS_", "DOCKER_", "PODMAN_", "SSH_", "SSL_", "XDG_"];
    ["HOME", "LOGNAME", "PATH", "TMPDIR", "USER"].contains(&name)
        || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// The directory that a client chose, as its container has it. An error is a message for the client. Blocks.
pub fn resolve_cwd(pool: &config::Pool, cwd: &Path) -> Result<PathBuf, String> {
    let root = workspace_root(pool)?.ok_or("its pool has no workspace_root, so it takes no cwd")?;
    let resolved = match pool.is_remote() {
        // The worker follows the links, in the container.
        true => Some(without_dots(cwd)),
        false => cwd.canonicalize().ok().filter(|dir| dir.is_dir()),
    };
    resolved.filter(|dir| dir.starts_with(&root)).ok_or_else(|| {
        format!("{} is not a directory in {}, the workspace_root of its pool", cwd.display(), root.display())
    })
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut path, part| {
        if part == Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
        }
        path
    })
}

fn workspace_root(pool: &config::Pool) -> Result<Option<PathBuf>, String> {
    let Some(root) = pool.workspace_root.as_ref().filter(|_| !pool.is_remote()) else {
        return Ok(pool.workspace_root.clone());
    };
    let made = if pool.root_is_default { process::make_private_dir(root) } else { Ok(()) };
    let problem = match made.and_then(|()| root.canonicalize()) {
        Ok(root) if root.parent().is_none() => {
            "leads to /; name a directory that holds only the agents' work".into()
        }
        Ok(root) if root.is_dir() => return Ok(Some(root)),
        Ok(_) => "is not a directory".into(),
        Err(error) => format!("cannot be used: {error}; make it"),
    };
    Err(format!("pool.workspace_root {} {problem}", root.display()))
}

/// In the container.
fn login_dirs(harness: &Harness, pool: &config::Pool) -> Vec<PathBuf> {
    let usual = harness.description.state_dirs.iter().map(|dir| pool.home.join(dir));
    pool.container_config_dir
        .iter()
        .cloned()
        .chain(usual.skip(pool.container_config_dir.iter().len()))
        .collect()
}

fn shared_logins(harness: &Harness, pool: &config::Pool, targets: Vec<PathBuf>) -> Result<Vec<Bind>, String> {
    let (description, env) = (harness.description, &harness.settings.env);
    let variable = |name: &str| env.get(name).filter(|dir| !dir.is_empty()).map(PathBuf::from);
    let home = pool.host_home.clone().or_else(|| variable("HOME").filter(|_| !pool.is_remote()));
    let share = |(number, target): (usize, PathBuf)| {
        let usual = description.state_dirs.get(number);
        let account = description.account_variable.and_then(variable).filter(|_| number == 0);
        let account = account.map(|dir| {
            usual.filter(|_| description.account_is_a_home).map_or(dir.clone(), |name| dir.join(name))
        });
        let named = pool.host_config_dir.clone().filter(|_| number == 0).or(account);
        let is_ours_to_make = named.is_none() && pool.host_home.is_none();
        let source = named.or_else(|| Some(home.as_ref()?.join(usual?)));
        let source = source
            .ok_or("its login has no directory to share; set pool.host_home or pool.host_config_dir")?;
        if is_ours_to_make {
            process::make_private_dir(&source)
                .map_err(|error| format!("cannot make {}: {error}", source.display()))?;
        }
        Ok(Bind { source, target })
    };
    if targets.is_empty() && pool.host_config_dir.is_some() {
        return Err("pool.host_config_dir needs a pool.container_config_dir for this CLI".into());
    }
    targets.into_iter().enumerate().map(share).collect()
}

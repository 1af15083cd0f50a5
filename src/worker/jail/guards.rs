//! What jails hide and protect, for the daemon, which reads and writes in agents' directories with no jail of its own.
//! Everything here blocks.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::known_paths::{CREDENTIALS, ROOTS_CREDENTIALS, START_UP_FILES};
use super::repository::{self, Repository};
use super::software::Software;
use crate::config::{Env, locate_in_home};
use crate::harness::CLIS;
use crate::os::jail::{Rule, Rules, resolve};

/// A jail has its own of each, and shows the host's only as far as `cwd` is inside.
const REPLACED: [&str; 2] = ["/dev", "/run"];

/// The rules of all harnesses' jails together.
pub struct Guards {
    envs: Vec<Env>,
    hidden: BTreeSet<PathBuf>,
    pool_roots: Vec<PathBuf>,
}

/// A directory that an agent works in, and which no jail hides.
pub struct GuardedDir {
    /// It had no link in it when it was checked.
    pub path: PathBuf,
    /// Whether it is a home, or has one in it.
    pub holds_home: bool,
    /// From `path`.
    hidden: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error)]
#[error("{} is hidden from agents", .0.display())]
pub struct HiddenDir(PathBuf);

impl Guards {
    /// `envs` are those of the CLIs. The usual stores of credentials in their homes are added to `secrets`.
    pub fn new(mut envs: Vec<Env>, secrets: Vec<PathBuf>, pool_roots: Vec<PathBuf>) -> Self {
        envs.sort();
        envs.dedup();
        let mut hidden = BTreeSet::from_iter(secrets);
        hidden.extend(ROOTS_CREDENTIALS.iter().chain(&["/proc"]).map(PathBuf::from));
        for env in &envs {
            let places = |name: &&str| [home_in(env).map(|home| home.join(name)), locate_in_home(name, env)];
            hidden.extend(CREDENTIALS.iter().flat_map(places).flatten());
        }
        Self { envs, hidden, pool_roots }
    }

    pub fn enter(&self, dir: &Path) -> Result<GuardedDir, HiddenDir> {
        let (path, homes) = (resolve(dir), self.homes());
        // The state directory has these in it, and for the system service the home as well.
        let mut shown = [homes.clone(), self.pool_roots.iter().map(|root| resolve(root)).collect()].concat();
        shown.retain(|shown| path.starts_with(shown));

        let mut hidden = Vec::new();
        for secret in self.hidden.iter().map(|secret| resolve(secret)) {
            if path.starts_with(&secret) && !shown.iter().any(|shown| shown.starts_with(&secret)) {
                return Err(HiddenDir(secret));
            }
            hidden.extend(strictly_below(&secret, &path));
        }
        hidden.extend(REPLACED.iter().filter_map(|dir| strictly_below(dir.as_ref(), &path)));
        Ok(GuardedDir { holds_home: homes.iter().any(|home| home.starts_with(&path)), path, hidden })
    }

    /// The repository that `dir` is part of. One at a home, as for dotfiles, counts only for the home itself.
    pub fn repository_of(&self, dir: &Path) -> Option<Repository> {
        let homes = self.homes();
        let home = homes.iter().filter(|home| dir.starts_with(home)).max();
        Repository::find(dir, home.map_or(Path::new("/"), PathBuf::as_path), true)
    }

    /// Whether `file`, or a directory above it, is something that runs later with no jail. `file` must have no link in
    /// it. `chosen` and the directories above it are taken as they are.
    pub fn protects(&self, file: &Path, chosen: &Path) -> bool {
        let mut rules = Rules::default();
        let project_names = CLIS
            .iter()
            .flat_map(|cli| cli.own_files.in_project.iter().chain(cli.own_files.files_in_project))
            .map(|name| name.trim_end_matches('/'));
        let names = Vec::from_iter(project_names.chain([".git"]));
        for dir in file.ancestors().skip(1) {
            // Each may be a link, whose target is then protected.
            names.iter().for_each(|name| _ = rules.add(dir.join(name), Rule::Protect(None)));
            if let Some(found) = Repository::find(dir, dir, false) {
                repository::protect(&found.common_dir, &found.top, &mut rules);
            }
        }
        for (env, home) in self.envs.iter().filter_map(|env| Some((env, resolve(home_in(env)?)))) {
            let start_up = START_UP_FILES.iter().filter_map(|(name, _)| locate_in_home(name, env));
            start_up
                .chain(Software::find(&[], env, &home))
                .for_each(|it| _ = rules.add(it, Rule::Protect(None)));
        }
        // A file system may ignore case.
        let has_name = |path: &Path| {
            path.file_name().is_some_and(|own| names.iter().any(|name| own.eq_ignore_ascii_case(name)))
        };
        file.ancestors().take_while(|path| *path != chosen).any(|path| rules.guards(path) || has_name(path))
    }

    fn homes(&self) -> Vec<PathBuf> {
        BTreeSet::from_iter(self.envs.iter().filter_map(home_in)).into_iter().map(resolve).collect()
    }
}

impl GuardedDir {
    /// For a directory in the conversation's own scratch directory or worktree, where nothing is hidden.
    pub fn own(path: PathBuf) -> Self {
        Self { path, holds_home: false, hidden: Vec::new() }
    }

    /// `inner` starts at this directory.
    pub fn hides(&self, inner: &Path) -> bool {
        self.hidden.iter().any(|hidden| inner.starts_with(hidden))
    }
}

fn home_in(env: &Env) -> Option<&Path> {
    env.get("HOME").map(Path::new).filter(|home| home.is_absolute())
}

fn strictly_below(path: &Path, dir: &Path) -> Option<PathBuf> {
    path.strip_prefix(dir).ok().filter(|_| path != dir).map(PathBuf::from)
}

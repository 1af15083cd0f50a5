//! Keeps Nix's garbage collector away from what an installed service runs.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::files;
use super::systemctl::{output_of, surviving_units};
use super::units::Scope;
use crate::config::platform::NIX_STORE;

/// Nix takes each link below this for a root. Only root can write there, and sudo's `PATH` often lacks Nix.
pub const SYSTEM_ROOTS: &str = "/nix/var/nix/gcroots/cli-bridge";
/// Beside a root that the installed version no longer needs, this file lists the units that may still use it.
const USERS_SUFFIX: &str = ".users";

/// A directory of garbage collector roots: a link to each store path, under the same name.
pub struct GcRoots {
    pub scope: Scope,
    pub dir: PathBuf,
}

/// The names of store paths, such as `<hash>-tmux-3.5a`.
type StorePaths = BTreeSet<OsString>;

/// If this program is in the Nix store: its package's wrapper, which adds bubblewrap and tmux to `PATH`, or else the program.
pub fn own_launcher() -> Option<PathBuf> {
    let program = std::env::current_exe().ok().filter(|program| program.starts_with(NIX_STORE))?;
    let wrapper = program.with_file_name(env!("CARGO_PKG_NAME"));
    Some(if wrapper.exists() { wrapper } else { program })
}

/// The store paths that hold any of `paths`, this program or its libraries. A build made in `nix develop` also
/// has its libraries there.
pub fn needed_store_paths(paths: impl Iterator<Item = PathBuf>) -> Result<StorePaths> {
    let maps = fs::read("/proc/self/maps").context("cannot list this program's libraries")?;
    let maps = String::from_utf8_lossy(&maps);
    let mapped = maps.lines().filter_map(|line| Some(PathBuf::from(&line[line.find('/')?..])));
    let name_of = |path: PathBuf| Some(path.strip_prefix(NIX_STORE).ok()?.iter().next()?.to_owned());
    Ok(paths.chain(mapped).filter_map(name_of).filter(|name| in_store(name).exists()).collect())
}

impl GcRoots {
    pub fn add(&self, needed: &StorePaths) -> Result<()> {
        for name in needed {
            let (link, path) = (self.dir.join(name), in_store(name));
            files::make_public_dir(&self.dir)?;
            files::remove(&self.users_of(name))?;
            match self.scope {
                Scope::System => files::link(&link, &path)?,
                Scope::User => {
                    let mut command = Command::new("nix-store");
                    command.arg("--add-root").arg(&link).args(["--indirect", "--realise"]).arg(&path);
                    let failed = || format!("cannot keep {} from garbage collection", path.display());
                    output_of(&mut command).with_context(failed)?;
                }
            }
        }
        Ok(())
    }

    /// Removes each root that is no longer needed, once all units that ran when it was superseded have ended.
    pub fn remove_unused(&self, needed: &StorePaths) -> Result<()> {
        let links = self.dir.read_dir().into_iter().flatten().flatten().filter(|it| it.path().is_symlink());
        for name in links.map(|link| link.file_name()).filter(|name| !needed.contains(name)) {
            let (file, mut users) = (self.users_of(&name), surviving_units(self.scope)?);
            if let Ok(listed) = fs::read_to_string(&file) {
                users.retain(|id| listed.lines().any(|line| line == id));
            }
            if users.is_empty() {
                files::remove(&self.dir.join(name))?;
                files::remove(&file)?;
            } else {
                files::write(&file, users.join("\n").as_bytes(), 0o644)?;
            }
        }
        Ok(())
    }

    pub fn remove(&self) -> Result<()> {
        if !self.dir.exists() {
            return Ok(());
        }
        fs::remove_dir_all(&self.dir).with_context(|| format!("cannot remove {}", self.dir.display()))
    }

    fn users_of(&self, name: &OsStr) -> PathBuf {
        self.dir.join(OsString::from_iter([name, USERS_SUFFIX.as_ref()]))
    }
}

fn in_store(name: &OsStr) -> PathBuf {
    Path::new(NIX_STORE).join(name)
}

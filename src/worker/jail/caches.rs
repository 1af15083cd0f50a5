//! Gives a `write-jail` package caches that it can write to.
//!
//! They are the bridge's, and not the account's own: a build outside the jail would run what an agent left in those.

use std::io;
use std::path::{Path, PathBuf};

use crate::config::Env;
use crate::os::jail::{Rule, Rules};
use crate::os::no_follow;

/// A tool's variable, the directory that it names by default, and the parts of that directory that are caches.
const CACHES: &[(&str, &str, &[&str])] = &[
    ("XDG_CACHE_HOME", ".cache", &[]),
    ("npm_config_cache", ".npm", &[]),
    ("CARGO_HOME", ".cargo", &["registry", "git"]),
    ("GOPATH", "go", &["pkg"]),
    ("GRADLE_USER_HOME", ".gradle", &[]),
    ("BUN_INSTALL_CACHE_DIR", ".bun/install/cache", &[]),
    ("YARN_GLOBAL_FOLDER", ".yarn/berry", &[]),
    ("NUGET_PACKAGES", ".nuget/packages", &[]),
    // These have no variable, so they work only where the account has used the tool.
    ("", ".m2/repository", &[]),
    ("", ".local/share/pnpm/store", &[]),
];

/// Covers each of the account's caches with one in `shared`. A tool that has none yet is sent there by `added`.
pub fn add(shared: &Path, home: &Path, env: &Env, rules: &mut Rules, added: &mut Env) -> io::Result<()> {
    let root = Path::new("/");
    let mut needs_variables = false;
    for (variable, usual, parts) in CACHES {
        let named = env.get(*variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
        let dir = named.unwrap_or_else(|| home.join(usual));
        let own = shared.join(usual.trim_start_matches('.').replace('/', "-"));
        if !dir.is_dir() {
            if !variable.is_empty() {
                added.insert(variable.to_string(), own.display().to_string());
                needs_variables = true;
            }
            continue;
        }
        for part in if parts.is_empty() { &[""][..] } else { parts } {
            // A mount needs a directory to cover. The tool would make the same one.
            let _ = std::fs::create_dir(dir.join(part));
            no_follow::make_dirs(root, &own.join(part))?;
            rules.add(dir.join(part), Rule::Replace(own.join(part)));
        }
    }
    if needs_variables {
        no_follow::make_dirs(root, shared)?;
        rules.add(shared, Rule::Write);
    }
    Ok(())
}

//! Finds files in a project that a CLI would run as it starts, such as hooks and plugins.
//!
//! They would run although the turn's tools are limited, or although the request did not name that project.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::harness::{Harness, ProjectCode};
use crate::os;

/// A larger file is not searched, and is assumed to hold code.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Searches `cwd` and its parents. It stops at `home`, since the files there and above are the user's own. Blocks.
pub fn find(cwd: &Path, home: Option<&Path>, signs: &[ProjectCode]) -> Option<PathBuf> {
    signs.first()?;
    let home = home.and_then(|home| home.canonicalize().ok());
    let cwd = cwd.canonicalize().ok()?;
    let dirs = cwd.ancestors().take_while(|dir| !home.as_ref().is_some_and(|home| home.starts_with(dir)));
    let candidates = dirs.flat_map(|dir| signs.iter().map(|sign| (dir.join(sign.path), sign.if_it_holds)));
    let mut found =
        candidates.filter(|(path, word)| path.exists() && word.is_none_or(|word| may_hold(path, word)));
    found.next().map(|(path, _)| path)
}

/// Finds a file that would make the harness's CLI treat `dir` as part of a project. Blocks.
pub fn find_project(dir: &Path, harness: &Harness) -> Option<PathBuf> {
    let description = harness.description;
    let paths = [&[".git"], description.state_dirs, description.read_at_start].concat();
    let signs = Vec::from_iter(paths.into_iter().map(|path| ProjectCode { path, if_it_holds: None }));
    find(dir, harness.settings.env.get("HOME").map(Path::new), &signs)
}

/// Makes `dir` an empty repository, where git and the CLIs end their search for a project above it. Blocks.
pub fn make_root(dir: &Path) -> io::Result<()> {
    let git = dir.join(".git");
    if git.join("HEAD").exists() {
        return Ok(());
    }
    ["objects", "refs"].iter().try_for_each(|name| os::make_private_dir(&git.join(name)))?;
    fs::write(git.join("HEAD"), "ref: refs/heads/main\n")
}

fn may_hold(path: &Path, word: &str) -> bool {
    let mut text = String::new();
    let is_read = path.is_file()
        && File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text)).is_ok();
    // JSON can spell any letter as `\u` and a number.
    !is_read || text.len() as u64 == MAX_FILE_BYTES || text.contains(word) || text.contains("\\u")
}

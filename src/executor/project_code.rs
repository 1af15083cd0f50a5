//! Finds what a CLI would run from a project although its tools are limited.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::harness::ProjectCode;

/// A larger file is taken to hold anything.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// What is in `home` or above it is the user's own. Blocks.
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

fn may_hold(path: &Path, word: &str) -> bool {
    let mut text = String::new();
    let is_read = path.is_file()
        && File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_string(&mut text)).is_ok();
    // JSON can spell any letter as `\u` and a number.
    !is_read || text.len() as u64 == MAX_FILE_BYTES || text.contains(word) || text.contains("\\u")
}

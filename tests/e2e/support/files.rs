//! Searches of a directory tree.

use std::fs;
use std::path::{Path, PathBuf};

/// Every file and directory under `dir`, sorted.
pub fn files_under(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files = Vec::from_iter(entries.flat_map(|path| files_under(&path).into_iter().chain([path])));
    files.sort();
    files
}

/// The files under `dir` that have this text in them.
pub fn holders_of(text: &str, dir: &Path) -> Vec<PathBuf> {
    let holds = |path: &PathBuf| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(text);
    files_under(dir).into_iter().filter(|path| path.is_file() && holds(path)).collect()
}

//! Lists directories, and gives parsers the file system as seen from a terminal's working directory.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::config::expand_home;
use crate::terminal::parsers::{FileSystem, Spec};

const MAX_PATHS: usize = 50_000;
/// No CLI searches these.
const SKIPPED: &[&str] = &[".git", "node_modules"];

pub struct WorkingDir<'a>(pub &'a Spec);

impl WorkingDir<'_> {
    fn resolve(&self, path: &str) -> PathBuf {
        self.0.cwd.join(expand_home(Path::new(path), self.0.env.get("HOME").map(Path::new)))
    }
}

impl FileSystem for WorkingDir<'_> {
    fn read(&self, path: &str) -> io::Result<String> {
        fs::read_to_string(self.resolve(path))
    }

    fn exists(&self, path: &str) -> bool {
        self.resolve(path).exists()
    }

    fn list(&self) -> Option<Vec<String>> {
        let (mut paths, mut unread) = (Vec::new(), vec![PathBuf::new()]);
        while let Some(dir) = unread.pop() {
            for entry in fs::read_dir(self.0.cwd.join(&dir)).into_iter().flatten().flatten() {
                let path = dir.join(entry.file_name());
                paths.push(path.display().to_string());
                if paths.len() > MAX_PATHS {
                    return None;
                }
                if entry.file_type().is_ok_and(|kind| kind.is_dir())
                    && !SKIPPED.iter().any(|name| path.ends_with(name))
                {
                    unread.push(path);
                }
            }
        }
        Some(paths)
    }
}

/// The paths in `dir`, or none if it cannot be read.
pub fn entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path())
}

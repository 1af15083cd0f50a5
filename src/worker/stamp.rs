//! Telling that a CLI's program, login or settings have changed since it started.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::harness::{Launch, describe};

/// Taken from the files' metadata: the bridge never reads a login.
#[derive(Default, PartialEq, Eq)]
pub struct Stamp(Vec<(PathBuf, Option<Version>)>);

/// A package manager may give every release the same time, but not the same inode.
#[derive(PartialEq, Eq)]
struct Version {
    inode: u64,
    /// Of a file. A directory's says only that something in it came or went.
    written: Option<(u64, i64, i64)>,
}

impl Stamp {
    pub fn of_installation(launch: &Launch) -> Self {
        let description = describe(launch.kind);
        let files = in_each(description.state_dirs_in(&launch.env), description.read_at_start);
        let with_contents = |path: PathBuf| {
            path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).chain([path])
        };
        Self::of(files.flat_map(with_contents).chain(launch.command.first().map(PathBuf::from)))
    }

    /// An interpreter's script is among its arguments.
    pub fn of_command(words: &[String]) -> Self {
        Self::of(words.iter().map(PathBuf::from).filter(|path| path.is_absolute()))
    }

    pub fn is_current(&self) -> bool {
        self.0.iter().all(|(path, version)| Version::of(path) == *version)
    }

    fn of(paths: impl Iterator<Item = PathBuf>) -> Self {
        Self(paths.map(|path| (path.clone(), Version::of(&path))).collect())
    }
}

impl Version {
    fn of(path: &Path) -> Option<Self> {
        let found = path.metadata().ok()?;
        let written = found.is_file().then(|| (found.size(), found.mtime(), found.mtime_nsec()));
        Some(Self { inode: found.ino(), written })
    }
}

fn in_each(dirs: Vec<PathBuf>, names: &'static [&str]) -> impl Iterator<Item = PathBuf> {
    dirs.into_iter().flat_map(move |dir| names.iter().map(move |name| dir.join(name)))
}

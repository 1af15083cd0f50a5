//! Detects that a CLI's program, login or settings have changed since it started.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::harness::{Launch, describe};
use crate::os::FileId;
use crate::os::jail::is_placeholder;

/// The versions of a set of files. They come from metadata alone, since the bridge never reads a login.
#[derive(Default, PartialEq, Eq)]
pub struct ConfigFingerprint(Vec<(PathBuf, Option<FileVersion>)>);

#[derive(PartialEq, Eq)]
struct FileVersion {
    /// A package manager may give every release the same time, but its file is a new one.
    id: FileId,
    /// The size and modification time. `None` for a directory, whose time changes with any entry that comes or goes.
    written: Option<(u64, i64, i64)>,
}

impl ConfigFingerprint {
    /// Covers the CLI's program, and the files and directories that it reads as it starts.
    pub fn of_installation(launch: &Launch) -> Self {
        let description = describe(&launch.kind);
        let dirs = description.state_dirs_in(&launch.env);
        let files = dirs.iter().flat_map(|dir| description.read_at_start.iter().map(|name| dir.join(name)));
        let with_contents = |path: PathBuf| {
            path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).chain([path])
        };
        Self::of(files.flat_map(with_contents).chain(launch.command.first().map(PathBuf::from)))
    }

    /// Covers every absolute path in a command, since an interpreter's script is among its arguments.
    pub fn of_command(words: &[String]) -> Self {
        Self::of(words.iter().map(PathBuf::from).filter(|path| path.is_absolute()))
    }

    pub fn is_current(&self) -> bool {
        self.0.iter().all(|(path, version)| FileVersion::of(path) == *version)
    }

    fn of(paths: impl Iterator<Item = PathBuf>) -> Self {
        Self(paths.map(|path| (path.clone(), FileVersion::of(&path))).collect())
    }
}

impl FileVersion {
    fn of(path: &Path) -> Option<Self> {
        let found = path.metadata().ok().filter(|found| !is_placeholder(found))?;
        let written = found.is_file().then(|| (found.size(), found.mtime(), found.mtime_nsec()));
        Some(Self { id: FileId::of(&found), written })
    }
}

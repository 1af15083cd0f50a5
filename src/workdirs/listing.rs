//! Lists the files in a directory that git does not ignore, whether or not it is a repository. Everything here blocks.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::git::{Git, GitError};
use super::places::Places;
use crate::os::no_follow;
use crate::worker::jail::{GuardedDir, Repository};

const MAX_FILES: usize = 200_000;
const MAX_OUTPUT_BYTES: usize = 48 << 20;
const SUBMODULE_MODE: &str = "160000";
/// What package managers install. Outside a repository there is seldom a `.gitignore` that says so.
const ALWAYS_IGNORED: &str = "node_modules/\n.venv/\n__pycache__/\n";

/// What git says of a path.
pub enum Listed {
    /// It is the same as this blob of the index.
    Unchanged(String),
    /// It is changed, deleted or new, or git has been told not to look at it.
    Other,
    /// It is a submodule, or another repository.
    Repository,
}

#[derive(Default)]
pub struct Listing {
    /// By path, as bytes, which compare much faster than components. Some may not exist. Each has the blob that it is
    /// the same as, if there is one.
    pub files: BTreeMap<OsString, Option<Blob>>,
    pub stores: Vec<ObjectStore>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Blob {
    /// Its index in [`Listing::stores`].
    pub store: usize,
    pub id: String,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ObjectStore {
    pub dir: PathBuf,
    pub uses_sha256: bool,
}

/// Includes the files of the repositories inside `dir`, and leaves out what a jail hides.
pub fn list_all(places: &Places, git: &Git, dir: &GuardedDir) -> Result<Listing, GitError> {
    let (mut listing, mut unread) = (Listing::default(), vec![PathBuf::new()]);
    while let Some(inner) = unread.pop() {
        let path = PathBuf::from_iter(dir.path.iter().chain(&inner));
        // An empty scratch directory, the usual case, costs no process.
        if no_follow::handle(Path::new("/"), &path).is_err() || is_empty(&path) {
            continue;
        }
        let repository = places.repository_of(&path);
        let listed = match repository.as_ref().map(|it| (it, list(places, git, &path, Some(it)))) {
            // The repository above may ignore all of the directory.
            Some((above, Ok(listed))) if !listed.is_empty() || above.top == path => listed,
            // Its index may be split or damaged.
            Some((_, Ok(_) | Err(GitError::Failed(_)))) | None => list(places, git, &path, None)?,
            Some((_, Err(error))) => return Err(error),
        };
        let store = listing.stores.len();
        listing.stores.extend(
            repository
                .map(|it| ObjectStore { dir: it.common_dir.join("objects"), uses_sha256: it.uses_sha256() }),
        );
        for (path, listed) in listed.into_iter().map(|(path, listed)| (inner.join(path), listed)) {
            match listed {
                _ if dir.hides(&path) => {}
                Listed::Unchanged(id) => _ = listing.files.insert(path.into(), Some(Blob { store, id })),
                Listed::Other => _ = listing.files.insert(path.into(), None),
                Listed::Repository => unread.push(path),
            }
        }
        if listing.files.len() > MAX_FILES {
            return Err(GitError::TooLarge);
        }
    }
    Ok(listing)
}

/// The paths below `dir`. git reads the repository's index, and nothing else in its git directory.
pub fn list(
    places: &Places,
    git: &Git,
    dir: &Path,
    repository: Option<&Repository>,
) -> Result<BTreeMap<OsString, Listed>, GitError> {
    let private = git.private_repository(repository.is_some_and(Repository::uses_sha256))?;
    let users =
        places.ignore_file.as_ref().filter(|file| file.is_file()).and_then(|it| fs::read_to_string(it).ok());
    let excludes = [Some(ALWAYS_IGNORED.to_owned()), users, repository.map(Repository::own_excludes)];
    let exclude_file = private.path().join("exclude");
    fs::write(&exclude_file, Vec::from_iter(excludes.into_iter().flatten()).join("\n"))?;

    let mut command = git.command(private.path())?;
    command.current_dir(dir).env("GIT_WORK_TREE", repository.map_or(dir, |it| &it.top));
    command.args(["ls-files", "-z", "-v", "--stage", "--cached", "--modified", "--others"]);
    command.args(["--exclude-per-directory=.gitignore", "--exclude-from"]).arg(exclude_file);
    if let Some(index) =
        repository.and_then(|it| no_follow::open(Path::new("/"), &it.git_dir.join("index")).ok())
    {
        // At this path git can neither lock the index nor replace it.
        command.stdin(index).env("GIT_INDEX_FILE", "/proc/self/fd/0");
    }
    let output = git.whole_output(&mut command, MAX_OUTPUT_BYTES)?;
    // A changed file is printed twice, and the second record is the one that says so.
    Ok(output.split(|byte| *byte == 0).filter_map(parse).collect())
}

/// Parses `? <path>` or `<tag> <mode> <id> <stage>\t<path>`.
fn parse(record: &[u8]) -> Option<(OsString, Listed)> {
    let (path, listed) = match record.strip_prefix(b"? ") {
        Some(path) => path.strip_suffix(b"/").map_or((path, Listed::Other), |dir| (dir, Listed::Repository)),
        None => {
            let (head, path) = record.split_at(record.iter().position(|byte| *byte == b'\t')?);
            let listed = match Vec::from_iter(str::from_utf8(head).ok()?.split(' '))[..] {
                [_, SUBMODULE_MODE, ..] => Listed::Repository,
                ["H", _, id, "0"] => Listed::Unchanged(id.to_owned()),
                _ => Listed::Other,
            };
            (path.get(1..)?, listed)
        }
    };
    // An agent may have written the index, and with it any path.
    let is_odd = |name: &[u8]| matches!(name, b"" | b"." | b"..") || name.eq_ignore_ascii_case(b".git");
    (!path.split(|byte| *byte == b'/').any(is_odd)).then(|| (OsStr::from_bytes(path).into(), listed))
}

pub fn is_empty(dir: &Path) -> bool {
    fs::read_dir(dir).map_or(true, |mut entries| entries.next().is_none())
}

//! A record of a directory as a run found it. Everything here blocks.
//!
//! Only what git cannot give back is copied. For a file that is the same as in its repository's index, the record has
//! the blob's id. So a snapshot of a repository costs about as much as `git status`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

use super::git::{Git, GitError};
use super::listing::{self, Blob, ObjectStore};
use super::places::Places;
use super::tree::{Stamp, Tree};
use crate::worker::jail::GuardedDir;

/// A larger file is known only by its stamp.
pub const MAX_FILE_BYTES: u64 = 2 << 20;
const MAX_COPIED_BYTES: u64 = 64 << 20;

/// JSON cannot hold a name that is not UTF-8, so names are percent-encoded.
const ENCODED: &AsciiSet = &CONTROLS.add(b'%');
const MANIFEST: &str = "manifest";
const COPIES: &str = "copies";

/// Its serde form is read by the next release, if a run spans the upgrade.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Manifest {
    Taken(Snapshot),
    Failed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub dir: PathBuf,
    /// In nanoseconds.
    pub taken_at: i64,
    pub stores: Vec<ObjectStore>,
    files: Vec<(String, Stamp, Content)>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    Blob(Blob),
    Copy {
        offset: u64,
        length: usize,
    },
    /// It was too large, or could not be read.
    Unknown,
}

impl Manifest {
    /// `None` if `home`, the directory of a run's snapshot, has none.
    pub fn load(home: &Path) -> Option<Self> {
        let parsed = match fs::read(home.join(MANIFEST)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return None,
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        Some(parsed.unwrap_or_else(|_| {
            Self::Failed("the record of its directory is damaged, as happens in a power cut".into())
        }))
    }

    pub fn save(&self, home: &Path) -> io::Result<()> {
        let partial = home.join(MANIFEST).with_extension("partial");
        fs::write(&partial, serde_json::to_vec(self)?)?;
        fs::rename(partial, home.join(MANIFEST))
    }
}

impl Snapshot {
    /// Puts its copies in `home`.
    pub fn take(places: &Places, git: &Git, dir: &GuardedDir, home: &Path) -> Result<Self, GitError> {
        let taken_at = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos().try_into().unwrap_or(i64::MAX);
        let listing = listing::list_all(places, git, dir)?;
        let mut snapshot =
            Self { dir: dir.path.clone(), taken_at, stores: listing.stores, files: Vec::new() };
        if listing.files.is_empty() {
            return Ok(snapshot);
        }
        let (mut copies, mut offset) = (BufWriter::new(File::create(home.join(COPIES))?), 0);
        let mut tree = Tree::new(&dir.path);
        for (path, blob) in listing.files {
            git.check_time()?;
            let Some(stamp) = tree.stamp(path.as_ref()) else { continue };
            let room = MAX_FILE_BYTES.min(MAX_COPIED_BYTES.saturating_sub(offset));
            // A recent file may have changed since git looked at it.
            let content = if let Some(blob) = blob.filter(|_| !stamp.is_recent_at(taken_at)) {
                Content::Blob(blob)
            } else if let Some(bytes) = tree.read(path.as_ref(), stamp, room) {
                copies.write_all(&bytes)?;
                let copy = Content::Copy { offset, length: bytes.len() };
                offset += bytes.len() as u64;
                copy
            } else {
                Content::Unknown
            };
            snapshot.files.push((percent_encode(path.as_bytes(), ENCODED).to_string(), stamp, content));
        }
        copies.flush()?;
        Ok(snapshot)
    }

    pub fn files(&self) -> BTreeMap<OsString, (Stamp, &Content)> {
        let decode = |name| OsString::from_vec(Cow::from(percent_decode_str(name)).into_owned());
        self.files.iter().map(|(name, stamp, content)| (decode(name), (*stamp, content))).collect()
    }
}

/// The bytes of a [`Content::Copy`].
pub fn read_copy(home: &Path, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    File::open(home.join(COPIES))?.read_exact_at(&mut bytes, offset)?;
    Ok(bytes)
}

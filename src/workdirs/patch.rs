//! Compares a directory with its snapshot. Everything here blocks.
//!
//! git never reads the changed files. Their two versions are imported into a private repository, and compared there.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::git::{Git, GitError};
use super::listing::{self, ObjectStore};
use super::places::Places;
use super::snapshot::{Content, MAX_FILE_BYTES, Snapshot, read_copy};
use super::tree::{Stamp, Tree};
use crate::store::workdirs::{ChangedFile, Changes, FileStatus};
use crate::worker::jail::GuardedDir;

const MAX_FILES: usize = 5000;
/// For each of the two versions. Past it, files are named without their lines.
const MAX_COMPARED_BYTES: u64 = 32 << 20;
const MAX_PATCH_BYTES: usize = 4 << 20;
const FILE_START: &str = "\ndiff --git ";

/// A file that may have changed.
struct Candidate<'a> {
    path: PathBuf,
    old: Option<(Stamp, &'a Content)>,
    new: Option<Stamp>,
}

/// Writes the input of `git fast-import`.
struct Import {
    file: BufWriter<File>,
    /// How many more bytes the current commit may have.
    room: u64,
    has_stand_ins: bool,
    /// Lines for `info/attributes`.
    attributes: String,
}

/// `home` is the snapshot's own directory.
pub fn compare(
    places: &Places,
    git: &Git,
    dir: &GuardedDir,
    snapshot: &Snapshot,
    home: &Path,
    is_owners: bool,
) -> Result<Changes, GitError> {
    let mut tree = Tree::new(&dir.path);
    let mut candidates = candidates(places, git, dir, snapshot, &mut tree)?;
    if candidates.is_empty() {
        return Ok(Changes::default());
    }
    let has_too_many = candidates.len() > MAX_FILES;
    candidates.truncate(MAX_FILES);

    let blobs = read_blobs(git, &snapshot.stores, &candidates, is_owners)?;
    let mut import = Import {
        file: BufWriter::new(git.temporary_file()?),
        room: 0,
        has_stand_ins: false,
        attributes: String::new(),
    };
    import.begin_commit("old")?;
    for (path, (stamp, content)) in candidates.iter().filter_map(|it| Some((&it.path, it.old?))) {
        let bytes = match content {
            Content::Blob(blob) => blobs.get(&blob.id).and_then(|blob| as_checked_out(blob, stamp.size)),
            Content::Copy { offset, length } => Some(read_copy(home, *offset, *length)?),
            Content::Unknown => None,
        };
        import.add(path, stamp, bytes)?;
    }
    import.begin_commit("new")?;
    for (path, stamp) in candidates.iter().filter_map(|it| Some((&it.path, it.new?))) {
        git.check_time()?;
        import.add(path, stamp, tree.read(path, stamp, MAX_FILE_BYTES.min(import.room)))?;
    }

    let private = git.private_repository(false)?;
    let input = rewound(import.file)?;
    git.text(git.command(private.path())?.args(["fast-import", "--quiet", "--depth=0"]).stdin(input))?;
    fs::create_dir(private.path().join("info"))?;
    fs::write(private.path().join("info/attributes"), import.attributes)?;
    let mut diff = git.command(private.path())?;
    // Names are left as they are, unless JSON could not hold one.
    let quotes_names = candidates.iter().any(|it| it.path.to_str().is_none());
    diff.args(["-c", &format!("core.quotePath={quotes_names}")]);
    diff.args(["diff-tree", "-r", "-z", "-M", "--raw", "--numstat", "--patch", "old", "new"]);
    let output = git.output(&mut diff, MAX_PATCH_BYTES)?;
    let mut changes = parse(&String::from_utf8_lossy(&output), output.len() == MAX_PATCH_BYTES);
    changes.is_truncated |= has_too_many || import.has_stand_ins;
    Ok(changes)
}

fn candidates<'a>(
    places: &Places,
    git: &Git,
    dir: &GuardedDir,
    snapshot: &'a Snapshot,
    tree: &mut Tree,
) -> Result<Vec<Candidate<'a>>, GitError> {
    let old_files = snapshot.files();
    // A file that the run has told git to ignore is no longer listed, but is not deleted.
    let mut paths = BTreeSet::from_iter(listing::list_all(places, git, dir)?.files.into_keys());
    paths.extend(old_files.keys().filter(|path| !dir.hides(path.as_ref())).cloned());
    // A file that git ignored until now is missing from the snapshot, but is not new. Nor does a file's own time change
    // when its directory is renamed, but then the snapshot has its inode.
    let inodes = BTreeSet::from_iter(old_files.values().map(|(stamp, _)| stamp.inode));
    let was_ignored = |new: Stamp| !new.is_recent_at(snapshot.taken_at) && !inodes.contains(&new.inode);
    let (mut changed, mut recent) = (Vec::new(), Vec::new());
    for path in paths {
        git.check_time()?;
        let (old, path) = (old_files.get(&path).copied(), PathBuf::from(path));
        let new = tree.stamp(&path);
        match old {
            None if new.is_some_and(was_ignored) => {}
            _ if old.map(|(stamp, _)| stamp) != new => changed.push(Candidate { path, old, new }),
            Some((stamp, Content::Copy { .. })) if stamp.is_recent_at(snapshot.taken_at) => {
                recent.push(Candidate { path, old, new });
            }
            _ => {}
        }
    }
    changed.extend(recent);
    Ok(changed)
}

/// The old versions that are in repositories, by their ids. One that is gone, or that there is no room for, is left out.
fn read_blobs(
    git: &Git,
    stores: &[ObjectStore],
    candidates: &[Candidate<'_>],
    is_owners: bool,
) -> Result<BTreeMap<String, Vec<u8>>, GitError> {
    let mut wanted = BTreeMap::<usize, BTreeSet<&str>>::new();
    for (stamp, content) in candidates.iter().filter_map(|it| it.old) {
        if let Content::Blob(blob) = content
            && stamp.size <= MAX_FILE_BYTES
        {
            wanted.entry(blob.store).or_default().insert(&blob.id);
        }
    }
    let (mut blobs, mut room) = (BTreeMap::new(), MAX_COMPARED_BYTES as usize);
    for (store, ids) in wanted.into_iter().filter_map(|(index, ids)| Some((stores.get(index)?, ids))) {
        let mut input = BufWriter::new(git.temporary_file()?);
        ids.iter().try_for_each(|id| writeln!(input, "{id}"))?;
        let private = git.private_repository(store.uses_sha256)?;
        let mut command = git.command(private.path())?;
        command.env("GIT_OBJECT_DIRECTORY", &store.dir).args(["cat-file", "--batch"]).stdin(rewound(input)?);
        let output = match is_owners {
            true => git.output(&mut command, room),
            // A key's agent could lead git to another repository, by links or alternates in its own.
            false => match git.confined_to(&[&store.dir, private.path()]) {
                Ok(git) => git.output(&mut command, room),
                Err(_) => continue,
            },
        };
        let output = match output {
            Err(GitError::Failed(_) | GitError::NoLandlock) => continue,
            output => output?,
        };
        room -= output.len();
        let mut rest = &output[..];
        while let Some(after) = take_object(rest, &mut blobs) {
            rest = after;
        }
    }
    Ok(blobs)
}

/// Reads `<id> <type> <size>\n<bytes>\n` or `<id> missing\n`, and returns what follows.
fn take_object<'a>(output: &'a [u8], blobs: &mut BTreeMap<String, Vec<u8>>) -> Option<&'a [u8]> {
    let (head, rest) = output.split_at(output.iter().position(|byte| *byte == b'\n')? + 1);
    let [id, kind, size] = Vec::from_iter(str::from_utf8(head).ok()?.split_whitespace())[..] else {
        return Some(rest);
    };
    let (bytes, rest) = rest.split_at_checked(size.parse().ok()?)?;
    if kind == "blob" {
        blobs.insert(id.to_owned(), bytes.to_vec());
    }
    rest.get(1..)
}

/// A blob as it was in a file of `size` bytes. `None` if a filter such as Git LFS stood between the two.
fn as_checked_out(blob: &[u8], size: u64) -> Option<Vec<u8>> {
    if blob.len() as u64 == size {
        return Some(blob.to_vec());
    }
    let with_crlf = Vec::from_iter(blob.split(|byte| *byte == b'\n')).join(&b"\r\n"[..]);
    (with_crlf.len() as u64 == size).then_some(with_crlf)
}

/// A pattern that matches only `path`, to be put in double quotes.
fn as_pattern(path: &Path) -> String {
    let escape = |byte: &u8| match byte {
        b'*' | b'?' | b'[' | b'\\' => format!("\\\\\\{byte:03o}"),
        b'"' | ..b' ' | 0x7f.. => format!("\\{byte:03o}"),
        _ => char::from(*byte).into(),
    };
    path.as_os_str().as_bytes().iter().map(escape).collect()
}

fn rewound(file: BufWriter<File>) -> io::Result<File> {
    let mut file = file.into_inner()?;
    file.rewind().map(|()| file)
}

impl Import {
    fn begin_commit(&mut self, branch: &str) -> io::Result<()> {
        self.room = MAX_COMPARED_BYTES;
        write!(self.file, "commit refs/heads/{branch}\ncommitter none <none> 0 +0000\ndata 0\n")
    }

    fn add(&mut self, path: &Path, stamp: Stamp, bytes: Option<Vec<u8>>) -> io::Result<()> {
        let bytes = bytes.filter(|bytes| bytes.len() as u64 <= self.room).unwrap_or_else(|| {
            self.has_stand_ins = true;
            // git takes this for a binary file, which is the same one for as long as nobody writes to it.
            format!("\0{:x} {:x} {:x}", stamp.inode, stamp.size, stamp.modified).into_bytes()
        });
        self.room = self.room.saturating_sub(bytes.len() as u64);
        // JSON cannot hold its lines, and a patch with others in their place would corrupt the file.
        if !bytes.contains(&0) && str::from_utf8(&bytes).is_err() {
            self.attributes += &format!("\"/{}\" -diff\n", as_pattern(path));
        }
        write!(self.file, "M {:o} inline \"", stamp.mode)?;
        path.as_os_str().as_bytes().iter().try_for_each(|byte| write!(self.file, "\\{byte:03o}"))?;
        write!(self.file, "\"\ndata {}\n", bytes.len())?;
        self.file.write_all(&bytes)?;
        writeln!(self.file)
    }
}

/// The output has a record of each file's status, one of each file's counts, an empty field, and then the patch.
fn parse(output: &str, is_cut: bool) -> Changes {
    let (mut rest, mut files) = (output, Vec::new());
    let mut field = || rest.split_once('\0').map(|(field, after)| (rest = after, field).1);
    let mut next = field();
    while let Some(record) = next.filter(|record| record.starts_with(':')) {
        let status = match record.rsplit(' ').next().and_then(|code| code.chars().next()) {
            Some('A') => FileStatus::Added,
            Some('D') => FileStatus::Deleted,
            Some('R') => FileStatus::Renamed,
            _ => FileStatus::Modified,
        };
        let old_path = matches!(status, FileStatus::Renamed).then(&mut field).flatten().map(String::from);
        let file = |path: &str| ChangedFile {
            path: path.to_owned(),
            old_path,
            status,
            additions: 0,
            deletions: 0,
            is_binary: false,
        };
        files.extend(field().map(file));
        next = field();
    }
    for file in &mut files {
        let mut counts = next.unwrap_or_default().split('\t').map(|count| count.parse().ok());
        let (additions, deletions) = (counts.next().flatten(), counts.next().flatten());
        (file.additions, file.deletions) = (additions.unwrap_or(0), deletions.unwrap_or(0));
        file.is_binary = additions.is_none();
        // The two paths of a renamed file are fields of their own.
        if file.old_path.is_some() {
            let _paths = (field(), field());
        }
        next = field();
    }
    let patch = if is_cut { rest.rfind(FILE_START).map_or("", |end| &rest[..=end]) } else { rest };
    Changes { patch: patch.to_owned(), files, is_truncated: is_cut }
}

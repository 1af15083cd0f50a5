//! Gives a jailed CLI a directory of transcripts that has only its own conversation.
//!
//! The session's files are hard links to those in the real directory, so both sides see each other's writes, and the
//! session can be resumed by hand. The private directory is beside the real one, since a link cannot cross mounts.
//! Everything here blocks.

use std::collections::BTreeSet;
use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD};

use crate::harness::{Description, JAILED_TRANSCRIPTS_DIR, SessionLog, is_unique_session_id};
use crate::os::{self, no_follow};

/// An agent can fill the private directory, and a search of it must end.
const MAX_ENTRIES: usize = 10_000;

type FileId = (u64, u64);

pub struct Transcripts {
    pub real: PathBuf,
    pub private: PathBuf,
    login: PathBuf,
    log: &'static SessionLog,
    mark: fn(&str) -> String,
    /// The ids of this conversation's sessions.
    sessions: BTreeSet<String>,
    /// The files that have been on both sides. One that has left the real directory was deleted, and stays so.
    shared: BTreeSet<FileId>,
}

impl Transcripts {
    /// `None` if the CLI keeps its sessions in another way. `login` has no link in it.
    pub fn new(description: &'static Description, login: &Path, workspace: &str) -> io::Result<Option<Self>> {
        let transcripts = &description.transcripts;
        let Some((name, log)) = transcripts.dirs.first().zip(description.session_log.as_ref()) else {
            return Ok(None);
        };
        let (real, private) = (login.join(name), Path::new(JAILED_TRANSCRIPTS_DIR).join(workspace));
        os::make_private_dir(&real)?;
        no_follow::make_dirs(login, &private)?;
        let (private, login, (sessions, shared)) =
            (login.join(private), login.to_owned(), Default::default());
        Ok(Some(Self { real, private, login, log, mark: transcripts.mark, sessions, shared }))
    }

    /// Brings a stored session into the jail. What a killed worker left there goes out first.
    pub fn resume(&mut self, session: &str) {
        self.sessions.extend(is_unique_session_id(session).then(|| session.to_owned()));
        self.export();
        let Some(mark) = self.sessions.first().map(|id| (self.mark)(id)) else { return };
        for log in self.real_logs(session) {
            let entry = log.strip_prefix(&self.real).unwrap_or(&log);
            let Some(entry) = entry.ancestors().filter(|path| has_mark(path, &mark)).last() else { continue };
            // `<id>.jsonl` comes with `<id>/` and `<id>.settings.json`.
            let dir = entry.parent().unwrap_or(Path::new(""));
            let siblings = fs::read_dir(self.real.join(dir)).into_iter().flatten().flatten();
            let siblings = siblings
                .map(|it| dir.join(it.file_name()))
                .filter(|it| it.file_prefix() == entry.file_prefix());
            for path in Vec::from_iter(siblings.flat_map(|sibling| files_in(&self.real, &sibling))) {
                let linked =
                    no_follow::open(&self.real, &path).and_then(|file| share(&file, &self.private, &path));
                self.record(linked, &path);
            }
        }
    }

    /// Notes the session that the CLI has reported. Returns `false` if that is some other conversation's, whose files
    /// the next turn would bring into the jail.
    pub fn claim(&mut self, session: &str) -> bool {
        if self.sessions.contains(session) || !is_unique_session_id(session) {
            return true;
        }
        self.real_logs(session).next().is_none() && self.sessions.insert(session.to_owned())
    }

    /// Links the session's new files into the real directory.
    pub fn export(&mut self) {
        for path in self.own_files() {
            let Ok(file) = no_follow::open(&self.private, &path) else { continue };
            let Ok(own) = file.metadata().map(|found| identity(&found)) else { continue };
            let is_due = match self.real.join(&path).symlink_metadata().map(|found| identity(&found)) {
                // Any other file there is another conversation's, or was written by hand since.
                Ok(real) => real == own || self.shared.contains(&real),
                Err(_) => !self.shared.contains(&own),
            };
            if is_due {
                self.record(share(&file, &self.real, &path), &path);
            }
        }
    }

    /// Call once the CLI has exited. Leaves only what could not be exported.
    pub fn close(&mut self) {
        self.export();
        let is_shared = |path: &PathBuf| {
            self.private
                .join(path)
                .symlink_metadata()
                .is_ok_and(|found| self.shared.contains(&identity(&found)))
        };
        if self.own_files().iter().all(is_shared) {
            let _ = os::remove_tree(&self.private);
        }
    }

    fn record(&mut self, shared: io::Result<[FileId; 2]>, path: &Path) {
        match shared {
            Ok(files) => self.shared.extend(files),
            Err(error) => tracing::warn!("cannot share the transcript {}: {error}", path.display()),
        }
    }

    fn own_files(&self) -> Vec<PathBuf> {
        let marks = Vec::from_iter(self.sessions.iter().map(|id| (self.mark)(id)));
        let mut files = files_in(&self.private, Path::new(""));
        files.retain(|path| marks.iter().any(|mark| has_mark(path, mark)));
        files
    }

    fn real_logs(&self, session: &str) -> impl Iterator<Item = PathBuf> + use<> {
        let login = glob::Pattern::escape(&self.login.to_string_lossy());
        glob::glob(&format!("{login}/{}", (self.log.pattern)(session))).into_iter().flatten().flatten()
    }
}

fn has_mark(path: &Path, mark: &str) -> bool {
    path.to_string_lossy().contains(mark)
}

fn identity(file: &Metadata) -> FileId {
    (file.dev(), file.ino())
}

/// The regular files at and below `root/start`, relative to `root`.
fn files_in(root: &Path, start: &Path) -> Vec<PathBuf> {
    let (mut files, mut unread) = (Vec::new(), vec![start.to_owned()]);
    for _ in 0..MAX_ENTRIES {
        let Some(path) = unread.pop() else { break };
        match root.join(&path).symlink_metadata() {
            Ok(found) if found.is_dir() => {
                let entries = fs::read_dir(root.join(&path)).into_iter().flatten().flatten();
                unread.extend(
                    entries.take(MAX_ENTRIES - unread.len()).map(|entry| path.join(entry.file_name())),
                );
            }
            Ok(found) if found.is_file() => files.push(path),
            _ => {}
        }
    }
    files
}

/// Makes `root/path` the same file as `source`, unless a newer one is there. Across file systems it is a copy.
/// Returns both files.
fn share(mut source: &File, root: &Path, path: &Path) -> io::Result<[FileId; 2]> {
    let own = source.metadata()?;
    if let Ok(other) = no_follow::open(root, path).and_then(|file| file.metadata())
        && (identity(&other) == identity(&own)
            || (other.modified()?, other.len()) >= (own.modified()?, own.len()))
    {
        return Ok([identity(&own), identity(&other)]);
    }
    // The new file gets its name in one step, so that a crash cannot leave the session without one.
    let staged = path.with_file_name(format!(".{}", crate::model::new_key()));
    let (dir, name) = no_follow::clear(root, &staged)?;
    let by_descriptor = format!("/proc/self/fd/{}", source.as_raw_fd());
    if rustix::fs::linkat(CWD, by_descriptor, &dir, name, AtFlags::SYMLINK_FOLLOW).is_err() {
        let mut copy = no_follow::create(root, &staged)?;
        io::copy(&mut source, &mut copy)?;
        copy.set_modified(own.modified()?)?;
    }
    rustix::fs::renameat(&dir, name, &dir, path.file_name().ok_or(ErrorKind::InvalidInput)?)?;
    Ok([identity(&own), identity(&no_follow::open(root, path)?.metadata()?)])
}

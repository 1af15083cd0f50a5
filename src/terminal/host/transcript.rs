//! Finds a CLI's transcript, and reads it as it grows.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::Deserialize;

use super::files::entries;
use crate::os;
use crate::terminal::parsers::{Parser, TranscriptLocation};

/// A record holds a whole prompt, or a tool's whole output. A longer one is skipped.
const MAX_LINE_BYTES: u64 = 256 << 20;
/// File times come from a coarser clock.
const FILE_TIME_SLACK: Duration = Duration::from_millis(50);

pub struct Transcript {
    path: Option<PathBuf>,
    open: Option<OpenFile>,
    /// In a newly found file, records from before this time are of past turns, and are skipped.
    pub ignore_before: SystemTime,
}

struct OpenFile {
    lines: BufReader<File>,
    inode: u64,
    partial_line: Vec<u8>,
    /// In the format of the records' timestamps, so that the two compare as text.
    ignore_before: String,
}

impl Transcript {
    pub fn new() -> Self {
        Self { path: None, open: None, ignore_before: SystemTime::now() }
    }

    /// Returns the session, if a search has found another file.
    pub fn locate(&mut self, location: TranscriptLocation, parser: &dyn Parser) -> Option<String> {
        let mut candidates = match location {
            TranscriptLocation::Unknown => return None,
            TranscriptLocation::At(path) => {
                self.follow(path);
                return None;
            }
            TranscriptLocation::HeldOpen(prefix) => held_open(prefix),
            TranscriptLocation::Search { root, subdirectory, text, suffix } => {
                self.search(&root, subdirectory, text, suffix)
            }
        };
        candidates.sort_by_cached_key(|path| modified(path));
        let session_of = |path: PathBuf| Some((parser.session_of(&first_line(&path)?)?, path));
        let (session, path) = candidates.into_iter().rev().find_map(session_of)?;
        self.follow(path).then_some(session)
    }

    fn search(
        &self,
        root: &Path,
        subdirectory: &str,
        text: Option<String>,
        suffix: Option<String>,
    ) -> Vec<PathBuf> {
        let known = self.path.as_deref().filter(|path| path.exists());
        let recent = || {
            let dirs = match known.and_then(Path::parent) {
                Some(own) => vec![own.to_owned()],
                None => entries(root).map(|project| project.join(subdirectory)).collect(),
            };
            let since = self.ignore_before - FILE_TIME_SLACK;
            dirs.into_iter().flat_map(|dir| entries(&dir)).filter(move |path| modified(path) >= Some(since))
        };
        if let Some(text) = text {
            let matches = Vec::from_iter(
                recent().filter(|path| fs::read_to_string(path).is_ok_and(|all| all.contains(&text))),
            );
            // If another CLI was sent the same text, reading the screen is better than guessing.
            if matches.len() == 1 {
                return matches;
            }
        }
        let suffix = suffix.filter(|_| known.is_none());
        suffix
            .into_iter()
            .flat_map(|suffix| recent().filter(move |path| path.to_string_lossy().ends_with(&suffix)))
            .collect()
    }

    /// Calls `on_line` with each new line. `true` if there were any.
    pub fn read(
        &mut self,
        open: impl FnOnce(&Path) -> io::Result<File>,
        mut on_line: impl FnMut(&[u8]),
    ) -> bool {
        let Some(path) = &self.path else { return false };
        // A jail's files cannot be opened once its CLI has exited, but the last lines can still be read.
        if let Ok((inode, file)) = open(path).and_then(|file| Ok((file.metadata()?.ino(), file)))
            && self.open.as_ref().is_none_or(|open| open.inode != inode)
        {
            self.open = Some(OpenFile {
                lines: BufReader::new(file),
                inode,
                partial_line: Vec::new(),
                ignore_before: humantime::format_rfc3339_millis(self.ignore_before).to_string(),
            });
        }
        let Some(OpenFile { lines, partial_line, ignore_before, .. }) = &mut self.open else { return false };
        let mut has_new_lines = false;
        while let Ok(1..) =
            lines.take(MAX_LINE_BYTES - partial_line.len() as u64).read_until(b'\n', partial_line)
        {
            if partial_line.ends_with(b"\n") || partial_line.len() as u64 == MAX_LINE_BYTES {
                let line = std::mem::take(partial_line);
                if timestamp(&line).is_none_or(|written| written >= ignore_before.as_str()) {
                    on_line(&line);
                    has_new_lines = true;
                }
            }
        }
        has_new_lines
    }

    /// Returns whether `path` differs from the file that was being followed.
    fn follow(&mut self, path: PathBuf) -> bool {
        let is_another = self.path.as_ref() != Some(&path);
        if is_another {
            (self.path, self.open) = (Some(path), None);
        }
        is_another
    }
}

fn timestamp(line: &[u8]) -> Option<&str> {
    #[derive(Deserialize)]
    struct Record<'a> {
        timestamp: &'a str,
    }

    serde_json::from_slice::<Record<'_>>(line).ok().map(|record| record.timestamp)
}

fn held_open(prefix: &str) -> Vec<PathBuf> {
    let descriptors = os::descendants()
        .into_iter()
        .flat_map(|process| entries(Path::new(&format!("/proc/{}/fd", process.pid.as_raw_pid()))));
    let is_wanted =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(prefix));
    descriptors.filter_map(|descriptor| fs::read_link(descriptor).ok()).filter(is_wanted).collect()
}

fn modified(path: &Path) -> Option<SystemTime> {
    fs::metadata(path).ok().filter(fs::Metadata::is_file)?.modified().ok()
}

fn first_line(path: &Path) -> Option<Vec<u8>> {
    BufReader::new(File::open(path).ok()?.take(MAX_LINE_BYTES)).split(b'\n').next()?.ok()
}

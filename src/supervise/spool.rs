//! The file to which a supervised process appends its reports.
//!
//! The file is the only queue between the process and the daemon: the link gets a copy of it as it grows. So a slow or
//! absent daemon costs the process no memory, and a dead process's output can still be read.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use serde::Serialize;

use super::link;

const DISK_RETRY_DELAY: Duration = Duration::from_millis(500);

pub struct Spool {
    path: PathBuf,
    reader: Arc<SpoolReader>,
    /// Reports not yet in the file. Any are left after a flush only while the disk is full.
    unwritten: Vec<u8>,
    written: u64,
    ended: bool,
}

/// Follows a spool from another thread. Each spool has one, which all its links share.
#[derive(Default)]
pub(super) struct SpoolReader {
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default)]
struct Progress {
    file: Option<Arc<File>>,
    length: u64,
    complete: bool,
}

impl Spool {
    /// Replaces any earlier file at the first flush.
    pub fn new(path: PathBuf) -> Self {
        Self { path, reader: Arc::default(), unwritten: Vec::new(), written: 0, ended: false }
    }

    /// Says that nothing more will be pushed, so that readers stop after the last report.
    pub fn close(&mut self) {
        self.ended = true;
        if self.unwritten.is_empty() {
            self.publish(self.file());
        }
    }

    pub fn push(&mut self, report: &impl Serialize) {
        link::encode(report, &mut self.unwritten).expect("a report holds only what JSON can express");
    }

    pub fn bytes(&self) -> u64 {
        self.written + self.unwritten.len() as u64
    }

    /// Writes what was pushed. After an error, call it again: nothing is lost.
    pub fn flush(&mut self) -> io::Result<()> {
        if self.unwritten.is_empty() {
            return Ok(());
        }
        let file = self.file().map_or_else(|| create(&self.path), Ok)?;
        file.write_all_at(&self.unwritten, self.written)?;
        self.written += std::mem::take(&mut self.unwritten).len() as u64;
        self.publish(Some(file));
        Ok(())
    }

    /// Flushes. On a full disk it waits for room, which holds up the CLI and loses nothing.
    pub fn flush_or_wait(&mut self) {
        if let Err(error) = self.flush() {
            tracing::error!("cannot write the CLI's output; waiting: {error}");
            while self.flush().is_err() && self.path.parent().is_some_and(Path::exists) {
                thread::sleep(DISK_RETRY_DELAY);
            }
        }
    }

    pub(super) fn sync(&self) -> io::Result<()> {
        self.file().map_or(Ok(()), |file| file.sync_all())
    }

    pub(super) fn reader(&self) -> Arc<SpoolReader> {
        Arc::clone(&self.reader)
    }

    fn file(&self) -> Option<Arc<File>> {
        self.reader.progress.lock().file.clone()
    }

    fn publish(&self, file: Option<Arc<File>>) {
        let progress = Progress { file, length: self.written, complete: self.ended };
        *self.reader.progress.lock() = progress;
        self.reader.changed.notify_all();
    }
}

impl SpoolReader {
    /// Copies the file from its start, and then as it grows, until the spool is closed. Blocks.
    pub fn copy_to(&self, mut link: impl Write) -> io::Result<()> {
        let mut buffer = vec![0; 64 * 1024];
        let mut sent = 0;
        while let Some((file, length)) = self.wait_past(sent) {
            let count = buffer.len().min(usize::try_from(length - sent).unwrap_or(usize::MAX));
            file.read_exact_at(&mut buffer[..count], sent)?;
            link.write_all(&buffer[..count])?;
            sent += count as u64;
        }
        Ok(())
    }

    /// The file and its length, once that exceeds `offset`. `None` if it never will.
    fn wait_past(&self, offset: u64) -> Option<(Arc<File>, u64)> {
        let mut progress = self.progress.lock();
        self.changed.wait_while(&mut progress, |progress| progress.length <= offset && !progress.complete);
        progress.file.clone().zip(Some(progress.length).filter(|length| *length > offset))
    }
}

fn create(path: &Path) -> io::Result<Arc<File>> {
    // A new file, because a reader may still be reading the old one.
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path).map(Arc::new)
}

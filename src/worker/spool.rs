//! A run's reports, in a file.
//!
//! The file is the only queue between a worker and the daemon: the link is a copy of it as it grows.
//! So a slow or absent daemon costs the worker no memory, and a dead worker's output can still be read.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

use super::link::{self, Report};

pub struct Spool {
    path: PathBuf,
    shared: Arc<Shared>,
    /// Reports not yet in the file. They outlast a flush only while the disk is full.
    unwritten: Vec<u8>,
    written: u64,
    ended: bool,
}

#[derive(Default)]
struct Shared {
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default, Clone)]
struct Progress {
    file: Option<Arc<File>>,
    length: u64,
    complete: bool,
}

impl Spool {
    /// Replaces the previous run's file at the first flush.
    pub fn new(path: PathBuf, run: &str) -> Self {
        let mut spool =
            Self { path, shared: Arc::default(), unwritten: Vec::new(), written: 0, ended: false };
        spool.push(&Report::Began { version: link::VERSION, run: run.to_owned() });
        spool
    }

    pub fn push(&mut self, report: &Report) {
        self.ended |= matches!(report, Report::Ended { .. });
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
        let file = self.shared.progress().file.map_or_else(|| create(&self.path), Ok)?;
        file.write_all_at(&self.unwritten, self.written)?;
        self.written += std::mem::take(&mut self.unwritten).len() as u64;
        let progress = Progress { file: Some(file), length: self.written, complete: self.ended };
        *self.shared.progress.lock().unwrap_or_else(PoisonError::into_inner) = progress;
        self.shared.changed.notify_all();
        Ok(())
    }

    /// Makes the file survive a power cut, for when no daemon is there to commit it.
    pub fn sync(&self) -> io::Result<()> {
        self.shared.progress().file.map_or(Ok(()), |file| file.sync_all())
    }

    /// A job for a thread of its own: copies the file to a link until the run's end has been sent.
    pub fn copier(&self) -> impl FnOnce(&mut dyn Write) -> io::Result<()> + use<> {
        let shared = Arc::clone(&self.shared);
        move |link| {
            let mut buffer = vec![0; 64 * 1024];
            let mut sent = 0;
            while let Some((file, length)) = shared.wait_past(sent) {
                let count = buffer.len().min(usize::try_from(length - sent).unwrap_or(usize::MAX));
                file.read_exact_at(&mut buffer[..count], sent)?;
                link.write_all(&buffer[..count])?;
                sent += count as u64;
            }
            Ok(())
        }
    }
}

impl Shared {
    fn progress(&self) -> Progress {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The file and its length, once that exceeds `offset`. `None` if it never will.
    fn wait_past(&self, offset: u64) -> Option<(Arc<File>, u64)> {
        let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let waited =
            self.changed.wait_while(progress, |progress| progress.length <= offset && !progress.complete);
        let progress = waited.unwrap_or_else(PoisonError::into_inner);
        progress.file.clone().zip(Some(progress.length).filter(|length| *length > offset))
    }
}

fn create(path: &Path) -> io::Result<Arc<File>> {
    // A new file, because a copier may still be reading the old one.
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    OpenOptions::new().read(true).write(true).create_new(true).mode(0o600).open(path).map(Arc::new)
}

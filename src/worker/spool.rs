//! Reports, in a file.
//!
//! The file is the only queue between a worker and the daemon: the link is a copy of it as it grows.
//! So a slow or absent daemon costs the worker no memory, and a dead worker's output can still be read.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::net::Shutdown;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use serde::Serialize;

use crate::process::{link, threads};

const DISK_RETRY_TIME: Duration = Duration::from_millis(500);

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
    /// Replaces any earlier file at the first flush.
    pub fn new(path: PathBuf) -> Self {
        Self { path, shared: Arc::default(), unwritten: Vec::new(), written: 0, ended: false }
    }

    /// Nothing more will be pushed, so copying ends once all is flushed and sent.
    pub fn close(&mut self) {
        self.ended = true;
        if self.unwritten.is_empty() {
            self.publish(self.shared.progress().file);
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
        let file = self.shared.progress().file.map_or_else(|| create(&self.path), Ok)?;
        file.write_all_at(&self.unwritten, self.written)?;
        self.written += std::mem::take(&mut self.unwritten).len() as u64;
        self.publish(Some(file));
        Ok(())
    }

    /// On a full disk this waits, which holds up the CLI and loses nothing.
    pub fn flush_patiently(&mut self) {
        if let Err(error) = self.flush() {
            tracing::error!("cannot write the CLI's output; waiting: {error}");
            while self.flush().is_err() && self.path.parent().is_some_and(Path::exists) {
                thread::sleep(DISK_RETRY_TIME);
            }
        }
    }

    /// Makes the file survive a power cut, for when no daemon is there to commit it.
    pub fn sync(&self) -> io::Result<()> {
        self.shared.progress().file.map_or(Ok(()), |file| file.sync_all())
    }

    /// Starts a thread that copies the file to `link` as it grows, and closes the link if it cannot.
    pub fn copy_to(&self, link: Arc<UnixStream>) -> io::Result<()> {
        let shared = Arc::clone(&self.shared);
        threads::spawn(move || {
            if shared.copy(&link).is_err() {
                let _ = link.shutdown(Shutdown::Both);
            }
        })
    }

    fn publish(&self, file: Option<Arc<File>>) {
        let progress = Progress { file, length: self.written, complete: self.ended };
        *self.shared.progress.lock().unwrap_or_else(PoisonError::into_inner) = progress;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn copy(&self, mut link: &UnixStream) -> io::Result<()> {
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

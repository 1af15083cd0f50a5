//! Watches for files that an agent must not create, and that no placeholder can stand in for.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::inputs::{Input, Inputs};
use crate::model::new_key;
use crate::supervise::threads;

pub struct Tripwire {
    watcher: OwnedFd,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with the number of its directory's watch.
    files: Vec<(i32, PathBuf)>,
    /// The worker is told once. A second message could reach it after the next turn has begun.
    is_reported: bool,
}

impl Tripwire {
    pub fn start(inputs: Inputs) -> io::Result<Arc<Self>> {
        let tripwire =
            Arc::new(Self { watcher: inotify::init(CreateFlags::CLOEXEC)?, state: Mutex::default() });
        let reader = Arc::clone(&tripwire);
        threads::spawn(move || reader.read_events(&inputs))?;
        Ok(tripwire)
    }

    /// For as long as the worker lives, moves `file` aside whenever it appears, and has the worker kill its agent.
    pub fn watch(&self, file: &Path) -> io::Result<()> {
        let files = &mut self.state.lock().files;
        let entry = (self.add_watch(file)?, file.to_owned());
        if !files.contains(&entry) {
            files.push(entry);
        }
        Ok(())
    }

    /// Call after the kill. The watches get new numbers, so that the events that are still unread mean nothing.
    pub fn reset(&self) {
        let mut state = self.state.lock();
        state.files.iter().for_each(|(watch, _)| _ = inotify::remove_watch(&self.watcher, *watch));
        for (watch, file) in &mut state.files {
            *watch = self.add_watch(file).unwrap_or(*watch);
            move_aside(file);
        }
        state.is_reported = false;
    }

    fn add_watch(&self, file: &Path) -> io::Result<i32> {
        let dir = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
        Ok(inotify::add_watch(&self.watcher, dir, WatchFlags::CREATE | WatchFlags::MOVED_TO)?)
    }

    fn read_events(&self, inputs: &Inputs) {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(&self.watcher, &mut buffer);
        loop {
            let event = match events.next() {
                Ok(event) => event,
                Err(Errno::INTR) => continue,
                Err(_) => return,
            };
            let (mut state, mut found) = (self.state.lock(), None);
            for (watch, file) in &state.files {
                // Another worker may have moved it first, and none can tell whose agent it was.
                let name = file.file_name().map(|name| name.as_encoded_bytes());
                let is_named = event.wd() == *watch && event.file_name().map(|name| name.to_bytes()) == name;
                // The event is lost if the queue overflows, so the file is looked for each time.
                if move_aside(file) || is_named {
                    found = Some(file.clone());
                }
            }
            if let Some(file) = found.filter(|_| !std::mem::replace(&mut state.is_reported, true)) {
                drop(state);
                let _ = inputs.send(Input::ForbiddenFile(file));
            }
        }
    }
}

/// It is kept, in case a person made it.
fn move_aside(file: &Path) -> bool {
    std::fs::rename(file, file.with_added_extension(format!("blocked-{}", new_key()))).is_ok()
}

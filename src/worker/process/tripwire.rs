//! Watches for files that an agent must not create, and that no placeholder can stand in for.

use std::io;
use std::mem::MaybeUninit;
use std::path::{Path, PathBuf};

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::io::Errno;

use super::inputs::{Input, Inputs};
use crate::model::new_key;
use crate::supervise::threads;

/// For as long as the worker lives, moves `file` aside whenever it appears, and has the worker kill its agent.
pub fn watch(file: PathBuf, inputs: Inputs) -> io::Result<()> {
    let watcher = inotify::init(CreateFlags::CLOEXEC)?;
    let dir = file.parent().ok_or(io::ErrorKind::InvalidInput)?;
    inotify::add_watch(&watcher, dir, WatchFlags::CREATE | WatchFlags::MOVED_TO)?;
    threads::spawn(move || {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(watcher, &mut buffer);
        loop {
            // Every worker on this login gets the event, and none can tell whose agent it was.
            let is_named = match events.next() {
                Ok(event) => {
                    event.file_name().map(|name| name.to_bytes())
                        == file.file_name().map(|it| it.as_encoded_bytes())
                }
                Err(Errno::INTR) => false,
                Err(_) => return,
            };
            // The event is lost if the queue overflows, so the file is looked for each time.
            if move_aside(&file) | is_named {
                let _ = inputs.send(Input::ForbiddenFile(file.clone()));
            }
        }
    })
}

/// It is kept, in case a person made it.
pub fn move_aside(file: &Path) -> bool {
    std::fs::rename(file, file.with_added_extension(format!("blocked-{}", new_key()))).is_ok()
}

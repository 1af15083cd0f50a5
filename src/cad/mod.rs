//! Renders OpenSCAD source as a mesh or an image, a limited number at a time. `docs/cad.md` describes it.

mod define;
mod error;
mod glb;
mod job;
mod log;
mod message_pipe;
mod process_tree;
mod programs;
mod request;
mod sandbox;
mod scratch;
mod stl;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

pub use define::Define;
pub use error::{Dependency, ModelError, RenderError};
pub use request::{Format, Report, Request};

use crate::config;
use crate::model::new_key;

const MAX_QUEUED: usize = 16;

pub struct Renderer {
    settings: config::Cad,
    path: Option<String>,
    renders_dir: PathBuf,
    /// One permit for each render that may run. Renders get them in order of arrival.
    slots: Arc<Semaphore>,
    queue: Semaphore,
}

#[derive(Debug, Clone, Copy)]
pub enum Busy {
    QueueFull,
    QueueTimeout,
}

impl Renderer {
    /// Programs are looked for on `path`. No render starts until `renders_dir` is clear of an earlier daemon's files.
    pub fn new(settings: config::Cad, path: Option<String>, renders_dir: PathBuf) -> Self {
        let slots = Arc::new(Semaphore::new(settings.max_renders.get() as usize));
        let all_slots = Arc::clone(&slots).try_acquire_many_owned(settings.max_renders.get());
        let dir = renders_dir.clone();
        tokio::spawn(async move {
            scratch::clear_leftovers(&dir).await;
            drop(all_slots);
        });
        Self { settings, path, renders_dir, slots, queue: Semaphore::new(MAX_QUEUED) }
    }

    pub fn is_enabled(&self) -> bool {
        self.settings.enabled
    }

    /// Dropping the future stops the render.
    pub async fn render(&self, slot: OwnedSemaphorePermit, request: Request) -> Report {
        let cancel = CancellationToken::new();
        let _cancel_on_drop = cancel.clone().drop_guard();
        let dir = self.renders_dir.join(new_key());
        let render = job::render(request, self.settings, self.path.clone(), dir, cancel);
        // In a task, the render cleans up even if its client has left, and keeps its slot until then.
        let task = tokio::spawn(async move {
            let _slot = slot;
            render.await
        });
        let panicked =
            |error| Report { outcome: Err(io::Error::from(error).into()), warnings: vec![], echoes: vec![] };
        task.await.unwrap_or_else(panicked)
    }

    pub async fn acquire_slot(&self) -> Result<OwnedSemaphorePermit, Busy> {
        if let Ok(slot) = Arc::clone(&self.slots).try_acquire_owned() {
            return Ok(slot);
        }
        let _queued = self.queue.try_acquire().map_err(|_| Busy::QueueFull)?;
        let slot = timeout(self.settings.timeout.get(), Arc::clone(&self.slots).acquire_owned()).await;
        slot.ok().and_then(Result::ok).ok_or(Busy::QueueTimeout)
    }
}

//! Renders OpenSCAD source as a mesh or an image. `docs/cad.md` describes it.

mod define;
mod failure;
mod glb;
mod job;
mod log;
mod messages;
mod programs;
mod queue;
mod sandbox;
mod scratch;
mod stl;
mod tree;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::io;
use std::path::PathBuf;

use tokio_util::sync::CancellationToken;

pub use define::Define;
pub use failure::{Failure, Flaw, Lack};
pub use queue::Busy;

use crate::config;
use job::Job;
use log::Log;
use queue::Queue;
use scratch::Scratch;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Stl,
    Png,
    Glb,
}

pub struct Request {
    pub source: String,
    pub formats: BTreeSet<Format>,
    /// Width and height.
    pub image_size: [u32; 2],
    pub defines: Vec<Define>,
}

pub type Artifacts = BTreeMap<Format, Vec<u8>>;

/// What OpenSCAD said is of use whether or not it succeeded.
pub struct Report {
    pub outcome: Result<Artifacts, Failure>,
    pub warnings: Vec<String>,
    pub echoes: Vec<String>,
}

pub struct Renderer {
    settings: config::Cad,
    path: Option<String>,
    renders_dir: PathBuf,
    queue: Queue,
}

impl Renderer {
    /// Programs are looked for on `path`. What an earlier daemon left in `renders_dir` is cleared away.
    pub fn new(settings: config::Cad, path: Option<String>, renders_dir: PathBuf) -> Self {
        let queue = Queue::new(settings.max_renders.get());
        let (pause, dir) = (queue.pause(), renders_dir.clone());
        tokio::spawn(async move {
            scratch::clear_leftovers(&dir).await;
            drop(pause);
        });
        Self { settings, path, renders_dir, queue }
    }

    pub fn is_enabled(&self) -> bool {
        self.settings.enabled
    }

    /// Dropping the future stops the render.
    pub async fn render(&self, request: Request) -> Result<Report, Busy> {
        let slot = self.queue.admit(self.settings.timeout.get()).await?;
        let abandoned = CancellationToken::new();
        let _abandon_on_drop = abandoned.clone().drop_guard();
        let scratch = Scratch::name_in(&self.renders_dir);
        let job = Job::new(self.settings, self.path.clone(), scratch, abandoned);
        // A task of its own, so that it cleans up, and keeps its slot until then, even if nobody waits.
        let task = tokio::spawn(async move {
            let report = job.render(request).await;
            drop(slot);
            report
        });
        Ok(task.await.unwrap_or_else(|error| Log::default().report(Err(io::Error::from(error).into()))))
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stl => "STL",
            Self::Png => "PNG",
            Self::Glb => "GLB",
        })
    }
}

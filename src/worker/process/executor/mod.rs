//! Where a CLI runs, and so where its files and processes are: on the worker's own machine, or in a container.

mod container;
mod host;
mod interface;

use std::rc::Rc;

pub use interface::{Executor, Started, TAIL_BYTES, cannot_make};

use crate::os::container::Container;
use crate::worker::WorkerDir;

pub fn open(container: Option<Container>, dir: &WorkerDir) -> Rc<dyn Executor> {
    match container {
        Some(container) => Rc::new(container::ContainerExecutor::new(container)),
        None => Rc::new(host::HostExecutor { files_dir: dir.cli_files() }),
    }
}

//! Runs: work that was accepted is finished once, and can be read back.
//!
//! A request passes through these files in order:
//!
//! 1. `submit` attaches a repeated request to its run. For a new one it takes the next two steps, and stores the run.
//! 2. `scheduler` decides when the run may start.
//! 3. `job` chooses a worker and builds its job.
//! 4. `task` owns the stored run until its end is stored. It makes an `attempt`, and one more after each `fallback`
//!    or `parking`.
//! 5. `attempt` sends the job, and stores the events that come back. It also passes on what `people` say to the run.
//! 6. `reader` gives the stored events to each client.
//!
//! A turn that is behind others of its session is stored at once, and its attempt takes steps 2 and 3.
//! After a restart, `recovery` starts a new task for each unfinished run.

mod attempt;
mod context;
pub mod deletion;
mod error;
mod fallback;
mod interactions;
mod jail;
mod job;
mod launch;
mod parking;
mod people;
mod progress;
mod quotas;
mod rate_limits;
mod reader;
mod recovery;
mod registry;
mod retry_index;
mod run;
mod scheduler;
mod service;
pub mod session_hold;
mod session_locks;
mod submission;
mod submit;
mod sweep;
mod task;
mod weak_map;

pub use context::Context;
pub use error::RunError;
pub use jail::JailPolicy;
pub use quotas::Quotas;
pub use rate_limits::RateLimits;
pub use reader::{ReadItem, ReadMode, Reader};
pub use registry::Registry;
pub use run::{Run, RunSnapshot, WaitingFor};
pub use scheduler::{Load, Occupancy, Overload, Scheduler};
pub use service::{ResponseRun, Runs};
pub use submission::{Submission, Work};

//! All SQL. [`Store`] is the handle, and each group of tables has a file with its queries.

mod api_keys;
mod backup;
mod checkpoint;
mod error;
mod events;
mod file;
mod handle;
mod handover;
mod history;
mod ids;
mod open;
mod provider_ids;
mod query;
mod rate_limits;
mod response_items;
mod responses;
mod retention;
mod route;
mod runs;
mod sessions;
mod shared_sessions;
mod terminals;
#[cfg(test)]
mod tests;
mod threads;
mod usage;

pub use api_keys::{NewKey, RealPaths, StoredKey, has_had_keys};
pub use backup::{restore, snapshot};
pub use error::{Error, Result};
pub use events::{Answer, Batch};
pub use file::{DatabaseSize, verify};
pub use handle::Store;
pub use handover::Handover;
pub use history::HistoryPosition;
pub use ids::{Conversation, RunId, RunNum};
pub use open::Database;
pub use provider_ids::{ProviderIdQuery, ProviderIdRuns};
pub use rate_limits::RateLimit;
pub use responses::{InputTools, ResponseInput, StoredResponse};
pub use route::{PassedTarget, Route, RouteTarget};
pub use runs::{OnDisconnect, RunEnd, RunFilter, RunInfo, RunState, StoredRun, Update};
pub use sessions::{Dispatch, ImportedSession, Session, SessionChange, SessionCursor, SessionSettings};
pub use terminals::{EventPage, TerminalRow, TerminalUpdate};
pub use usage::UsageTotals;

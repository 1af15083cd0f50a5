//! The HTTP API, which `docs/http-api.md` describes. Its JSON shapes stay in this module, except for small
//! types such as a run's status or a check of `doctor`.
//!
//! A request passes through `server`, the middleware in `router`, and `auth`, to a handler in one of these folders:
//!
//! - `dialects`: the routes that start a turn, in OpenAI's and Anthropic's formats. `request` parses their bodies.
//! - `resources`: everything else that a client uses, such as runs, sessions and models.
//! - `admin`: the operator's routes, such as health, metrics and backups.
//! - `ui`: the files of the status page.
//!
//! To add a route, write a handler that takes an [`api::Caller`] and has a `#[utoipa::path]` attribute, and list it in
//! `ROUTES` in its folder's `mod.rs`. That serves it to the owner alone, and adds it to `/openapi.json`.
//! The doc comments of a handler, and of the types that derive `ToSchema` or `IntoParams`, are published there.

mod admin;
mod api;
mod auth;
mod base_url;
mod dialects;
mod encoding;
mod error;
mod extract;
mod interaction;
mod json;
mod list;
mod loop_guard;
mod mcp;
mod openapi;
mod request;
mod resources;
mod route;
mod router;
mod server;
mod ui;

pub use admin::{Backend, KeyBody, Reason};
pub use api::Api;
pub use auth::{AccessPolicy, LocalAccounts};
pub use extract::MAX_BODY_MIB;
pub use json::iso_time;
pub use resources::MAX_WAIT_MS;
pub use router::router;
pub use server::{Listener, Server};

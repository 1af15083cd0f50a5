//! cli-bridge serves coding CLIs as an OpenAI-compatible API whose turns outlive the daemon.
//!
//! The product is the binary; this library exports only its entry point. Each module imports only
//! from those listed below it. `docs/architecture.md` explains the parts.

mod cli;

mod daemon;

mod http;

mod admin;

mod runs;

mod notify;
mod sessions;

mod workdirs;

mod terminal;

mod cad;
mod keys;
mod readiness;
mod upstream;

mod pool;

mod worker;

mod supervise;

mod harness;

mod os;

mod store;

mod config;

mod cached;
mod model;

pub use cli::main;

//! cli-bridge serves coding CLIs as an OpenAI-compatible API whose turns outlive the daemon.
//!
//! The product is the binary; this library exports only its entry point. Each module imports only
//! from those listed below it. `docs/architecture.md` explains the parts.

mod cli;

mod daemon;

mod http;
mod socket;

mod checkup;

mod runs;

mod sessions;

mod executor;
mod terminal;

mod cad;
mod upstream;

mod pane;

mod worker;

mod net;
mod process;

mod harness;

mod store;

mod config;

mod cached;
mod platform;
mod tls;
mod turn;

pub use cli::main;

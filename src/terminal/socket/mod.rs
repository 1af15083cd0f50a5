//! Clients' connections, on a Unix socket or on standard input and output. Each has a reader and a writer.

mod connection;
mod listener;
mod reader;
mod server;
mod writer;

pub use listener::Listener;
pub use server::Server;

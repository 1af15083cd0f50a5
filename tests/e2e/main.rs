//! Tests of the real binary. Those with a vendor's CLI or SDK need `scripts/test`; the rest need only Rust.

mod admission;
mod chat;
mod claude;
mod guards;
mod opencode;
mod recovery;
mod runs;
mod sdk;
mod startup;
mod support;
mod terminal;
mod workers;

//! Tests of the real binary. Those with a vendor's CLI or SDK need `scripts/test`; the rest need only Rust.

mod admission;
mod chat;
mod claude;
mod conformance;
mod guards;
mod nixos_module;
mod opencode;
mod recovery;
mod runs;
mod sdk;
mod startup;
mod support;
mod systemd;
mod terminal;
mod without_usr;
mod workers;

//! Tests of the real binary. Those with a vendor's CLI or SDK need `scripts/test`; the rest need only Rust.

mod acp_agent;
mod admission;
mod amp;
mod cad;
mod chat;
mod claude;
mod conformance;
mod forge;
mod front_ends;
mod guards;
mod harness_command;
mod nixos_module;
mod pools;
mod profiles;
mod recovery;
mod runs;
mod sdk;
mod startup;
mod support;
mod systemd;
mod terminal;
mod upstreams;
mod without_usr;
mod workers;

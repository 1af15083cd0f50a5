//! Building blocks that several CLIs' drivers use.

pub mod acp;
pub mod errors;
pub mod functions;
pub mod mcp_config;
pub mod prompt;
pub mod rpc;
pub mod text_dedup;

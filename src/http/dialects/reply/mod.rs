//! Submits a turn and builds the HTTP reply from its run. A dialect supplies only a [`DialectEncoder`].

mod encoder;
mod response;
mod turn;

pub use encoder::{DialectEncoder, Frames, RunOutput};
pub use response::{final_response, header_map, identity_headers, json_response, sse_response};
pub use turn::run_turn;

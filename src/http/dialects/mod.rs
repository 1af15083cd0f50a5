//! The routes that start a turn: OpenAI's Chat Completions and Responses, and Anthropic's Messages.
//!
//! A dialect only translates. Its `request.rs` turns a body into a `Prompt`, and its `encoder.rs` writes a run's events
//! in the dialect's format. `reply` submits the run and follows it, in the same way for all three.
//!
//! A provider's model is not translated: the request and the reply pass through `relay` and the dialect's `relayed.rs`.
//! `embeddings` is served only in that way.

pub mod chat;
mod embeddings;
mod messages;
mod relay;
pub mod reply;
mod responses;

use utoipa::OpenApi;

pub use messages::reshape_errors;

use super::request::{CommonFields, ContentPart};
use super::route::{Route, route};
use messages::Block;
use responses::InputItem;

/// Schemas that the request bodies refer to only by name, so that utoipa does not find them by itself.
#[derive(OpenApi)]
#[openapi(components(schemas(CommonFields, ContentPart, Block, InputItem)))]
pub struct NamedSchemas;

pub const ROUTES: &[Route] = &[
    route!(chat::complete, KeysToo),
    route!(responses::create, KeysToo),
    route!(responses::show, KeysToo),
    route!(responses::delete, KeysToo),
    route!(responses::cancel, KeysToo),
    route!(messages::create, KeysToo),
    route!(messages::count_tokens, KeysToo),
    route!(embeddings::create, KeysToo),
];

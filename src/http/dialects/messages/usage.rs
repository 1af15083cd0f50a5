//! A run's tokens, as Anthropic counts them.

use serde::Serialize;
use utoipa::ToSchema;

use crate::model::Usage;

#[derive(Default, Serialize, ToSchema)]
#[schema(as = MessageUsage)]
pub struct Tokens {
    /// Less those that were read from the cache or written to it.
    input_tokens: u64,
    cache_read_input_tokens: u64,
    cache_creation_input_tokens: u64,
    output_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    output_tokens_details: Option<OutputDetails>,
    /// The whole input of the last model call.
    #[serde(skip_serializing_if = "Option::is_none")]
    context_tokens: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    estimated: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = MessageOutputDetails)]
struct OutputDetails {
    thinking_tokens: u64,
}

impl From<&Usage> for Tokens {
    fn from(usage: &Usage) -> Self {
        Self {
            input_tokens: usage
                .input_tokens
                .saturating_sub(usage.cached_tokens)
                .saturating_sub(usage.cache_write_tokens),
            cache_read_input_tokens: usage.cached_tokens,
            cache_creation_input_tokens: usage.cache_write_tokens,
            output_tokens: usage.output_tokens,
            output_tokens_details: (usage.reasoning_tokens > 0)
                .then_some(OutputDetails { thinking_tokens: usage.reasoning_tokens }),
            context_tokens: usage.context_tokens,
            estimated: usage.estimated,
        }
    }
}

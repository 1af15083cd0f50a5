//! A run's tokens, as a response counts them.

use serde::Serialize;
use utoipa::ToSchema;

use crate::model::Usage;

#[derive(Serialize, ToSchema)]
#[schema(as = ResponseUsage)]
pub struct Tokens {
    input_tokens: u64,
    input_tokens_details: InputDetails,
    output_tokens: u64,
    output_tokens_details: OutputDetails,
    total_tokens: u64,
    /// The input of the last model call.
    #[serde(skip_serializing_if = "Option::is_none")]
    context_tokens: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    estimated: bool,
}

#[derive(Serialize, ToSchema)]
struct InputDetails {
    cached_tokens: u64,
    cache_write_tokens: u64,
}

#[derive(Serialize, ToSchema)]
struct OutputDetails {
    reasoning_tokens: u64,
}

pub fn tokens(usage: &Usage) -> Tokens {
    let Usage { cached_tokens, cache_write_tokens, reasoning_tokens, .. } = *usage;
    Tokens {
        input_tokens: usage.input_tokens,
        input_tokens_details: InputDetails { cached_tokens, cache_write_tokens },
        output_tokens: usage.output_tokens,
        output_tokens_details: OutputDetails { reasoning_tokens },
        total_tokens: usage.total_tokens(),
        context_tokens: usage.context_tokens,
        estimated: usage.estimated,
    }
}

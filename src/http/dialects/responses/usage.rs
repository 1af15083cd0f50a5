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

pub fn tokens(&Usage { input_tokens, cached_tokens, output_tokens, estimated, .. }: &Usage) -> Tokens {
    Tokens {
        input_tokens,
        input_tokens_details: InputDetails { cached_tokens, cache_write_tokens: 0 },
        output_tokens,
        output_tokens_details: OutputDetails { reasoning_tokens: 0 },
        total_tokens: input_tokens.saturating_add(output_tokens),
        estimated,
    }
}

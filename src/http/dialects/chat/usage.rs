//! A run's tokens, as a chat completion counts them.

use serde::Serialize;
use utoipa::ToSchema;

use crate::model::Usage;

#[derive(Serialize, ToSchema)]
#[schema(as = Usage)]
pub struct UsageBody {
    prompt_tokens: u64,
    completion_tokens: u64,
    total_tokens: u64,
    prompt_tokens_details: PromptTokens,
    #[serde(skip_serializing_if = "Option::is_none")]
    completion_tokens_details: Option<CompletionTokens>,
    /// The input of the last model call.
    #[serde(skip_serializing_if = "Option::is_none")]
    context_tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cost: Option<f64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    estimated: bool,
}

#[derive(Serialize, ToSchema)]
struct PromptTokens {
    cached_tokens: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    cache_write_tokens: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct CompletionTokens {
    reasoning_tokens: u64,
}

impl From<&Usage> for UsageBody {
    fn from(usage: &Usage) -> Self {
        // A run from before these were counted has none of them, and must be replayed as it was first sent.
        let has_details =
            usage.context_tokens.is_some() || usage.cache_write_tokens > 0 || usage.reasoning_tokens > 0;
        Self {
            prompt_tokens: usage.input_tokens,
            completion_tokens: usage.output_tokens,
            total_tokens: usage.total_tokens(),
            prompt_tokens_details: PromptTokens {
                cached_tokens: usage.cached_tokens,
                cache_write_tokens: has_details.then_some(usage.cache_write_tokens),
            },
            completion_tokens_details: has_details
                .then_some(CompletionTokens { reasoning_tokens: usage.reasoning_tokens }),
            context_tokens: usage.context_tokens,
            cost: usage.cost_usd,
            estimated: usage.estimated,
        }
    }
}

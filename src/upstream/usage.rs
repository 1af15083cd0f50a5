//! Reads the usage that a provider reports, in any dialect.

use serde_json::Value;

use super::vendors::Route;
use crate::model::Usage;

/// `None` unless `usage` has the counts that the route always reports.
pub fn read(route: Route, usage: &Value) -> Option<Usage> {
    let first = |paths: &[&str]| paths.iter().find_map(|path| usage.pointer(path)?.as_u64());
    let cached_tokens = first(&[
        "/prompt_tokens_details/cached_tokens",
        "/input_tokens_details/cached_tokens",
        "/cache_read_input_tokens",
        // DeepSeek's and Moonshot's names.
        "/prompt_cache_hit_tokens",
        "/cached_tokens",
    ])
    .unwrap_or_default();
    let cache_write_tokens = first(&[
        "/prompt_tokens_details/cache_write_tokens",
        "/input_tokens_details/cache_write_tokens",
        "/cache_creation_input_tokens",
    ])
    .unwrap_or_default();
    let (input_tokens, output_tokens) = match route {
        Route::Embeddings => (first(&["/prompt_tokens", "/total_tokens"])?, 0),
        // Only this dialect leaves the cache's tokens out of the input.
        Route::Messages => {
            let input =
                first(&["/input_tokens"])?.saturating_add(cached_tokens).saturating_add(cache_write_tokens);
            (input, first(&["/output_tokens"])?)
        }
        Route::Responses => (first(&["/input_tokens"])?, first(&["/output_tokens"])?),
        Route::Chat | Route::SandboxTask => (first(&["/prompt_tokens"])?, first(&["/completion_tokens"])?),
    };
    let reasoning_tokens = first(&[
        "/completion_tokens_details/reasoning_tokens",
        "/output_tokens_details/reasoning_tokens",
        "/output_tokens_details/thinking_tokens",
    ]);
    let usage = Usage {
        input_tokens,
        cached_tokens,
        output_tokens,
        cost_usd: usage["cost"].as_f64(),
        ..Usage::default()
    };
    Some(usage.with_cache_writes(cache_write_tokens).with_reasoning(reasoning_tokens.unwrap_or_default()))
}

/// Some providers put a stream's usage in its last choice, or in a field of their own.
pub fn of_chunk(chunk: &Value) -> Option<Usage> {
    [chunk, &chunk["choices"][0], &chunk["x_groq"]]
        .iter()
        .find_map(|holder| read(Route::Chat, &holder["usage"]))
}

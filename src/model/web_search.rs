//! A provider's hosted search tool, which a request offers and the CLI's own search stands in for.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WebSearch {
    /// The search may use only the provider's cache, and not the live web.
    pub is_cache_only: bool,
    /// If there are any, results may come only from these.
    pub allowed_domains: Vec<String>,
    pub blocked_domains: Vec<String>,
}

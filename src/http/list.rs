//! The shape of every list.

use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
pub struct List<T> {
    object: &'static str,
    data: Vec<T>,
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self { object: "list", data: items.into_iter().collect() }
    }
}

/// A page's size, as lists take it.
pub fn page_size(limit: Option<i64>) -> usize {
    limit.and_then(|limit| limit.clamp(1, 500).try_into().ok()).unwrap_or(50)
}

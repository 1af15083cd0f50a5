//! The JSON shape of every list, and pagination.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::error::{ApiError, Result};

/// A report, which has no pages.
#[derive(Serialize, ToSchema)]
pub struct List<T> {
    object: &'static str,
    data: Vec<T>,
}

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    object: &'static str,
    data: Vec<T>,
    first_id: Option<String>,
    /// The next page's `after`.
    last_id: Option<String>,
    has_more: bool,
}

/// For a list that is short enough to be given whole, which it is unless the client asks for a page.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Paging {
    /// The last page's `last_id`.
    // Anthropic's clients use the alias for `/v1/models`.
    #[serde(alias = "after_id")]
    after: Option<String>,
    /// For the page before: a page's `first_id`.
    #[serde(alias = "before_id")]
    before: Option<String>,
    /// Without it, the whole list.
    limit: Option<i64>,
}

impl<T> FromIterator<T> for List<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self { object: "list", data: items.into_iter().collect() }
    }
}

impl<T> Page<T> {
    /// Takes the first `size` of `items`, each paired with its id. Pass one more item, if any, to set `has_more`.
    pub fn new(items: impl IntoIterator<Item = (String, T)>, size: usize) -> Self {
        let mut items = items.into_iter();
        let (mut ids, data): (Vec<_>, _) = items.by_ref().take(size).unzip();
        Self {
            object: "list",
            data,
            first_id: ids.first().cloned(),
            last_id: ids.pop(),
            has_more: items.next().is_some(),
        }
    }
}

impl Paging {
    pub fn page<T>(&self, items: impl IntoIterator<Item = T>, id: impl Fn(&T) -> String) -> Result<Page<T>> {
        let mut items = Vec::from_iter(items.into_iter().map(|item| (id(&item), item)));
        let find = |param, wanted: &String| {
            let unknown = || ApiError::invalid_param(param, "the list has nothing with this id");
            items.iter().rposition(|(id, _)| id == wanted).ok_or_else(unknown)
        };
        let first = self.after.as_ref().map_or(Ok(0), |after| find("after", after).map(|index| index + 1))?;
        let end = self.before.as_ref().map_or(Ok(items.len()), |before| find("before", before))?;
        let size = self.limit.and_then(|limit| limit.max(1).try_into().ok()).unwrap_or(usize::MAX);
        items.truncate(end);
        if self.before.is_none() || self.after.is_some() {
            return Ok(Page::new(items.into_iter().skip(first), size));
        }
        let earlier = end.saturating_sub(size);
        Ok(Page { has_more: earlier > 0, ..Page::new(items.into_iter().skip(earlier), size) })
    }
}

/// A page's size, for a list that can grow without bound and so is never sent whole.
pub fn page_size(limit: Option<i64>) -> usize {
    limit.and_then(|limit| limit.clamp(1, 500).try_into().ok()).unwrap_or(50)
}

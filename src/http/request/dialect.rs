//! The API that a request came by.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Chat,
    Responses,
    Messages,
    /// Only a provider serves it.
    Embeddings,
}

//! A model together with what serves it.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelId {
    /// The name of a harness or a provider.
    pub backend: String,
    /// `None` leaves the choice to the CLI.
    pub model: Option<String>,
}

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.backend)?;
        self.model.iter().try_for_each(|model| write!(f, "/{model}"))
    }
}

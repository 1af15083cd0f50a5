//! What a render is asked for, and what it gives back.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::define::Define;
use super::error::RenderError;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = CadOutput)]
pub enum Format {
    Stl,
    Png,
    Glb,
}

pub struct Request {
    pub source: String,
    pub formats: BTreeSet<Format>,
    /// Width and height.
    pub image_size: [u32; 2],
    pub defines: Vec<Define>,
}

pub type Artifacts = BTreeMap<Format, Vec<u8>>;

/// A render that failed has warnings and echoes too.
pub struct Report {
    pub outcome: Result<Artifacts, RenderError>,
    pub warnings: Vec<String>,
    pub echoes: Vec<String>,
}

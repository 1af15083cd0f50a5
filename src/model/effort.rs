//! How hard the model should reason.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    #[serde(alias = "max")]
    Ultracode,
}

impl Effort {
    /// Picks the closest of the `levels` that a CLI offers. Levels with unknown names are ignored.
    pub fn nearest(self, levels: &[impl AsRef<str>]) -> Option<&str> {
        let distance = |level: &str| {
            let effort = match level {
                "off" => Self::None,
                "on" => Self::Medium,
                _ => serde_json::from_value(level.into()).ok()?,
            };
            Some((effort as u8).abs_diff(self as u8))
        };
        let known = levels.iter().filter_map(|level| Some((distance(level.as_ref())?, level.as_ref())));
        // On a tie the later level wins, which is the higher one in a CLI's list.
        known.rev().min_by_key(|(distance, _)| *distance).map(|(_, level)| level)
    }
}

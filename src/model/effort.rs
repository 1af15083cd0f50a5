//! How hard the model should reason.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Effort {
    #[serde(alias = "off")]
    None,
    Minimal,
    Low,
    Medium,
    High,
    Xhigh,
    // Codex has two levels above `max`.
    #[serde(alias = "ultra", alias = "persistent")]
    Max,
    // The same as `max`, except that Codex gets `xhigh`. An older worker reads `max` as this.
    Ultracode,
}

impl Effort {
    /// Picks the closest of the `levels` that a CLI offers. Levels with unknown names are ignored.
    pub fn nearest(self, levels: &[impl AsRef<str>]) -> Option<&str> {
        let wanted = if self == Self::Ultracode { Self::Max } else { self };
        let distance = |level: &str| {
            let effort = match level {
                "none" | "off" => Self::None,
                "minimal" => Self::Minimal,
                "low" => Self::Low,
                "medium" | "on" => Self::Medium,
                "high" => Self::High,
                "xhigh" => Self::Xhigh,
                "max" => Self::Max,
                _ => return None,
            };
            Some((effort as u8).abs_diff(wanted as u8))
        };
        let known = levels.iter().filter_map(|level| Some((distance(level.as_ref())?, level.as_ref())));
        // On a tie the later level wins, which is the higher one in a CLI's list.
        known.rev().min_by_key(|(distance, _)| *distance).map(|(_, level)| level)
    }
}

#[cfg(test)]
#[test]
fn every_level_that_a_client_sends_is_read() {
    for (word, effort) in [
        ("off", Effort::None),
        ("max", Effort::Max),
        ("ultra", Effort::Max),
        ("ultracode", Effort::Ultracode),
    ] {
        assert_eq!(serde_json::from_value::<Effort>(word.into()).unwrap(), effort);
    }
    assert_eq!(Effort::Max.nearest(&["xhigh", "max", "ultra"]), Some("max"));
    assert_eq!(Effort::Max.nearest(&["high", "xhigh"]), Some("xhigh"));
}

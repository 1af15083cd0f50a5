//! What a `rate_limit_event` says of the subscription.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::model::{Quota, Timestamp, Window, now};

/// The windows that hold for every model.
const SHARED_WINDOWS: [&str; 2] = ["five_hour", "seven_day"];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RateLimit {
    status: String,
    /// The window that `status` and `nearest` are about.
    rate_limit_type: Option<String>,
    #[serde(flatten)]
    nearest: Usage,
    is_using_overage: Option<bool>,
    overage_in_use: Option<bool>,
    unified_windows: Option<BTreeMap<String, Option<Usage>>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Usage {
    /// From 0 to 1.
    utilization: Option<f64>,
    /// In seconds.
    resets_at: Option<i64>,
}

impl Usage {
    fn window(self) -> Window {
        Window {
            used_percent: self
                .utilization
                .map(|share| (share * 1000.0).round() / 10.0)
                .filter(|it| it.is_finite()),
            resets_at: self.resets_at.map(|seconds| seconds.saturating_mul(1000)),
            is_exhausted: self.utilization.is_some_and(|share| share >= 1.0),
        }
    }
}

impl RateLimit {
    pub fn lifts_at(&self) -> Option<Timestamp> {
        self.nearest.window().resets_at.filter(|_| self.status == "rejected")
    }

    pub fn quota(self) -> Quota {
        let listed = self.unified_windows.iter().flatten();
        let mut windows = BTreeMap::from_iter(
            listed.filter_map(|(name, usage)| Some((name.clone(), usage.as_ref()?.window()))),
        );
        if let Some(name) = &self.rate_limit_type {
            let (nearest, window) = (self.nearest.window(), windows.entry(name.clone()).or_default());
            window.used_percent = nearest.used_percent.or(window.used_percent);
            window.resets_at = nearest.resets_at.or(window.resets_at);
            window.is_exhausted |= self.status == "rejected";
        }
        let uses_overage = self.is_using_overage.max(self.overage_in_use);
        let is_shared = self.rate_limit_type.as_deref().is_some_and(|name| SHARED_WINDOWS.contains(&name));
        let overage_until = self.lifts_at().filter(|_| is_shared && uses_overage == Some(true));
        Quota { windows, uses_overage, overage_until, reported_at: now(), ..Quota::default() }
    }
}

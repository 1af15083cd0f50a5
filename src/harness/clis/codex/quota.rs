//! What Codex says of the subscription.

use serde::Deserialize;

use crate::model::{self, Quota, Timestamp, now};

/// The limit that holds for every model.
const SHARED_LIMIT: &str = "codex";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RateLimits {
    limit_id: Option<String>,
    primary: Option<Window>,
    secondary: Option<Window>,
    credits: Option<Credits>,
    plan_type: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Window {
    used_percent: f64,
    window_duration_mins: Option<u64>,
    /// In seconds.
    resets_at: Option<i64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credits {
    has_credits: bool,
    unlimited: bool,
}

impl RateLimits {
    /// An update omits what has not changed. An update about another limit, such as a model's own, starts afresh.
    pub fn update(&mut self, update: Self) {
        if update.limit_id.is_some() && update.limit_id != self.limit_id {
            (self.limit_id, self.primary, self.secondary) = (update.limit_id, None, None);
        }
        self.primary = update.primary.or(self.primary.take());
        self.secondary = update.secondary.or(self.secondary.take());
        self.credits = update.credits.or(self.credits.take());
        self.plan_type = update.plan_type.or(self.plan_type.take());
    }

    pub fn lifts_at(&self) -> Option<Timestamp> {
        self.quota()?.lifts_at()
    }

    /// `None` if there is no window, as with an API key.
    pub fn quota(&self) -> Option<Quota> {
        let own_limit = self.limit_id.as_deref().filter(|id| *id != SHARED_LIMIT);
        let mut quota = Quota { plan: self.plan_type.clone(), reported_at: now(), ..Quota::default() };
        for (position, window) in [("primary", &self.primary), ("secondary", &self.secondary)] {
            let Some(Window { used_percent, window_duration_mins, resets_at }) = *window else { continue };
            // These are Claude Code's names for the same lengths.
            let name = match window_duration_mins {
                Some(300) => "five_hour",
                Some(10_080) => "seven_day",
                _ => position,
            };
            let resets_at = resets_at.map(|seconds| seconds.saturating_mul(1000));
            quota.windows.insert(
                own_limit.map_or(name.into(), |limit| format!("{name}_{limit}")),
                model::Window {
                    used_percent: Some(used_percent),
                    resets_at,
                    is_exhausted: used_percent >= 100.0,
                },
            );
        }
        // Codex does not report overage. With a window spent, it draws on the credits that the account has bought.
        let is_spent = |it: &model::Window| it.is_exhausted && it.resets_at.is_none_or(|at| at > now());
        let has_credits = self.credits.as_ref().is_some_and(|it| it.has_credits && !it.unlimited);
        let uses_overage = has_credits && quota.windows.values().any(is_spent);
        quota.uses_overage = Some(uses_overage);
        quota.overage_until = quota.lifts_at().filter(|_| uses_overage && own_limit.is_none());
        (!quota.windows.is_empty()).then_some(quota)
    }
}

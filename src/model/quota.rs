//! What a CLI reports of its subscription.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cause, Failure, FailureKind, Timestamp};

/// A CLI names its own windows, so their number and their names are bounded here.
const MAX_WINDOWS: usize = 16;
const MAX_NAME_BYTES: usize = 64;
/// A client can name any model, so the oldest stops are forgotten beyond this many.
const MAX_STOPS: usize = 64;
/// How long overage is taken to last if the CLI does not say: as long as the shortest window.
const UNKNOWN_OVERAGE_MS: Timestamp = 5 * 3600 * 1000;

/// One report, or all of a harness's reports merged. A report leaves out what it does not know.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quota {
    pub plan: Option<String>,
    /// By a name such as `five_hour`.
    pub windows: BTreeMap<String, Window>,
    /// Whether the user is paying for each token.
    pub uses_overage: Option<bool>,
    /// In a report: when the overage ends, if a turn on any model would use it.
    pub overage_until: Option<Timestamp>,
    /// In merged reports: where overage has been met, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stops: Vec<OverageStop>,
    pub reported_at: Timestamp,
}

/// The turns that would use overage from their first call.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OverageStop {
    /// `None` is every model.
    pub model: Option<String>,
    /// The pool's slot that met it.
    pub slot: Option<usize>,
    pub until: Timestamp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Window {
    pub used_percent: Option<f64>,
    pub resets_at: Option<Timestamp>,
    pub is_exhausted: bool,
}

impl Quota {
    /// Adds the report of a turn on `model`. One that is older than the last, as those of a replayed spool can be, changes
    /// no window.
    pub fn merge(&mut self, report: Self, model: &str, slot: Option<usize>) {
        // Only time ends a stop. A report without overage may be about another model's limit.
        if report.uses_overage == Some(true) {
            let until = report.overage_ends_at().unwrap_or(report.reported_at + UNKNOWN_OVERAGE_MS);
            let model = report.overage_until.is_none().then(|| model.to_owned());
            self.stops.retain(|it| it.until > report.reported_at && (&it.model, it.slot) != (&model, slot));
            self.stops.insert(0, OverageStop { model, slot, until });
            self.stops.truncate(MAX_STOPS);
        }
        if report.reported_at < self.reported_at {
            return;
        }
        self.reported_at = report.reported_at;
        self.plan = report.plan.filter(|plan| is_name(plan)).or(self.plan.take());
        for (name, window) in report.windows.into_iter().filter(|(name, _)| is_name(name)) {
            if self.windows.len() < MAX_WINDOWS || self.windows.contains_key(&name) {
                let known = self.windows.entry(name).or_default();
                let same_period = known.used_percent.filter(|_| known.resets_at == window.resets_at);
                *known = Window { used_percent: window.used_percent.or(same_period), ..window };
            }
        }
    }

    /// When the last of the exhausted windows resets.
    pub fn lifts_at(&self) -> Option<Timestamp> {
        self.windows.values().filter(|window| window.is_exhausted).filter_map(|window| window.resets_at).max()
    }

    /// When the overage that this report tells of ends, if it says.
    pub fn overage_ends_at(&self) -> Option<Timestamp> {
        self.overage_until.or(self.lifts_at())
    }

    /// The quota as it stands at a later time: a window that has reset since is no longer known to be used.
    pub fn aged_to(mut self, at: Timestamp) -> Self {
        self.stops.retain(|stop| stop.until > at);
        self.uses_overage = Some(!self.stops.is_empty());
        for window in self.windows.values_mut().filter(|it| it.resets_at.is_some_and(|reset| reset <= at)) {
            *window = Window::default();
        }
        self
    }
}

impl Failure {
    /// The failure of a turn on `harness` that may not use overage.
    pub fn overage(harness: &str, ends_at: Option<Timestamp>) -> Self {
        let why = format!(
            "its subscription's window is spent, and more work would be paid overage. To pay for it, set the harness's \
             `allow_overage = true`. After a change of plan or login, run `cli-bridge harness forget-quota {harness}`"
        );
        Self { retry_at: ends_at, cause: Some(Cause::Overage), ..Self::new(FailureKind::RateLimited, why) }
    }
}

/// A name goes into the labels of metrics.
fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(reported_at: Timestamp, name: &str, used_percent: Option<f64>, uses_overage: bool) -> Quota {
        Quota {
            windows: [(name.into(), Window { used_percent, resets_at: Some(100), is_exhausted: true })]
                .into(),
            uses_overage: Some(uses_overage),
            reported_at,
            ..Quota::default()
        }
    }

    #[test]
    fn reports_are_merged_in_their_order_and_forgotten_at_the_reset() {
        let mut quota = Quota::default();
        for (at, name, used) in
            [(2, "day", Some(50.0)), (1, "day", Some(10.0)), (3, "day", None), (3, "a\"b", None)]
        {
            quota.merge(report(at, name, used, false), "m", None);
        }
        assert_eq!(quota.clone().aged_to(99), report(3, "day", Some(50.0), false));
        assert_eq!(quota.aged_to(100).windows["day"], Window::default());
    }

    #[test]
    fn overage_stops_every_model_or_its_own_until_its_own_end() {
        let mut quota = Quota::default();
        quota.merge(Quota { overage_until: Some(50), ..report(1, "day", None, true) }, "a", None);
        quota.merge(report(2, "day_b", None, true), "b", Some(1));
        quota.merge(Quota { uses_overage: Some(true), reported_at: 3, ..Quota::default() }, "c", None);
        quota.merge(report(4, "day_d", None, false), "d", None);
        let stops = Vec::from_iter(quota.stops.iter().map(|it| (it.model.as_deref(), it.slot, it.until)));
        assert_eq!(
            stops,
            [(Some("c"), None, 3 + UNKNOWN_OVERAGE_MS), (Some("b"), Some(1), 100), (None, None, 50)]
        );
        assert_eq!(quota.clone().aged_to(100).uses_overage, Some(true));
        assert_eq!(quota.aged_to(3 + UNKNOWN_OVERAGE_MS).uses_overage, Some(false));
    }
}

//! What a CLI reports of its subscription.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Cause, Failure, FailureKind, Timestamp};

/// A CLI names its own windows, so their number and their names are bounded here.
const MAX_WINDOWS: usize = 16;
const MAX_NAME_BYTES: usize = 64;

/// One report, or all of a harness's reports merged. A report leaves out what it does not know.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Quota {
    pub plan: Option<String>,
    /// By a name such as `five_hour`.
    pub windows: BTreeMap<String, Window>,
    /// Whether the user is paying for each token.
    pub uses_overage: Option<bool>,
    /// Set while a turn on any model would use overage: when that ends.
    pub overage_until: Option<Timestamp>,
    pub reported_at: Timestamp,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Window {
    pub used_percent: Option<f64>,
    pub resets_at: Option<Timestamp>,
    pub is_exhausted: bool,
}

impl Quota {
    /// Ignores a report that is older than the last, as those of a replayed spool can be.
    pub fn merge(&mut self, report: Self) {
        if report.reported_at < self.reported_at {
            return;
        }
        self.reported_at = report.reported_at;
        self.plan = report.plan.filter(|plan| is_name(plan)).or(self.plan.take());
        if report.uses_overage.is_some() {
            (self.uses_overage, self.overage_until) = (report.uses_overage, report.overage_until);
        }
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

    /// The quota as it stands at a later time: a window that has reset since is no longer known to be used.
    pub fn aged_to(mut self, at: Timestamp) -> Self {
        if self.lifts_at().is_some_and(|reset| reset <= at) {
            (self.uses_overage, self.overage_until) = (None, None);
        }
        for window in self.windows.values_mut().filter(|it| it.resets_at.is_some_and(|reset| reset <= at)) {
            *window = Window::default();
        }
        self
    }

    /// The failure of a turn that may not use overage.
    pub fn overage_failure(&self) -> Failure {
        let why = "its subscription's window is spent, and more work would be paid overage; to pay for it, set the \
                   harness's `allow_overage = true`";
        let failure = Failure::new(FailureKind::RateLimited, why);
        Failure { retry_at: self.lifts_at(), cause: Some(Cause::Overage), ..failure }
    }
}

/// A name goes into the labels of metrics.
fn is_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

#[cfg(test)]
#[test]
fn reports_are_merged_in_their_order_and_forgotten_at_the_reset() {
    let report = |reported_at, name: &str, used_percent, uses_overage| Quota {
        windows: [(name.into(), Window { used_percent, resets_at: Some(100), is_exhausted: true })].into(),
        uses_overage,
        reported_at,
        ..Quota::default()
    };
    let mut quota = report(2, "day", Some(50.0), Some(true));
    quota.merge(report(1, "day", Some(10.0), Some(false)));
    quota.merge(report(3, "day", None, None));
    quota.merge(report(3, "a\"b", None, None));
    assert_eq!(quota.clone().aged_to(99), report(3, "day", Some(50.0), Some(true)));
    let later = quota.aged_to(100);
    assert_eq!((later.uses_overage, later.windows["day"]), (None, Window::default()));
}

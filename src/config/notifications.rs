//! The targets that are told when a run ends, fails or waits.

#[derive(Default)]
pub struct Notifications;

//! What both formats are made from.

use std::time::{Duration, UNIX_EPOCH};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::model::Timestamp;
use crate::store::outbox::{Notification, Pending};

const IN_SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// A CLI may claim any time for a limit's end, and RFC 3339 ends with the year 9999.
const LAST_TIME: Timestamp = 253_402_300_799_999;

pub struct Content<'a> {
    pub notification: &'a Notification,
    pub text: Option<&'a str>,
    /// The run on the page.
    pub link: Option<String>,
}

impl<'a> Content<'a> {
    pub fn new(Pending { notification, text, .. }: &'a Pending, public_url: Option<&str>) -> Self {
        let run = utf8_percent_encode(&notification.run.id, IN_SEGMENT);
        Self {
            notification,
            text: text.as_deref(),
            link: public_url.map(|url| format!("{url}/ui#/runs/{run}")),
        }
    }
}

pub fn system_time(at: Timestamp) -> std::time::SystemTime {
    UNIX_EPOCH + Duration::from_millis(at.clamp(0, LAST_TIME).cast_unsigned())
}

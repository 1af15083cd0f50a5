//! Prints tables and text for people, with control characters replaced so that no text can drive their terminal.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use tabwriter::TabWriter;

use crate::model::{Timestamp, now};

/// A header that is all empty is left out.
pub fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let header = Some(header.map(String::from)).filter(|header| !header.concat().is_empty());
    let mut table = TabWriter::new(Vec::new()).minwidth(0).padding(2);
    for row in header.into_iter().chain(rows) {
        writeln!(table, "{}", row.map(|cell| sanitize(&cell).replace(['\n', '\t'], " ")).join("\t"))?;
    }
    let text = table.into_inner().map_err(|error| io::Error::other(error.to_string()))?;
    String::from_utf8_lossy(&text).lines().try_for_each(|row| line(row.trim_end()))
}

pub fn line(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// A pipe or a file gets the text unchanged.
pub fn model_text(text: &str) -> io::Result<()> {
    let mut output = io::stdout().lock();
    let text = if output.is_terminal() { sanitize(text).into() } else { Cow::from(text) };
    output.write_all(text.as_bytes()).and_then(|()| output.flush())
}

/// Prints a message on standard error.
pub fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "cli-bridge: {}", sanitize(&text.to_string()));
}

pub fn ago(at: Timestamp) -> String {
    format!("{} ago", duration(now().saturating_sub(at)))
}

/// A duration in its two largest units, such as `2h 5m`.
pub fn duration(millis: i64) -> String {
    let time = Duration::from_millis(millis.max(0).cast_unsigned());
    if time.as_secs() < 60 {
        return format!("{:.1}s", time.as_secs_f64());
    }
    let whole = humantime::format_duration(Duration::from_secs(time.as_secs())).to_string();
    Vec::from_iter(whole.split(' ').take(2)).join(" ")
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

fn sanitize(text: &str) -> String {
    text.replace("\r\n", "\n").replace(|it: char| it.is_control() && it != '\n' && it != '\t', "\u{fffd}")
}

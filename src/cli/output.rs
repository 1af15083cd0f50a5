//! Prints tables and text for people, in which no character can drive their terminal or hide from them.

use std::borrow::Cow;
use std::io::{self, IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::Value;
use tabwriter::TabWriter;

use crate::model::{Timestamp, now};

/// Whether the last text on standard output left its line open.
static IS_MID_LINE: AtomicBool = AtomicBool::new(false);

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

/// Names and their values, in two columns. Those with no value are left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> io::Result<()> {
    table([""; 2], facts.into_iter().filter_map(|(name, value)| Some([name.into(), value?])))
}

pub fn line(text: impl std::fmt::Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// All that `--json` prints. A parser gets the same value, and a terminal nothing hidden.
pub fn json(value: &Value) -> io::Result<()> {
    line(escaped_json(value))
}

/// In compact JSON a hidden character can only be in a string, where an escape means the same.
fn escaped_json(value: &Value) -> String {
    let mut shown = String::new();
    for it in value.to_string().chars() {
        if is_hidden(it) {
            shown.extend(it.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")));
        } else {
            shown.push(it);
        }
    }
    shown
}

/// A pipe or a file gets the text unchanged.
pub fn model_text(text: &str) -> io::Result<()> {
    let mut output = io::stdout().lock();
    let text = if output.is_terminal() { sanitize(text).into() } else { Cow::from(text) };
    if !text.is_empty() {
        IS_MID_LINE.store(!text.ends_with('\n'), Ordering::Relaxed);
    }
    output.write_all(text.as_bytes()).and_then(|()| output.flush())
}

/// Ends the line that [`model_text`] left open, if it did.
pub fn end_line() -> io::Result<()> {
    if IS_MID_LINE.swap(false, Ordering::Relaxed) { line("") } else { Ok(()) }
}

/// Makes room for a message or a prompt. A pipe or a file gets nothing.
pub fn end_line_on_screen() {
    if io::stdout().is_terminal() {
        let _ = end_line();
    }
}

/// Prints a message on standard error.
pub fn note(text: impl std::fmt::Display) {
    if io::stderr().is_terminal() {
        end_line_on_screen();
    }
    let _ = writeln!(io::stderr(), "cli-bridge: {}", sanitize(&text.to_string()));
}

pub fn ago(at: Timestamp) -> String {
    format!("{} ago", duration(now().saturating_sub(at)))
}

/// A time to come, such as `2027-01-02T09:00:00Z (in 2h 5m)`.
pub fn coming(at: Timestamp) -> String {
    // The formatter fails after the year 9999.
    const LAST_SECOND: i64 = 253_402_300_799;
    let time = std::time::UNIX_EPOCH + Duration::from_secs((at / 1000).clamp(0, LAST_SECOND).cast_unsigned());
    format!("{} (in {})", humantime::format_rfc3339_seconds(time), duration(at.saturating_sub(now())))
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

/// For a table's cell, or one line of many.
pub fn shortened(text: &str) -> String {
    const MAX_CHARS: usize = 100;
    if text.chars().count() > MAX_CHARS { format!("{text:.MAX_CHARS$}…") } else { text.into() }
}

/// One line in which every character can be seen, for what a person must judge, such as a command.
pub fn escaped(text: &str) -> String {
    let mut shown = String::new();
    for it in text.chars() {
        let is_odd_space = it.is_whitespace() && it != ' ' && it != '\t';
        if is_hidden(it) || is_odd_space { shown.extend(it.escape_default()) } else { shown.push(it) }
    }
    shown
}

/// The same for many lines. Each gets the margin, so that none can pass for the command's own.
pub fn quoted(margin: &str, text: &str) -> String {
    text.split_terminator('\n').map(|line| format!("{margin}{}\n", escaped(line))).collect()
}

/// For prose. The joiners and presentation selectors stay, since emoji and some scripts are spelt with them.
fn sanitize(text: &str) -> String {
    let is_kept = |it| matches!(it, '\n' | '\u{200c}' | '\u{200d}' | '\u{fe0e}' | '\u{fe0f}');
    text.replace("\r\n", "\n").replace(|it| is_hidden(it) && !is_kept(it), "\u{fffd}")
}

/// The controls but for the tab, the line separators, and what Unicode calls default ignorable.
fn is_hidden(it: char) -> bool {
    it.is_control() && it != '\t'
        || matches!(
            u32::from(it),
            0xad | 0x34f | 0x61c | 0x115f | 0x1160 | 0x17b4 | 0x17b5 | 0x180b..=0x180f | 0x200b..=0x200f
                | 0x2028..=0x202e | 0x2060..=0x206f | 0x3164 | 0xfe00..=0xfe0f | 0xfeff | 0xffa0 | 0xfff0..=0xfffb
                | 0x1bca0..=0x1bca3 | 0x1d173..=0x1d17a | 0xe0000..=0xe0fff
        )
}

#[cfg(test)]
#[test]
fn nothing_drives_the_terminal_or_hides() {
    let text = "a\x1b[2J\u{9b}\u{202e}\u{e0041}\u{200d}\u{a0}é\r\nb";
    assert_eq!(sanitize(text), "a�[2J���\u{200d}\u{a0}é\nb");
    assert_eq!(quoted("> ", text), "> a\\u{1b}[2J\\u{9b}\\u{202e}\\u{e0041}\\u{200d}\\u{a0}é\\r\n> b\n");
    assert_eq!(
        escaped_json(&text.into()),
        "\"a\\u001b[2J\\u009b\\u202e\\udb40\\udc41\\u200d\u{a0}é\\r\\nb\""
    );
}

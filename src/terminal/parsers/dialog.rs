//! Reads a dialog off the screen.

use std::time::Duration;

use super::parser::{Activity, ParsedScreen};
use super::screen::{self, Screen};
use crate::terminal::protocol::{Choice, Question};

const CURSORS: [char; 4] = ['❯', '›', '●', '>'];
/// A screen that the parser does not know becomes a question, once it has been still for this long.
const UNKNOWN_SCREEN_DELAY: Duration = Duration::from_secs(10);

/// Whether the last line says which keys answer a dialog.
pub fn ends_in_hint(screen: &Screen) -> bool {
    const HINTS: &[&str] = &["esc to cancel", "esc to close", "esc close", "enter to con", "enter con"];
    screen.drawn().last().is_some_and(|line| HINTS.iter().any(|hint| line.to_lowercase().contains(hint)))
}

pub fn is_later_option(line: &str) -> bool {
    Row::new(line.trim()).digit.is_some_and(|digit| digit > 1)
}

/// For a screen that the parser does not know.
pub fn parse_unknown(screen: &Screen, still: Duration) -> ParsedScreen {
    if still < UNKNOWN_SCREEN_DELAY || screen.drawn().is_empty() {
        return ParsedScreen::default();
    }
    Activity::Dialog(Question { text: screen.text(), options: Vec::new() }).into()
}

/// Reads a dialog that takes up `lines`.
pub fn parse(lines: &[String]) -> ParsedScreen {
    let is_frame = |c: char| c.is_whitespace() || ('\u{2500}'..='\u{259f}').contains(&c);
    let rows = Vec::from_iter(lines.iter().map(|line| Row::new(line.trim_matches(is_frame))));
    let (first, options) = numbered(&rows).or_else(|| unnumbered(&rows)).unwrap_or((rows.len(), Vec::new()));
    let text = Vec::from_iter(rows[..first].iter().map(|row| row.whole).filter(|line| !line.is_empty()));
    Activity::Dialog(Question { text: screen::join(&text), options }).into()
}

struct Row<'a> {
    whole: &'a str,
    selected: bool,
    digit: Option<u32>,
    label: &'a str,
}

impl<'a> Row<'a> {
    fn new(whole: &'a str) -> Self {
        let after_cursor = whole.strip_prefix(CURSORS).filter(|rest| rest.starts_with(char::is_whitespace));
        // The arrows show that the list scrolls.
        let rest = after_cursor.unwrap_or(whole).trim_start_matches(['↑', '↓']).trim_start();
        let number =
            rest.split_once(". ").and_then(|(digit, label)| Some((digit.parse().ok()?, label.trim())));
        let (digit, label) = number.unzip();
        Self { whole, selected: after_cursor.is_some(), digit, label: label.unwrap_or(rest) }
    }

    fn choice(&self, digit: u32) -> Choice {
        Choice { digit, label: self.label.into(), selected: self.selected }
    }
}

/// The first row and the options of a numbered menu. Only the run of numbers around the cursor counts, so that a list
/// in the question's own text is left out.
fn numbered(rows: &[Row<'_>]) -> Option<(usize, Vec<Choice>)> {
    let numbered =
        Vec::from_iter(rows.iter().enumerate().filter_map(|(at, row)| Some((at, row, row.digit?))));
    let mut runs = numbered.chunk_by(|one, next| next.2.checked_sub(one.2) == Some(1));
    let menu = runs.rfind(|run| run.iter().any(|(_, row, _)| row.selected))?;
    let choice = |&(at, row, digit): &(usize, &Row<'_>, u32)| {
        let wrapped = rows[at + 1..].iter().take_while(|next| !next.whole.is_empty() && next.digit.is_none());
        let label = Vec::from_iter([row.label].into_iter().chain(wrapped.map(|next| next.whole))).join(" ");
        Choice { label, ..row.choice(digit) }
    };
    Some((menu.first()?.0, menu.iter().map(choice).collect()))
}

/// The same for a menu with no numbers, which is the paragraph that the cursor is in.
fn unnumbered(rows: &[Row<'_>]) -> Option<(usize, Vec<Choice>)> {
    let cursor = rows.iter().rposition(|row| row.selected && row.whole.starts_with('❯'))?;
    let first = rows[..cursor].iter().rposition(|row| row.whole.is_empty()).map_or(0, |blank| blank + 1);
    let menu = rows[first..].iter().take_while(|row| !row.whole.is_empty());
    let options = Vec::from_iter(menu.zip(1..).map(|(row, digit)| row.choice(digit)));
    (options.len() > 1).then_some((first, options))
}

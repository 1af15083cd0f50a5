//! A capture of a pane, and the shapes that several CLIs draw.

#[derive(Clone, Default)]
pub struct Screen {
    /// For a program that reads lines, these include the scrollback, and are not wrapped.
    pub lines: Vec<String>,
    pub title: String,
    pub cursor_column: usize,
    pub cursor_row: usize,
    pub scrollback_percent: usize,
    /// How many people are attached.
    pub viewers: usize,
    /// The text of the parser's status file.
    pub status: Option<String>,
}

/// An input box, with what is drawn above and below it.
pub struct InputBox<'a> {
    pub above: &'a [String],
    pub has_draft: bool,
    pub footer: &'a [String],
}

impl Screen {
    pub fn text(&self) -> String {
        join(&self.lines)
    }

    /// The lines, without the blank ones at the bottom.
    pub fn drawn(&self) -> &[String] {
        let last = self.lines.iter().rposition(|line| !line.trim().is_empty());
        &self.lines[..last.map_or(0, |last| last + 1)]
    }

    /// The lowest box between two horizontal rules, if its text starts with `marker` or has scrolled past it.
    pub fn input_box(&self, marker: char) -> Option<InputBox<'_>> {
        let lines = self.drawn();
        let bottom = lines.iter().rposition(|line| is_rule(line))?;
        let top = lines[..bottom].iter().rposition(|line| is_rule(line))?;
        let rows = &lines[top + 1..bottom];
        let has_draft = match rows.first()?.strip_prefix(marker) {
            Some(rest) => rows.len() > 1 || self.is_typed(rest, top + 1, 2),
            None if lines[top].contains('↑') => true,
            None if rows.len() > 3 && rows.iter().all(|row| row.is_empty() || row.starts_with("  ")) => true,
            None => return None,
        };
        Some(InputBox { above: &lines[..top], has_draft, footer: &lines[bottom + 1..] })
    }

    /// A box with no rules: the lowest line that starts with `marker`, if all below it is indented. A blank
    /// line separates the box from its footer.
    pub fn bare_input_box(&self, marker: char) -> Option<InputBox<'_>> {
        let lines = self.drawn();
        let top = lines.iter().rposition(|line| !line.is_empty() && !line.starts_with("  "))?;
        let first_row = lines[top].strip_prefix(marker)?;
        let bottom = (top..lines.len()).rfind(|row| lines[*row].is_empty()).unwrap_or(lines.len());
        let has_draft =
            lines[top + 1..bottom].iter().any(|row| !row.is_empty()) || self.is_typed(first_row, top, 2);
        let footer = lines.get(bottom + 1..).unwrap_or_default();
        Some(InputBox { above: &lines[..top], has_draft, footer })
    }

    /// Tells typed text from a placeholder, which has the cursor at its start (`row`, `column`).
    pub fn is_typed(&self, text: &str, row: usize, column: usize) -> bool {
        !text.trim().is_empty() && (self.cursor_row, self.cursor_column) != (row, column)
    }
}

pub fn is_rule(line: &str) -> bool {
    line.starts_with("──") || line.starts_with("▔▔")
}

pub fn contains(lines: &[String], text: &str) -> bool {
    lines.iter().any(|line| line.contains(text))
}

pub fn join(lines: &[impl AsRef<str>]) -> String {
    Vec::from_iter(lines.iter().map(|line| line.as_ref().trim_end())).join("\n").trim_matches('\n').to_owned()
}

/// The messages after the last prompt: lines that start with `bullet`, and the indented ones below each.
pub fn last_reply(lines: &[String], prompt_marker: &str, bullet: &str) -> String {
    let prompt = lines.iter().rposition(|line| line.starts_with(prompt_marker));
    let lines = &lines[prompt.map_or(0, |row| row + 1)..];
    let mut is_reply = false;
    let reply = lines.iter().filter_map(|line| {
        // Hints are set further right than any text is.
        let is_hint = line.starts_with(&" ".repeat(40));
        let continues = line.is_empty() || (line.starts_with("  ") && !is_hint);
        is_reply = line.starts_with(bullet) || (is_reply && continues);
        is_reply.then(|| line.strip_prefix(bullet).or(line.strip_prefix("  ")).unwrap_or_default())
    });
    join(&Vec::from_iter(reply))
}

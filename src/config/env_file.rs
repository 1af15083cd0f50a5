//! Parses `.env` files. Their variables are never exported to this process.
//!
//! Only syntax on which shells and dotenv libraries agree is accepted. Anything ambiguous, such as the quote in
//! `A=O'Brien`, is an error. The `dotenvy` crate would treat that quote as opening a value, and swallow the next lines.
//! No error quotes the file, because it holds secrets.

use std::path::Path;

use anyhow::{Result, anyhow};

use super::variables::{self, Meaning};
use super::{Env, Kind, text_file};

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
struct ParseError {
    /// The line on which the entry starts.
    line: usize,
    cause: EntryError,
}

#[derive(Debug, thiserror::Error)]
enum EntryError {
    #[error("write NAME=value, or start a comment with #")]
    NotAnAssignment,
    #[error("{name} would have no effect; write {proper}")]
    WrongCase { name: String, proper: String },
    #[error("the value of {0} {1}")]
    Value(String, ValueError),
    #[error("the quote that opens the value of {name} is still open at {swallowed}; close it")]
    SwallowsEntry { name: String, swallowed: String },
}

#[derive(Debug, thiserror::Error)]
enum ValueError {
    #[error("starts with #; put it in single quotes, or a space before a comment")]
    LeadingHash,
    #[error("starts with a curly quote; use ' or \"")]
    CurlyQuote,
    #[error("has a quote inside it; put the whole value in the other kind of quotes")]
    InnerQuote,
    #[error("opens a quote that is not closed at the end of a value")]
    UnclosedQuote,
    #[error("has a space in it; put the value in quotes")]
    UnquotedSpace,
    #[error("has a backslash that escapes nothing; put the value in single quotes")]
    UnknownEscape,
    #[error("has a $ that names no variable that is set; put the value in single quotes, or write ${{NAME}}")]
    UnsetVariable,
}

pub fn read(path: &Path, kinds: &[Kind]) -> Result<Env> {
    parse(&text_file::read(path)?, kinds).map_err(|error| anyhow!("{}, {error}", path.display()))
}

/// Reads one variable and skips bad entries, for a file that may belong to any project.
pub fn read_one(path: &Path, name: &str, kinds: &[Kind]) -> Env {
    let text = with_plain_line_ends(&text_file::read(path).unwrap_or_default());
    let mut parser = Parser { rest: &text, env: Env::new(), kinds };
    while parser.find_entry() {
        if parser.entry().is_err() {
            parser.skip_line();
        }
    }
    Env::from_iter(parser.env.remove_entry(name))
}

fn parse(text: &str, kinds: &[Kind]) -> Result<Env, ParseError> {
    let text = with_plain_line_ends(text);
    let mut parser = Parser { rest: &text, env: Env::new(), kinds };
    while parser.find_entry() {
        let before = &text[..text.len() - parser.rest.len()];
        parser.entry().map_err(|cause| ParseError { line: before.matches('\n').count() + 1, cause })?;
    }
    Ok(parser.env)
}

fn with_plain_line_ends(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

struct Parser<'a> {
    rest: &'a str,
    env: Env,
    kinds: &'a [Kind],
}

impl<'a> Parser<'a> {
    /// Skips blank lines and comments. `false` at the end of the file.
    fn find_entry(&mut self) -> bool {
        loop {
            // Joining two files with `cat` leaves the second's byte order mark at the start of a line.
            self.take_while(|letter| letter.is_whitespace() || letter == '\u{feff}');
            if !self.rest.starts_with('#') {
                return !self.rest.is_empty();
            }
            self.skip_line();
        }
    }

    fn entry(&mut self) -> Result<(), EntryError> {
        let (name, rest) = split_name(self.rest).ok_or(EntryError::NotAnAssignment)?;
        self.rest = rest;
        if let Some(proper) = variables::miscased(name, true, self.kinds) {
            return Err(EntryError::WrongCase { name: name.into(), proper });
        }
        let value = self.value().map_err(|error| EntryError::Value(name.into(), error))?;
        // Two stray quotes can pair up, and hide the entries between them.
        let mut inner_names = value.lines().skip(1).filter_map(|line| split_name(line.trim_start()));
        let is_ours = |name| variables::meaning(name, self.kinds) != Meaning::Foreign;
        if let Some((lost, _)) = inner_names.find(|(inner, _)| is_ours(inner)) {
            return Err(EntryError::SwallowsEntry { name: name.into(), swallowed: lost.into() });
        }
        self.env.insert(name.into(), value);
        Ok(())
    }

    fn value(&mut self) -> Result<String, ValueError> {
        let follows_blank = !self.take_while(is_blank).is_empty();
        match self.rest.chars().next() {
            Some('#') if follows_blank => return Ok(String::new()),
            Some('#') => return Err(ValueError::LeadingHash),
            Some('“' | '”' | '„' | '‘' | '’') => return Err(ValueError::CurlyQuote),
            _ => {}
        }
        let (mut value, mut has_bare_text, mut spans_lines) = (String::new(), false, false);
        while let Some(letter) = self.next_if(|letter| !letter.is_whitespace()) {
            match letter {
                '\'' | '"' if has_bare_text => return Err(ValueError::InnerQuote),
                '\'' | '"' => {
                    let before = self.rest;
                    self.quoted(letter, &mut value)?;
                    spans_lines |= before[..before.len() - self.rest.len()].contains('\n');
                }
                '\\' => value.push(self.escaped()?),
                _ if spans_lines => return Err(ValueError::UnclosedQuote),
                '$' => value += &self.variable()?,
                _ => {
                    has_bare_text = true;
                    value.push(letter);
                }
            }
        }
        self.take_while(is_blank);
        match self.rest.chars().next() {
            None | Some('\n' | '#') => Ok(value),
            Some(_) if spans_lines => Err(ValueError::UnclosedQuote),
            Some(_) => Err(ValueError::UnquotedSpace),
        }
    }

    fn quoted(&mut self, quote: char, value: &mut String) -> Result<(), ValueError> {
        loop {
            match self.next_if(|_| true).ok_or(ValueError::UnclosedQuote)? {
                letter if letter == quote => return Ok(()),
                '\\' if quote == '"' => value.push(self.escaped()?),
                '$' if quote == '"' => *value += &self.variable()?,
                letter => value.push(letter),
            }
        }
    }

    /// Reads what follows a backslash.
    fn escaped(&mut self) -> Result<char, ValueError> {
        match self.next_if(|letter| "\\'\"$ n".contains(letter)) {
            Some('n') => Ok('\n'),
            Some(letter) => Ok(letter),
            None => Err(ValueError::UnknownEscape),
        }
    }

    /// Expands the variable after a `$`. An unset one is an error, because a shell's empty string could leave a bearer
    /// empty.
    fn variable(&mut self) -> Result<String, ValueError> {
        let is_braced = self.next_if(|letter| letter == '{').is_some();
        let name = self.take_while(|letter| letter.is_ascii_alphanumeric() || letter == '_');
        let is_whole = !is_braced || self.next_if(|letter| letter == '}').is_some();
        let value = std::env::var(name).ok().or_else(|| self.env.get(name).cloned());
        value.filter(|_| is_whole).ok_or(ValueError::UnsetVariable)
    }

    fn skip_line(&mut self) {
        self.take_while(|letter| letter != '\n');
    }

    fn take_while(&mut self, is_wanted: impl Fn(char) -> bool) -> &'a str {
        let taken;
        (taken, self.rest) =
            self.rest.split_at(self.rest.find(|it| !is_wanted(it)).unwrap_or(self.rest.len()));
        taken
    }

    fn next_if(&mut self, is_wanted: impl Fn(char) -> bool) -> Option<char> {
        let letter = self.rest.chars().next().filter(|letter| is_wanted(*letter))?;
        self.rest = &self.rest[letter.len_utf8()..];
        Some(letter)
    }
}

/// The name in `NAME=` or `export NAME=`, and what follows the `=`.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let (before, rest) = text.split_at(text.find(['=', '\n'])?);
    let exported = before.strip_prefix("export").filter(|name| name.starts_with(is_blank));
    let name = exported.unwrap_or(before).trim();
    let is_name = name.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '_' || letter == '.');
    Some((name, rest.strip_prefix('=').filter(|_| is_name)?))
}

fn is_blank(letter: char) -> bool {
    letter.is_whitespace() && letter != '\n'
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn reads_entries_as_people_write_them() {
        for (text, expected) in [
            ("# it's a note\rexport A = 1 # that's why\r\n\r\n", "1"),
            ("B=1\n\u{feff}  A='two words'\r\n", "two words"),
            ("A=\nB=1", ""),
            ("A= # none", ""),
            ("A=a#b=c", "a#b=c"),
            ("A=\"O'Brien\"\nB=\"O'Brien\"", "O'Brien"),
            (r"A=O\'Brien\ Jr", "O'Brien Jr"),
            (r"A='O'\''Brien'", "O'Brien"),
            (r#"A='{"a": "\d"}'"#, r#"{"a": "\d"}"#),
            ("A=\"-----BEGIN\r\n# x\r\nAB==\r\n-----END\" # a key\r\nB=1", "-----BEGIN\n# x\nAB==\n-----END"),
            (r#"A="a\n\"b\"""#, "a\n\"b\""),
            ("B_1=x\nA=${B_1}y$B_1", "xyx"),
            ("B=x\nA=\"$B\"/\\$B", "x/$B"),
            ("A='$ecret'", "$ecret"),
        ] {
            assert_eq!(parse(text, &[]).unwrap()["A"], expected, "{text}");
        }
    }

    #[test]
    fn what_could_be_misread_is_refused_by_its_line_without_being_quoted() {
        for (entry, cause) in [
            ("A=O'ecret\nBRIDGE_BEARER=secret\nB=O'ecret", "value of A has a quote"),
            ("A='secret\nBRIDGE_BEARER=secret\nB=secrets'", "still open at BRIDGE_BEARER"),
            ("A=\"secret\nB=\"secret\"", "not closed"),
            ("A='secret", "not closed"),
            (r#"A="{"secret":1}""#, "has a quote"),
            ("bridge_bearer=secret", "write BRIDGE_BEARER"),
            ("Anthropic_Api_Key=secret", "write ANTHROPIC_API_KEY"),
            ("A=very secret", "has a space"),
            ("A=#secret", "starts with #"),
            ("A=“secret”", "curly"),
            (r"A=C:\secret", "backslash"),
            ("secret\nA=1", "NAME=value"),
            ("A: secret=", "NAME=value"),
            ("A=ab$ecret", "has a $"),
            ("A=pa$$ecret", "has a $"),
            ("A=${ecret}", "has a $"),
            ("A=${FIRST:-secret}", "has a $"),
            ("A=secret$", "has a $"),
        ] {
            let error = parse(&format!("FIRST='a\r\nb'\n\n# note\n{entry}"), &[]).unwrap_err();
            let (line, why) = (error.line, error.cause.to_string());
            assert!(line == 5 && why.contains(cause) && !why.contains("ecret"), "{entry}: {line} {why}");
        }
    }
}

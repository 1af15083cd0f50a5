//! Any program that reads lines: a shell, a REPL, a chat client with no screen of its own.

use std::time::Duration;

use anyhow::{Context, Result};
use regex::Regex;

use super::invocation::{Invocation, StartContext};
use super::parser::{Activity, FileSystem, InputMethod, ParsedScreen, Parser};
use super::screen::{self, Screen};

const USUAL_PROMPTS: &str = r"[>$#%:?»❯)] $|^\.\.\. $";
/// Output that merely looks like a prompt is usually followed by more.
const PROMPT_DELAY: Duration = Duration::from_millis(100);
const DOUBTFUL_PROMPT_DELAY: Duration = Duration::from_secs(2);
const IDLE_AFTER: Duration = Duration::from_secs(1);

struct Generic {
    prompt: Regex,
    is_pattern_given: bool,
    /// The last prompt that the program waited at.
    known_prompt: Option<String>,
    typed: String,
}

pub fn prompt_pattern(pattern: Option<&str>) -> Result<Regex> {
    Regex::new(pattern.unwrap_or(USUAL_PROMPTS)).context("invalid prompt pattern")
}

pub fn start(context: &StartContext<'_>) -> Result<Invocation> {
    let (args, given) = (context.spec.args.clone(), context.spec.prompt_pattern.as_deref());
    let (prompt, is_pattern_given) = (prompt_pattern(given)?, given.is_some());
    let parser = Generic { prompt, is_pattern_given, known_prompt: None, typed: String::new() };
    Ok(Invocation { parser: Box::new(parser), args, resumes: false, files: Vec::new() })
}

impl Generic {
    /// The output before the prompt on the last line, and the prompt, if that line ends in one.
    fn split_at_prompt<'a>(&self, screen: &'a Screen) -> Option<(&'a str, &'a str)> {
        let line = screen.drawn().last().filter(|_| screen.cursor_column > 0)?;
        let last_typed = self.typed.lines().last().unwrap_or_default().trim();
        if !last_typed.is_empty() && line.trim_end().ends_with(last_typed) {
            return None;
        }
        let known = self.known_prompt.as_deref().and_then(|known| line.trim_end().strip_suffix(known));
        let is_prompt = self.prompt.is_match(line) || self.prompt.is_match(line.trim_end());
        known.or(is_prompt.then_some("")).map(|output| (output, line[output.len()..].trim_end()))
    }
}

impl Parser for Generic {
    fn parse_screen(&mut self, screen: &Screen, still: Duration) -> ParsedScreen {
        let Some((_, prompt)) = self.split_at_prompt(screen) else {
            return if still >= IDLE_AFTER { Activity::Idle } else { Activity::Unknown }.into();
        };
        let is_familiar =
            self.is_pattern_given || self.known_prompt.as_deref().is_none_or(|known| known == prompt);
        // Between the lines of one send, the prompt comes back although there is more to do.
        let is_sure = is_familiar && !self.typed.contains('\n');
        if still < if is_sure { PROMPT_DELAY } else { DOUBTFUL_PROMPT_DELAY } {
            return ParsedScreen::default();
        }
        self.known_prompt = Some(prompt.into());
        Activity::AtPrompt.into()
    }

    fn reply_text(&self, screen: &Screen, before: &Screen) -> String {
        let old = before.drawn().iter().zip(screen.drawn()).take_while(|(old, new)| old == new).count();
        let mut lines = Vec::from_iter(screen.drawn()[old..].iter().map(String::as_str));
        if let (Some(last), Some((output, _))) = (lines.last_mut(), self.split_at_prompt(screen)) {
            *last = output;
        }
        // Tabs are drawn as spaces.
        let squeeze = |line: &str| String::from_iter(line.split_whitespace());
        let mut unechoed = self.typed.lines().map(squeeze).filter(|line| !line.is_empty()).peekable();
        // However a line editor has drawn it, what was added to the prompt's own line is the first echo.
        if before.cursor_column > 0 && old + 1 == before.drawn().len() && lines.len() > 1 {
            lines.remove(0);
            unechoed.next();
        }
        // A prompt may be drawn on either side of an echo.
        let is_echo = |line: &str, typed: &String| line.ends_with(typed) || line.starts_with(typed);
        lines.retain(|line| unechoed.next_if(|typed| is_echo(&squeeze(line), typed)).is_none());
        screen::join(&lines)
    }

    fn escape_prompt(&mut self, text: &str, _: &dyn FileSystem) -> String {
        // Enter supplies the last line's end.
        self.typed = text.strip_suffix('\n').unwrap_or(text).to_owned();
        self.typed.clone()
    }

    fn input_method(&self) -> InputMethod {
        InputMethod::Line
    }

    fn interrupt_key(&self, _: u32) -> &'static str {
        "C-c"
    }
}

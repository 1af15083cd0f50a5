//! Any program that reads lines: a shell, a REPL, a chat client with no screen of its own.

use std::time::Duration;

use regex::Regex;

use super::{Activity, Files, Invocation, Parser, Route, Screen, Start, View, screen};

const USUAL_PROMPTS: &str = r"[>$#%:?»❯)] $|^\.\.\. $";
/// Output that merely looks like a prompt is usually followed by more.
const PROMPT_TIME: Duration = Duration::from_millis(100);
const IDLE_TIME: Duration = Duration::from_secs(1);

struct Generic {
    prompt: Regex,
    typed: String,
}

pub fn prompt_pattern(pattern: Option<&str>) -> Result<Regex, String> {
    Regex::new(pattern.unwrap_or(USUAL_PROMPTS)).map_err(|error| format!("invalid prompt pattern: {error}"))
}

pub fn start(start: &Start<'_>) -> Result<Invocation, String> {
    let parser =
        Generic { prompt: prompt_pattern(start.spec.prompt_pattern.as_deref())?, typed: String::new() };
    Ok(Invocation {
        parser: Box::new(parser),
        args: start.spec.args.clone(),
        resumes: false,
        files: Vec::new(),
    })
}

impl Generic {
    fn is_at_prompt(&self, screen: &Screen) -> bool {
        let Some(line) = screen.drawn().last().filter(|_| screen.cursor_column > 0) else { return false };
        let last_typed = self.typed.lines().last().unwrap_or_default().trim();
        let is_echo = !last_typed.is_empty() && line.trim_end().ends_with(last_typed);
        !is_echo && (self.prompt.is_match(line) || self.prompt.is_match(line.trim_end()))
    }
}

impl Parser for Generic {
    fn view(&mut self, screen: &Screen, still: Duration) -> View {
        View::of(if still >= PROMPT_TIME && self.is_at_prompt(screen) {
            Activity::AtPrompt
        } else if still >= IDLE_TIME {
            Activity::Idle
        } else {
            Activity::Unknown
        })
    }

    fn reply_on(&self, screen: &Screen, before: &Screen) -> String {
        let old = before.drawn().iter().zip(screen.drawn()).take_while(|(old, new)| old == new).count();
        let new = &screen.drawn()[old..];
        let output = &new[..new.len().saturating_sub(self.is_at_prompt(screen).into())];
        // Tabs are drawn as spaces.
        let squeeze = |line: &str| String::from_iter(line.split_whitespace());
        let mut unechoed = self.typed.lines().map(squeeze).filter(|line| !line.is_empty()).peekable();
        // A prompt may be drawn on either side of an echo.
        let is_echo = |line: &str, typed: &String| line.ends_with(typed) || line.starts_with(typed);
        let is_output = |line: &&String| unechoed.next_if(|typed| is_echo(&squeeze(line), typed)).is_none();
        screen::join(&Vec::from_iter(output.iter().filter(is_output)))
    }

    fn prepare(&mut self, text: &str, _: &dyn Files) -> String {
        // Enter supplies the last line's end.
        self.typed = text.strip_suffix('\n').unwrap_or(text).to_owned();
        self.typed.clone()
    }

    fn route(&self) -> Route {
        Route::Line
    }
}

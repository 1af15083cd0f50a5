//! Any program that reads lines: a shell, a REPL, a chat client with no screen of its own.

use std::time::Duration;

use regex::Regex;

use super::{Activity, Files, Invocation, Parser, Route, Screen, Start, View, screen};

const USUAL_PROMPTS: &str = r"[>$#%:?»❯)] $|^\.\.\. $";
/// Output that merely looks like a prompt is usually followed by more.
const PROMPT_TIME: Duration = Duration::from_millis(100);
const DOUBTFUL_PROMPT_TIME: Duration = Duration::from_secs(2);
const IDLE_TIME: Duration = Duration::from_secs(1);

struct Generic {
    prompt: Regex,
    is_pattern_given: bool,
    /// The last one that the program waited at.
    known_prompt: Option<String>,
    typed: String,
}

pub fn prompt_pattern(pattern: Option<&str>) -> Result<Regex, String> {
    Regex::new(pattern.unwrap_or(USUAL_PROMPTS)).map_err(|error| format!("invalid prompt pattern: {error}"))
}

pub fn start(start: &Start<'_>) -> Result<Invocation, String> {
    let given = start.spec.prompt_pattern.as_deref();
    let parser = Generic {
        prompt: prompt_pattern(given)?,
        is_pattern_given: given.is_some(),
        known_prompt: None,
        typed: String::new(),
    };
    Ok(Invocation {
        parser: Box::new(parser),
        args: start.spec.args.clone(),
        resumes: false,
        files: Vec::new(),
    })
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
    fn view(&mut self, screen: &Screen, still: Duration) -> View {
        let Some((_, prompt)) = self.split_at_prompt(screen) else {
            return View::of(if still >= IDLE_TIME { Activity::Idle } else { Activity::Unknown });
        };
        let is_familiar =
            self.is_pattern_given || self.known_prompt.as_deref().is_none_or(|known| known == prompt);
        // Between the lines of one send, the prompt comes back although there is more to do.
        let is_sure = is_familiar && !self.typed.contains('\n');
        if still < if is_sure { PROMPT_TIME } else { DOUBTFUL_PROMPT_TIME } {
            return View::default();
        }
        self.known_prompt = Some(prompt.into());
        View::of(Activity::AtPrompt)
    }

    fn reply_on(&self, screen: &Screen, before: &Screen) -> String {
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

    fn prepare(&mut self, text: &str, _: &dyn Files) -> String {
        // Enter supplies the last line's end.
        self.typed = text.strip_suffix('\n').unwrap_or(text).to_owned();
        self.typed.clone()
    }

    fn route(&self) -> Route {
        Route::Line
    }
}

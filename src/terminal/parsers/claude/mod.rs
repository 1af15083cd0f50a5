//! Claude Code. Hooks confirm a prompt, and give the live text and the end of a turn. The transcript gives the rest.

mod decoder;
mod invocation;
mod live_text;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::invocation::{Invocation, StartContext};
use super::parser::{Activity, FileSystem, InputMethod, ParsedScreen, Parser, TranscriptLocation, Update};
use super::screen::{self, Screen};
use super::{dialog, text};
use crate::harness::json::field;
use crate::harness::{ToolSet, Version};
use crate::terminal::protocol::Question;
use decoder::TurnDecoder;

/// The first version with the `MessageDisplay` hook.
const DISPLAY_HOOK_SINCE: Version = Version(2, 1, 152);
/// A prompt that is just one of these makes Claude Code exit.
const EXIT_WORDS: &[&str] = &["exit", "quit", ":q", ":q!", ":wq", ":wq!"];

struct Claude {
    has_display_hook: bool,
    was_given_key: bool,
    bypasses_permissions: bool,
    decoder: TurnDecoder,
}

pub fn start(context: &StartContext<'_>) -> Result<Invocation> {
    let spec = context.spec;
    let bypasses =
        |arg: &String| arg.ends_with("dangerously-skip-permissions") || arg.ends_with("bypassPermissions");
    let has_display_hook = !DISPLAY_HOOK_SINCE.is_after(context.version);
    let parser = Claude {
        has_display_hook,
        was_given_key: spec.chosen_variables.iter().any(|name| name == "ANTHROPIC_API_KEY"),
        bypasses_permissions: spec.command.iter().chain(&spec.args).any(bypasses),
        decoder: TurnDecoder::new(
            spec.unattended
                .as_ref()
                .map(|run| ToolSet { permissions: run.permissions, ..ToolSet::default() }),
        ),
    };
    invocation::build(context, has_display_hook, Box::new(parser))
}

/// An older version leaves a start-up dialog on the screen while it loads, with a tick on the answer.
fn is_accepted(question: &Question) -> bool {
    let is_ticked = |label: &str| label.starts_with("Yes") && label.ends_with('✔');
    question.options.iter().any(|option| option.selected && is_ticked(&option.label))
}

impl Parser for Claude {
    fn parse_screen(&mut self, screen: &Screen, still: Duration) -> ParsedScreen {
        let status_file = screen.status.as_ref().and_then(|json| serde_json::from_str(json).ok());
        let status: String = field(status_file, "status").unwrap_or_default();
        let input = screen.input_box('❯');
        if dialog::ends_in_hint(screen) || (input.is_none() && status == "waiting") {
            let lines = screen.drawn();
            // A rule can separate a menu's last options from the rest.
            let is_top = |row: &usize| {
                screen::is_rule(&lines[*row])
                    && !lines.get(row + 1).is_some_and(|next| dialog::is_later_option(next))
            };
            let parsed = dialog::parse(&lines[(0..lines.len()).rfind(is_top).unwrap_or(0)..]);
            return match &parsed.activity {
                Activity::Dialog(shown) if is_accepted(shown) => dialog::parse_unknown(screen, still),
                _ => parsed,
            };
        }
        let Some(input) = input else { return dialog::parse_unknown(screen, still) };
        // The footer's hint is left out where there is no room. Outside a turn, background tasks count as busy.
        let is_busy = screen::contains(input.footer, "esc to interrupt")
            || (status == "busy" && self.decoder.is_in_turn());
        let activity = if is_busy { Activity::Busy } else { Activity::Idle };
        ParsedScreen { activity, has_draft: input.has_draft }
    }

    fn reply_text(&self, screen: &Screen, _: &Screen) -> String {
        screen::last_reply(screen.input_box('❯').map_or(&[], |input| input.above), "❯ ", "● ")
    }

    fn escape_prompt(&mut self, text: &str, files: &dyn FileSystem) -> String {
        let is_mention = |before: Option<char>, after: &str| {
            let after = text::visible(after);
            let (path, word) = match after.strip_prefix('"') {
                Some(quoted) => (quoted.split('"').next(), None),
                None => (None, after.split(char::is_whitespace).next()),
            };
            let word = path.or(word).unwrap_or_default();
            let path =
                word.split('#').next().unwrap_or_default().trim_end_matches(|c: char| !c.is_alphanumeric());
            let is_other_kind =
                word.starts_with("agent-") || word.ends_with(" (agent)") || word.contains("://");
            // Claude Code drops invisible characters first, so only ASCII is sure to keep the `@` inside a word.
            let starts_word = before.is_none_or(|c| !c.is_ascii_graphic());
            starts_word && (is_other_kind || (!path.is_empty() && files.exists(path)))
        };
        let is_command = text::starts_with_command(text) || EXIT_WORDS.contains(&text::visible(text).trim());
        let (guard, text) = if is_command { ("\\", text.trim_start()) } else { ("", text) };
        let escaped = format!("{guard}{}", text::escape_mentions(text, is_mention));
        self.decoder.expect_prompt(&escaped);
        text::with_trailing_space(&escaped)
    }

    /// A paste would lose its tabs, and a long one is marked as perhaps not the user's own words.
    fn input_method(&self) -> InputMethod {
        InputMethod::Editor
    }

    fn auto_answer(&self, question: &Question) -> Option<&'static str> {
        let asks = |text: &str| question.text.contains(text);
        let is_trust = asks("Trust this folder?")
            || asks("Do you trust the files in this folder?")
            || question.options.iter().any(|option| option.label == "Yes, I trust this folder");
        let is_key = self.was_given_key && asks("Do you want to use this API key?");
        let is_bypass = self.bypasses_permissions && asks("running in Bypass Permissions mode");
        (is_trust || is_key || is_bypass).then_some("Yes")
    }

    /// An older version draws the dialog while the hook runs.
    fn may_answer_by_hook(&self) -> bool {
        // The dialog's tool is not known here.
        self.decoder.allows("") && self.decoder.is_in_turn()
    }

    fn transcript(&self, _: bool) -> TranscriptLocation {
        self.decoder.transcript.clone().map_or(TranscriptLocation::Unknown, TranscriptLocation::At)
    }

    fn on_record(&mut self, line: &[u8], updates: &mut Vec<Update>) {
        self.decoder.on_record(line, updates);
    }

    fn on_hook(&mut self, payload: &[u8], updates: &mut Vec<Update>) -> &'static str {
        self.decoder.on_hook(payload, updates)
    }

    fn has_previews(&self) -> bool {
        self.has_display_hook && self.decoder.transcript.is_some()
    }

    fn status_file(&self, pid: u32) -> Option<PathBuf> {
        // The transcript is <config>/projects/<project>/<session>.jsonl.
        Some(self.decoder.transcript.as_ref()?.ancestors().nth(3)?.join(format!("sessions/{pid}.json")))
    }

    fn on_turn_ended(&mut self) {
        self.decoder.end_turn();
    }
}

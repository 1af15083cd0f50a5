//! Claude Code. Hooks give the receipt, the live text and the end of a turn; its transcript gives the rest.

mod displayed;
mod invocation;
mod story;

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::{
    Activity, Files, Invocation, Parser, Route, Screen, Signal, Start, View, Whereabouts, dialog, screen,
    text,
};
use crate::harness::Version;
use crate::turn::Permissions;
use crate::turn::terminal::Question;
use story::Story;

/// The first version with `MessageDisplay`.
const DISPLAY_HOOK: Version = Version(2, 1, 152);

/// Each of these, alone, makes it exit.
const EXIT_WORDS: &[&str] = &["exit", "quit", ":q", ":q!", ":wq", ":wq!"];

struct Claude {
    has_display_hook: bool,
    was_given_key: bool,
    was_told_to_bypass: bool,
    story: Story,
}

pub fn start(start: &Start<'_>) -> Result<Invocation, String> {
    let spec = start.spec;
    let bypasses =
        |arg: &String| arg.ends_with("dangerously-skip-permissions") || arg.ends_with("bypassPermissions");
    let has_display_hook = !start.is_before(DISPLAY_HOOK);
    let parser = Claude {
        has_display_hook,
        was_given_key: spec.chosen_variables.iter().any(|name| name == "ANTHROPIC_API_KEY"),
        was_told_to_bypass: spec.command.iter().chain(&spec.args).any(bypasses),
        story: Story::new(spec.unattended.as_ref().is_some_and(|run| run.permissions == Permissions::Full)),
    };
    invocation::build(start, has_display_hook, Box::new(parser))
}

/// An older version leaves a start-up dialog on the screen while it loads, with a tick on the answer.
fn is_accepted(question: &Question) -> bool {
    question
        .options
        .iter()
        .any(|option| option.selected && option.label.starts_with("Yes") && option.label.ends_with('✔'))
}

impl Parser for Claude {
    fn view(&mut self, screen: &Screen, still: Duration) -> View {
        #[derive(Deserialize)]
        struct Status {
            status: String,
        }

        let status = screen.status.as_ref().and_then(|json| serde_json::from_str::<Status>(json).ok());
        let status = status.map(|file| file.status).unwrap_or_default();
        let input = screen.input_box('❯');
        if dialog::ends_in_hint(screen) || (input.is_none() && status == "waiting") {
            let lines = screen.drawn();
            // A rule can part a menu's last options from the rest.
            let is_top = |row: &usize| {
                screen::is_rule(&lines[*row])
                    && !lines.get(row + 1).is_some_and(|next| dialog::is_later_option(next))
            };
            let view = dialog::view(&lines[(0..lines.len()).rfind(is_top).unwrap_or(0)..]);
            return match &view.activity {
                Activity::Dialog(shown) if is_accepted(shown) => dialog::view_of_strange(screen, still),
                _ => view,
            };
        }
        let Some(input) = input else { return dialog::view_of_strange(screen, still) };
        // The footer's hint is left out where there is no room. Outside a turn, background tasks count as busy.
        let is_busy =
            screen::contains(input.footer, "esc to interrupt") || (status == "busy" && self.story.is_open());
        View { activity: if is_busy { Activity::Busy } else { Activity::Idle }, has_draft: input.has_draft }
    }

    fn reply_on(&self, screen: &Screen, _: &Screen) -> String {
        screen::last_reply(screen.input_box('❯').map_or(&[], |input| input.above), "❯ ", "● ")
    }

    fn prepare(&mut self, text: &str, files: &dyn Files) -> String {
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
            // It drops invisible characters first, so only ASCII is sure to keep the `@` inside a word.
            let starts_word = before.is_none_or(|c| !c.is_ascii_graphic());
            starts_word && (is_other_kind || (!path.is_empty() && files.exists(path)))
        };
        let is_order = text::starts_with_command(text) || EXIT_WORDS.contains(&text::visible(text).trim());
        let (guard, text) = if is_order { ("\\", text.trim_start()) } else { ("", text) };
        text::submittable(&format!("{guard}{}", text::escape_mentions(text, is_mention)))
    }

    /// A paste would lose its tabs, and a long one is marked as perhaps not the user's own words.
    fn route(&self) -> Route {
        Route::Editor
    }

    fn consent(&self, question: &Question) -> Option<&'static str> {
        let asks = |text: &str| question.text.contains(text);
        let is_trust = asks("Trust this folder?")
            || asks("Do you trust the files in this folder?")
            || question.options.iter().any(|option| option.label == "Yes, I trust this folder");
        let is_key = self.was_given_key && asks("Do you want to use this API key?");
        let is_bypass = self.was_told_to_bypass && asks("running in Bypass Permissions mode");
        (is_trust || is_key || is_bypass).then_some("Yes")
    }

    /// An older version draws the dialog while the hook runs.
    fn may_answer_by_hook(&self) -> bool {
        self.story.grants_permissions && self.story.is_open()
    }

    fn transcript(&self, _: bool) -> Whereabouts {
        self.story.transcript.clone().map_or(Whereabouts::Unknown, Whereabouts::At)
    }

    fn on_record(&mut self, line: &[u8], signals: &mut Vec<Signal>) {
        self.story.on_record(line, signals);
    }

    fn on_hook(&mut self, payload: &[u8], signals: &mut Vec<Signal>) -> String {
        self.story.on_hook(payload, signals).into()
    }

    fn has_previews(&self) -> bool {
        self.has_display_hook && self.story.transcript.is_some()
    }

    fn status_file(&self, pid: u32) -> Option<PathBuf> {
        // From <config>/projects/<project>/<session>.jsonl.
        Some(self.story.transcript.as_ref()?.ancestors().nth(3)?.join(format!("sessions/{pid}.json")))
    }

    fn on_turn_ended(&mut self) {
        self.story.close();
    }
}

//! A turn's output as its client is to see it: cut off where that asked, numbered, and counted.

use super::link::{Job, Report};
use crate::turn::{Cutter, Event, Finish, Format, FunctionCall, Usage, prompt_chars};

/// Of a tool's input or output, where that is shown as reasoning.
const NARRATED_CHARS: usize = 200;

pub struct Transcript {
    cutter: Cutter,
    narrates_tools: bool,
    /// If the answer must be JSON or a call: the text since the last tool, which nobody has been shown.
    pub draft: Option<String>,
    last_seq: u64,
    output_chars: usize,
    pub used_tools: bool,
    /// The model has ended a message, and may not say any more.
    is_between_messages: bool,
    text: TextState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TextState {
    AtLineStart,
    MidLine,
    /// A message ended in the middle of a line, so more text is a new paragraph.
    Broken,
}

impl Transcript {
    pub fn new(job: &Job) -> Self {
        Self {
            cutter: Cutter::new(job.cutoff.clone()),
            narrates_tools: job.narrates_tools,
            draft: (job.format.is_some() || job.calling.is_required).then(String::new),
            last_seq: 0,
            output_chars: 0,
            used_tools: false,
            is_between_messages: false,
            text: TextState::AtLineStart,
        }
    }

    pub fn add(&mut self, event: Event) -> Vec<Report> {
        let begins_message = matches!(event, Event::Text(_)) && std::mem::take(&mut self.is_between_messages);
        let mut reports = if begins_message { self.flush() } else { Vec::new() };
        match (&mut self.draft, &event) {
            (Some(draft), Event::Text(text)) => draft.push_str(text),
            (Some(draft), Event::Retract(bytes)) => {
                draft.truncate(draft.floor_char_boundary(draft.len().saturating_sub(*bytes)))
            }
            (Some(_), Event::ToolUse { .. }) => {
                reports.extend(self.give_up_draft().into_iter().chain(self.pass_on(event)));
            }
            _ => reports.extend(self.pass_on(event)),
        }
        reports
    }

    /// Takes effect at the next text, since the last message's draft is the answer.
    pub fn end_message(&mut self) {
        self.is_between_messages = true;
    }

    /// Shows the draft as the answer if it fits. Otherwise says what is wrong with it.
    pub fn deliver(&mut self, format: &Format) -> Result<Vec<Report>, String> {
        let json = format.extract(self.draft.as_deref().unwrap_or_default())?.to_owned();
        self.draft = None;
        Ok(self.pass_on(Event::Text(json)))
    }

    /// What is no answer after all is kept as reasoning.
    fn give_up_draft(&mut self) -> Vec<Report> {
        let text = self.draft.as_mut().map(std::mem::take).filter(|text| !text.is_empty());
        text.map(|text| self.pass_on(Event::Reasoning(text))).unwrap_or_default()
    }

    fn pass_on(&mut self, event: Event) -> Vec<Report> {
        let mut reports = Vec::new();
        match event {
            Event::Text(text) => {
                let shown = self.cutter.pass(&text);
                reports.extend(self.show(shown));
            }
            Event::Retract(bytes) => {
                let shown = self.cutter.retract(bytes);
                reports.extend((shown > 0).then(|| self.number(Event::Retract(shown))));
            }
            Event::ToolUse { .. } | Event::ToolResult { .. } => {
                self.used_tools = true;
                reports.extend(self.release());
                let narration = narrate(&event).filter(|_| self.narrates_tools).map(Event::Reasoning);
                reports.extend([event].into_iter().chain(narration).map(|event| self.number(event)));
            }
            event => {
                self.output_chars += match &event {
                    Event::Reasoning(text) | Event::Call(_, FunctionCall { arguments: text, .. }) => {
                        text.chars().count()
                    }
                    _ => 0,
                };
                reports.push(self.number(event));
            }
        }
        reports
    }

    /// All that is still held back, for the end of a message or of the turn.
    pub fn flush(&mut self) -> Vec<Report> {
        self.give_up_draft().into_iter().chain(self.release()).collect()
    }

    /// Ends a message with the text that was held back in case it began a stop sequence.
    fn release(&mut self) -> Option<Report> {
        let held = self.cutter.flush();
        let report = self.show(held);
        if self.text == TextState::MidLine {
            self.text = TextState::Broken;
        }
        report
    }

    /// Why the text has been cut off, if it has.
    pub fn cut(&self) -> Option<Finish> {
        self.cutter.finish
    }

    pub fn is_empty(&self) -> bool {
        self.last_seq == 0 && self.draft.as_ref().is_none_or(String::is_empty)
    }

    /// For a CLI that reports no usage.
    pub fn estimate_usage(&self, job: &Job) -> Usage {
        let messages = job.history.iter().chain(&job.turn.messages);
        Usage::estimate(
            prompt_chars(job.turn.system.as_deref(), messages, &job.launch.tools.functions),
            self.output_chars,
        )
    }

    fn show(&mut self, mut text: String) -> Option<Report> {
        let ends_line = text.chars().next_back()? == '\n';
        self.output_chars += text.chars().count();
        // Added after the cutter, since the model did not say it.
        if self.text == TextState::Broken {
            text.insert_str(0, "\n\n");
        }
        self.text = if ends_line { TextState::AtLineStart } else { TextState::MidLine };
        Some(self.number(Event::Text(text)))
    }

    fn number(&mut self, event: Event) -> Report {
        self.last_seq += 1;
        Report::Event(self.last_seq, event)
    }
}

/// Chat front ends render this as Markdown, so what a tool was given or gave is one line of an indented code block.
fn narrate(event: &Event) -> Option<String> {
    let (lead, text) = match event {
        Event::ToolUse { name, input, .. } => {
            (name.as_str(), input.as_deref().map_or("", |input| input.get()))
        }
        Event::ToolResult { output, is_error, .. } => {
            (if *is_error { "failed:" } else { "gave:" }, output.as_str())
        }
        _ => return None,
    };
    let words = lead.split_whitespace().chain(text.split_whitespace());
    let mut letters = words.flat_map(|word| [' '].into_iter().chain(word.chars())).skip(1);
    let line = String::from_iter(letters.by_ref().take(NARRATED_CHARS));
    Some(format!("\n\n    {line}{}\n\n", letters.next().map_or("", |_| "…")))
}

//! Claude Code's command line, with the bridge's hooks added to whatever settings the client gave.

use anyhow::{Context, Result};
use serde_json::{Map, Value, json};

use crate::harness::claude::plain_chat;
use crate::terminal::parsers::invocation::{Invocation, StartContext};
use crate::terminal::parsers::parser::Parser;

const SESSION_OPTIONS: &[&str] = &["--resume", "-r", "--continue", "-c", "--session-id"];
const HOOK_FILTER: &str = r#"if [ "$1" = "$CLI_BRIDGE_HOOK" ]; then eval "$1"; fi"#;

pub fn build(
    context: &StartContext<'_>,
    has_display_hook: bool,
    parser: Box<dyn Parser>,
) -> Result<Invocation> {
    let spec = context.spec;
    let (given_settings, given_args) = take_settings(&spec.args);
    let mut settings =
        given_settings.map(|given| read_settings(given, context)).transpose()?.unwrap_or_default();

    let command = json!({ "type": "command", "command": context.hook_command });
    let events = ["SessionStart", "UserPromptSubmit", "Stop"]
        .into_iter()
        .chain(has_display_hook.then_some("MessageDisplay"))
        .chain(spec.unattended.is_some().then_some("PermissionRequest"));
    for event in events {
        let hooks = settings.entry("hooks").or_insert(json!({})).as_object_mut();
        let list = hooks.and_then(|hooks| hooks.entry(event).or_insert(json!([])).as_array_mut());
        list.context("--settings: `hooks` must map each event to a list")?
            .push(json!({ "hooks": [command] }));
    }
    // Only a status line is told how much of the context is left.
    settings.entry("statusLine").or_insert(command);

    let resume = spec.resume.as_ref().filter(|_| !spec.has_option(SESSION_OPTIONS));
    let mut invocation =
        Invocation { parser, args: Vec::new(), resumes: resume.is_some(), files: Vec::new() };
    let is_plain_chat = spec.unattended.as_ref().is_some_and(|run| run.is_plain_chat);
    if is_plain_chat {
        restrict_to_plain_chat(context, &mut settings, &mut invocation);
    }
    let mut pass_as_file = |option: &str, text: String| {
        let path = context.dir.join(option);
        invocation.args.push(format!("--{option}={}", path.display()));
        invocation.files.push((path, text));
    };
    pass_as_file("settings", Value::from(settings).to_string());
    if let Some(system) = spec.unattended.as_ref().and_then(|run| run.system.clone()) {
        pass_as_file(if is_plain_chat { "system-prompt-file" } else { "append-system-prompt-file" }, system);
    }
    invocation.args.extend(resume.map(|id| format!("--resume={id}")).into_iter().chain(given_args));
    Ok(invocation)
}

/// `disableAllHooks` would stop the bridge's own hooks too. Instead, the CLI is given a shell prefix, to which it hands
/// each hook's command, and which runs only the bridge's.
fn restrict_to_plain_chat(
    context: &StartContext<'_>,
    settings: &mut Map<String, Value>,
    invocation: &mut Invocation,
) {
    let filter = context.dir.join("hook-filter");
    invocation.files.push((filter.clone(), HOOK_FILTER.into()));
    let mut env = plain_chat::env();
    env.insert("CLI_BRIDGE_HOOK_FILTER".into(), filter.display().to_string());
    env.insert("CLI_BRIDGE_HOOK".into(), context.hook_command.into());
    env.insert("CLAUDE_CODE_SHELL_PREFIX".into(), r#"/bin/sh -e "$CLI_BRIDGE_HOOK_FILTER""#.into());
    settings.extend(plain_chat::settings());
    settings.insert("env".into(), json!(env));
    settings.insert("allowedHttpHookUrls".into(), json!([]));
    invocation.args.push(plain_chat::ARG.into());
}

/// The CLI heeds only one `--settings`, so the client's is taken out, to be merged.
fn take_settings(args: &[String]) -> (Option<&str>, Vec<String>) {
    let (mut settings, mut others, mut args) = (None, Vec::new(), args.iter());
    while let Some(arg) = args.next() {
        match arg.strip_prefix("--settings=") {
            Some(value) => settings = Some(value),
            None if arg == "--settings" => settings = args.next().map(String::as_str),
            None => others.push(arg.clone()),
        }
    }
    (settings, others)
}

/// `given` is JSON, or the path of a file of JSON.
fn read_settings(given: &str, context: &StartContext<'_>) -> Result<Map<String, Value>> {
    let json = match given.trim_start().starts_with('{') {
        true => given.to_owned(),
        false => context.files.read(given).with_context(|| format!("--settings: cannot read {given}"))?,
    };
    serde_json::from_str(json.trim_start_matches('\u{feff}')).context("--settings")
}

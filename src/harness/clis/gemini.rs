//! Gemini CLI, over ACP.

use std::path::Path;
use std::time::Duration;

use serde_json::json;

use crate::config::Kind;
use crate::harness::shared::acp::{
    Acp, Agent, SUPPORTS_WITH_LIMITS, output, plain_chat_dir, probe_input, read_probe,
    system_prompt_if_plain_chat,
};
use crate::harness::shared::errors::{contains_any, failure_of_status, leading_status};
use crate::harness::shared::prompt;
use crate::harness::shared::rpc::RpcError;
use crate::harness::tool_set::ToolNames;
use crate::harness::{
    Cloud, Description, FileTest, Install, Launch, Login, OwnFiles, Probe, ProbeResult, ProbeStep, Program,
    ProjectCode, Search, SessionLog, StartContext, Startup, Supports, Transcripts, UnsafeSetting, Version,
    by_hand,
};
use crate::model::{Failure, FailureKind, Permissions, Transport};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("@google/gemini-cli"),
    oldest: Some(Version(0, 42, 0)),
    default_env: DEFAULT_ENV,
    probes: &[Probe::turn(startup, probe_input, read_login)],
    account_variable: Some("GEMINI_CLI_HOME"),
    account_is_a_home: true,
    state_dirs: &[".gemini"],
    own_files: OWN_FILES,
    by_hand: Some(by_hand::clis::GEMINI),
    read_at_start: &["oauth_creds.json", "settings.json", ".env", "GEMINI.md"],
    transcripts: Transcripts {
        mark: |id| format!("-{id:.8}.json"),
        ..Transcripts::in_dirs(&["tmp", "history"])
    },
    session_log: Some(SessionLog {
        pattern: |id| format!("tmp/*/chats/session-*-{id:.8}.jsonl"),
        prompt: ("type", "user"),
    }),
    fixed_at_start: Some(system_prompt_if_plain_chat),
    forgets_unfinished_turns: true,
    project_code,
    call_timeout: Duration::from_secs(600),
    ..Description::of(
        Kind::named("gemini"),
        Program::OnPath("gemini"),
        startup,
        Supports {
            effort: false,
            mcp_timeout: false,
            pdfs: true,
            web_search: Search::Plain,
            ..SUPPORTS_WITH_LIMITS
        },
    )
};

#[rustfmt::skip]
const OWN_FILES: OwnFiles = OwnFiles {
    settings: &[
        ".env", "GEMINI.md", "agents/", "commands/", "extensions/", "hooks/", "policies/", "settings.json", "skills/",
        "trustedFolders.json", "trusted_hooks.json",
    ],
    overrides: &[(".env", Some(".env"))],
    history: &["history/"],
    read_in_home: &[".agents/"],
    in_project: &[".gemini/"],
    variables: &["GEMINI_", "GOOGLE_API_KEY", "GOOGLE_CLOUD_", "GOOGLE_GEMINI_", "GOOGLE_GENAI_"],
    clouds: &[Cloud::google("GOOGLE_GENAI_USE_VERTEXAI")],
    ..OwnFiles::NONE
};

/// The first version that is known to report a retry as a thought.
const RETRY_NOTICES: Version = Version(0, 72, 0);

/// The first version that is known to drop a prompt that the provider refused.
const FORGOTTEN_PROMPTS: Version = Version(0, 72, 0);

/// While this directory holds a policy, Gemini ignores `--admin-policy`.
const SYSTEM_POLICIES: &str = "/etc/gemini-cli/policies";

const LOGIN_PROMPT: &str = "to authorize the application";

const DEFAULT_ENV: &[(&str, &str)] = &[
    // Without this, Gemini starts a second process, which doubles its start-up time.
    ("GEMINI_CLI_NO_RELAUNCH", "true"),
    ("NO_BROWSER", "true"),
];

const TOOLS: ToolNames = ToolNames {
    read: &["read_file", "read_many_files", "list_directory", "glob", "grep_search"],
    shell: &["run_shell_command"],
    edit: &["replace", "write_file"],
    web: &["web_fetch", "google_web_search"],
};

/// Plan mode waits for a person to approve the plan.
const INTERACTIVE_TOOLS: &str = "ask_user enter_plan_mode exit_plan_mode";

const OTHER_TOOLS: &str = "activate_skill get_internal_docs invoke_agent list_background_processes list_mcp_resources \
                           read_background_output read_mcp_resource save_memory take_snapshot tracker_add_dependency \
                           tracker_create_task tracker_get_task tracker_list_tasks tracker_update_task \
                           tracker_visualize update_topic write_todos";

/// This tool lists what the session's shell has started, which without a shell is nothing.
const HARMLESS_TOOL: &str = "list_background_processes";

fn startup(start: &StartContext<'_>) -> Result<Startup, Failure> {
    let launch @ Launch { tools, is_plain_chat, .. } = start.launch;
    let (logs_retries, chat_dir) =
        (launch.is_before(RETRY_NOTICES), is_plain_chat.then(|| plain_chat_dir(launch)));
    let agent = Agent {
        cwd: chat_dir.clone(),
        has_system_prompt: *is_plain_chat,
        escape: Some(escape),
        parses_results: true,
        forgets_unanswered_prompts: !launch.is_before(FORGOTTEN_PROMPTS),
        login_prompt: Some(LOGIN_PROMPT),
        failure,
        retry_in_thought: Some(retry_in_thought),
        retry_in_log: logs_retries.then_some(retry_in_log),
        checks_prompt_length: true,
        dead_server: Some(dead_server),
        ..Agent::default()
    };
    let mut startup = Startup::new(&["--acp"], Acp::new(start, agent));
    startup.set("GEMINI_CLI_TRUST_WORKSPACE", is_trusted(launch));
    if tools.has_servers() || logs_retries {
        // Only the debug log reports a server that did not start, and in an older version a retry.
        startup.set("GEMINI_DEBUG_LOG_FILE", "/dev/stderr");
    }
    // No rule allows a tool, since it would outrank the user's own that denies it.
    let mut denied = Vec::from_iter(INTERACTIVE_TOOLS.split(' ').chain(tools.deny_list(&TOOLS, OTHER_TOOLS)));
    denied.retain(|tool| *tool != "google_web_search" || tools.web_search.is_none());
    // With no tools Gemini sends an empty list, which Vertex AI is reported to refuse. A Google login may use Vertex.
    if tools.permissions == Permissions::None
        && !tools.has_servers()
        && !launch.env.contains_key("GEMINI_API_KEY")
    {
        denied.retain(|tool| *tool != HARMLESS_TOOL);
    }
    let rule = |names, decision| {
        format!("[[rule]]\ntoolName = {names:?}\ndecision = \"{decision}\"\npriority = 999\n")
    };
    let mut rules = rule(&denied, "deny");
    let asked = tools.ask_list(&TOOLS);
    rules.extend(tools.asks().then(|| rule(&asked, "ask_user")));
    let policy = startup.add_file(start, "policy.toml", rules);
    startup.args.push(format!("--admin-policy={policy}"));
    if tools.is_limited() {
        // An empty list would allow every server.
        let servers = Vec::from_iter(tools.server_names().chain(["cli-bridge.none"])).join(",");
        startup.args.extend([format!("--allowed-mcp-server-names={servers}"), "--extensions=none".into()]);
    }
    match chat_dir {
        Some(dir) => set_up_plain_chat(&mut startup, start, &dir, &denied),
        None if tools.is_limited() => startup.unsafe_settings.push(UnsafeSetting {
            test: FileTest::Extension(SYSTEM_POLICIES.into(), "toml"),
            why: format!(
                "its tools cannot be taken away, since it ignores the bridge's policy while {SYSTEM_POLICIES} holds one"
            ),
        }),
        None => {}
    }
    Ok(startup)
}

/// Writes a project's settings, which override the user's and are the only ones that the bridge can add.
fn set_up_plain_chat(startup: &mut Startup, start: &StartContext<'_>, dir: &Path, denied: &[&str]) {
    let settings = json!({
        // With no marker of a project's root, Gemini looks in no directory above its own.
        "context": { "fileName": "cli-bridge.none", "includeDirectoryTree": false, "memoryBoundaryMarkers": [] },
        // No history reaches these thresholds, so Gemini neither summarises it nor hides old results of functions.
        "model": { "compressionThreshold": 1000 },
        "contextManagement": { "tools": { "outputMasking": { "protectionThresholdTokens": u32::MAX } } },
        "experimental": { "autoMemory": false, "contextManagement": false, "enableAgents": false },
        "general": { "defaultApprovalMode": "default" },
        "hooksConfig": { "enabled": false },
        "ide": { "enabled": false },
        "skills": { "enabled": false },
        // Unlike the bridge's policy, this list holds on a machine with policies of its own.
        "tools": { "discoveryCommand": "", "exclude": denied, "sandbox": false },
    });
    startup.files.push((dir.join(".gemini/settings.json"), settings.to_string()));
    startup.cwd = Some(dir.to_owned());

    let mut system = prompt::plain_system(start.turn).to_owned();
    // Gemini would expand these placeholders to the user's own tools, skills and agents.
    for name in ["AgentSkills", "AvailableTools", "SubAgents"] {
        system = system.replace(&format!("${{{name}}}"), &format!("$\u{200b}{{{name}}}"));
    }
    let file = startup.add_file(start, "system.md", system);
    startup.set("GEMINI_SYSTEM_MD", file);
    // A newer version reads this whatever `fileName` says.
    let homes = DESCRIPTION.state_dirs_in(&start.launch.env);
    startup.hidden_files.extend(homes.iter().map(|home| home.join("GEMINI.md")));
}

/// In an untrusted directory Gemini runs no hook, but it also silently drops MCP servers and a project's settings.
fn is_trusted(launch: &Launch) -> bool {
    !launch.tools.is_limited() || launch.tools.has_servers() || launch.is_plain_chat
}

fn project_code(launch: &Launch) -> &'static [ProjectCode] {
    const VARIABLES: ProjectCode = ProjectCode { path: ".gemini/.env", if_it_holds: None };
    const SETTINGS: ProjectCode = ProjectCode { path: ".gemini/settings.json", if_it_holds: None };
    match is_trusted(launch) {
        // Gemini takes settings only from its own directory, and in a plain chat those are the bridge's.
        true if launch.is_plain_chat => &[VARIABLES],
        true => &[SETTINGS, VARIABLES],
        false => &[],
    }
}

fn read_login(line: &str, result: &mut ProbeResult) -> ProbeStep {
    if !line.contains(LOGIN_PROMPT) {
        return read_probe(line, result);
    }
    result.login = Login::Missing;
    ProbeStep::Done
}

/// An older version gives a spent quota the code 500.
fn failure(error: RpcError<'_>) -> Failure {
    let failure = output::failure(error);
    let is_limit = contains_any(&failure.message, &["You have exhausted your", "Suggested retry after"]);
    if is_limit { Failure { kind: FailureKind::RateLimited, ..failure } } else { failure }
}

fn escape(value: &str, transport: Transport) -> String {
    if transport == Transport::Sse { value.to_owned() } else { value.replace('$', "\\$") }
}

fn dead_server(logged: &str) -> Option<(&str, &str)> {
    let (name, why) = logged.split_once("Error during discovery for MCP server '")?.1.split_once("': ")?;
    Some((name, why.split(" Error: ").next()?.trim()))
}

fn retry_in_thought(thought: &str) -> Option<Failure> {
    if thought.starts_with("_[Stream interrupted") {
        return Some(Failure::new(FailureKind::Provider, "the provider's stream broke"));
    }
    let (_, reply) = thought.strip_prefix("[Retry ")?.split_once("] ")?;
    let reply = reply.rsplit_once(". Retrying in ").map_or(reply, |(reply, _)| reply);
    // The provider's JSON, which may be quoted inside more of it.
    let bare = reply.replace([' ', '\\'], "");
    let is_limit = bare.contains(r#""code":429"#) || bare.contains("RESOURCE_EXHAUSTED");
    Some(Failure::new(if is_limit { FailureKind::RateLimited } else { FailureKind::Provider }, reply))
}

fn retry_in_log(line: &str) -> Option<Failure> {
    let (_, text) = line.split_once("] [WARN] Attempt ")?.1.split_once(" failed")?;
    let status = text.strip_prefix(" with status ").or(text.strip_prefix(" with ")).and_then(leading_status);
    Some(failure_of_status(status, format!("a call of the model failed{}", text.trim_end())))
}

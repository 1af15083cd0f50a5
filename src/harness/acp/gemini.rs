//! Gemini CLI.

use std::path::Path;
use std::time::Duration;

use serde_json::json;

use super::driver::Acp;
use super::{Quirks, SUPPORTS, a_plain_chats_system_prompt, output, plain_chat_dir, probe_input, read_probe};
use crate::harness::driver::{kind_of_status, leading_status};
use crate::harness::probe::Next;
use crate::harness::rpc::RpcError;
use crate::harness::toolbox::ToolNames;
use crate::harness::{
    Description, Findings, Install, Launch, Login, Obstacle, Probe, Program, ProjectCode, SessionLog, Sign,
    Start, Startup, Supports, Transcripts, Version, prompt,
};
use crate::turn::{Failure, FailureKind, Permissions, Transport};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("@google/gemini-cli"),
    oldest: Some(Version(0, 42, 0)),
    default_env: DEFAULT_ENV,
    probes: &[Probe::turn(startup, probe_input, read_login)],
    account_variable: Some("GEMINI_CLI_HOME"),
    account_is_a_home: true,
    state_dirs: &[".gemini"],
    read_at_start: &["oauth_creds.json", "settings.json", ".env", "GEMINI.md"],
    transcripts: Transcripts {
        mark: |id| format!("-{id:.8}.json"),
        ..Transcripts::in_dirs(&["tmp", "history"])
    },
    session_log: Some(SessionLog {
        pattern: |id| format!("tmp/*/chats/session-*-{id:.8}.jsonl"),
        prompt: ("/type", "user"),
    }),
    fixed_at_start: Some(a_plain_chats_system_prompt),
    forgets_unfinished_turns: true,
    project_code,
    call_timeout: Duration::from_secs(600),
    ..Description::of(
        Program::OnPath("gemini"),
        startup,
        Supports { effort: false, mcp_timeout: false, ..SUPPORTS },
    )
};

/// The first version that is known to tell of a retry as a thought.
const RETRY_NOTICES: Version = Version(0, 72, 0);

/// The first that is known to drop a prompt that the provider refused.
const FORGOTTEN_PROMPTS: Version = Version(0, 72, 0);

/// While it holds a policy, `--admin-policy` is ignored.
const SYSTEM_POLICIES: &str = "/etc/gemini-cli/policies";

const DEFAULT_ENV: &[(&str, &str)] = &[
    // Otherwise it starts a second process, which takes as long again.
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
const UNATTENDED: &str = "ask_user enter_plan_mode exit_plan_mode";

const OTHER_TOOLS: &str = "activate_skill get_internal_docs invoke_agent list_background_processes list_mcp_resources \
                           read_background_output read_mcp_resource save_memory take_snapshot tracker_add_dependency \
                           tracker_create_task tracker_get_task tracker_list_tasks tracker_update_task \
                           tracker_visualize update_topic write_todos";

/// It lists what the session's shell has started, which without a shell is nothing.
const HARMLESS_TOOL: &str = "list_background_processes";

fn startup(start: &Start<'_>) -> Result<Startup, Failure> {
    let launch @ Launch { tools, is_plain_chat, .. } = start.launch;
    let (logs_retries, chat_dir) =
        (launch.is_before(RETRY_NOTICES), is_plain_chat.then(|| plain_chat_dir(launch)));
    let gemini = Gemini {
        logs_retries,
        is_plain_chat: *is_plain_chat,
        keeps_prompts: launch.is_before(FORGOTTEN_PROMPTS),
    };
    let driver = Acp::new(start, gemini).in_dir(chat_dir.clone());
    let mut startup = Startup::new(&["--acp"], driver);
    startup.set("GEMINI_CLI_TRUST_WORKSPACE", is_trusted(launch));
    if tools.has_servers() || logs_retries {
        // The only place where it tells of a server that did not start, and an older one of a retry.
        startup.set("GEMINI_DEBUG_LOG_FILE", "/dev/stderr");
    }
    // Only denials: a rule that allows a tool would outrank the user's own that denies it.
    let mut denied = Vec::from_iter(UNATTENDED.split(' ').chain(tools.deny_list(&TOOLS, OTHER_TOOLS)));
    // With no tools it sends an empty list of them, which Vertex AI is reported to refuse. A Google login may lead there.
    if tools.permissions == Permissions::None
        && !tools.has_servers()
        && !launch.env.contains_key("GEMINI_API_KEY")
    {
        denied.retain(|tool| *tool != HARMLESS_TOOL);
    }
    let rule = format!("[[rule]]\ntoolName = {denied:?}\ndecision = \"deny\"\npriority = 999\n");
    let policy = startup.add_file(start, "policy.toml", rule);
    startup.args.push(format!("--admin-policy={policy}"));
    if tools.is_limited() {
        // An empty list would allow every server.
        let servers = Vec::from_iter(tools.server_names().chain(["cli-bridge.none"])).join(",");
        startup.args.extend([format!("--allowed-mcp-server-names={servers}"), "--extensions=none".into()]);
    }
    match chat_dir {
        Some(dir) => set_up_plain_chat(&mut startup, start, &dir, &denied),
        None if tools.is_limited() => startup.obstacles.push(Obstacle {
            sign: Sign::Extension(SYSTEM_POLICIES.into(), "toml"),
            why: format!(
                "its tools cannot be taken away, since it ignores the bridge's policy while {SYSTEM_POLICIES} holds one"
            ),
        }),
        None => {}
    }
    Ok(startup)
}

/// A project's settings beat the user's, and are the only ones that the bridge can add.
fn set_up_plain_chat(startup: &mut Startup, start: &Start<'_>, dir: &Path, denied: &[&str]) {
    let settings = json!({
        // With no marker of a project's root, it looks in no directory above its own.
        "context": { "fileName": "cli-bridge.none", "includeDirectoryTree": false, "memoryBoundaryMarkers": [] },
        "experimental": { "autoMemory": false, "enableAgents": false },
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
    // It would put the user's own skills and agents in place of these.
    for name in ["AgentSkills", "AvailableTools", "SubAgents"] {
        system = system.replace(&format!("${{{name}}}"), &format!("$\u{200b}{{{name}}}"));
    }
    let file = startup.add_file(start, "system.md", system);
    startup.set("GEMINI_SYSTEM_MD", file);
    // A newer version reads this whatever `fileName` says.
    let homes = DESCRIPTION.state_dirs_in(&start.launch.env);
    startup.hidden_files.extend(homes.iter().map(|home| home.join("GEMINI.md")));
}

/// In a directory that it does not trust it runs no hook, but silently drops MCP servers and a project's settings too.
fn is_trusted(launch: &Launch) -> bool {
    !launch.tools.is_limited() || launch.tools.has_servers() || launch.is_plain_chat
}

fn project_code(launch: &Launch) -> &'static [ProjectCode] {
    const VARIABLES: ProjectCode = ProjectCode { path: ".gemini/.env", if_it_holds: None };
    const SETTINGS: ProjectCode = ProjectCode { path: ".gemini/settings.json", if_it_holds: None };
    match is_trusted(launch) {
        // It takes settings only from its own directory, and those are the bridge's.
        true if launch.is_plain_chat => &[VARIABLES],
        true => &[SETTINGS, VARIABLES],
        false => &[],
    }
}

fn read_login(line: &str, findings: &mut Findings) -> Next {
    if !Gemini::default().is_login_prompt(line) {
        return read_probe(line, findings);
    }
    findings.login = Login::Missing;
    Next::Enough
}

#[derive(Default)]
struct Gemini {
    logs_retries: bool,
    is_plain_chat: bool,
    keeps_prompts: bool,
}

impl Quirks for Gemini {
    fn got_system_prompt_at_start(&self) -> bool {
        self.is_plain_chat
    }

    fn forgets_unanswered_prompts(&self) -> bool {
        !self.keeps_prompts
    }

    /// An older version gives a spent quota the code 500.
    fn failure(&self, error: RpcError<'_>) -> Failure {
        let failure = output::failure(error);
        let is_limit = ["You have exhausted your", "Suggested retry after"]
            .iter()
            .any(|sign| failure.message.contains(sign));
        if is_limit { Failure { kind: FailureKind::RateLimited, ..failure } } else { failure }
    }

    fn escape(&self, value: &str, transport: Transport) -> String {
        if transport == Transport::Sse { value.to_owned() } else { value.replace('$', "\\$") }
    }

    fn dead_server<'a>(&self, logged: &'a str) -> Option<(&'a str, &'a str)> {
        let (name, why) =
            logged.split_once("Error during discovery for MCP server '")?.1.split_once("': ")?;
        Some((name, why.split(" Error: ").next()?.trim()))
    }

    fn retry_notice(&self, thought: &str) -> Option<Failure> {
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

    fn logged_retry(&self, line: &str) -> Option<Failure> {
        let (_, said) =
            line.split_once("] [WARN] Attempt ").filter(|_| self.logs_retries)?.1.split_once(" failed")?;
        let status =
            said.strip_prefix(" with status ").or(said.strip_prefix(" with ")).and_then(leading_status);
        Some(Failure::new(kind_of_status(status), format!("a call of the model failed{}", said.trim_end())))
    }

    fn is_login_prompt(&self, line: &str) -> bool {
        line.contains("to authorize the application")
    }
}

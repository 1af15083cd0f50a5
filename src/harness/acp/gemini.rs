//! Gemini CLI.

use super::driver::Acp;
use super::{Quirks, SUPPORTS, probe_input, read_probe};
use crate::harness::probe::Next;
use crate::harness::toolbox::ToolNames;
use crate::harness::{
    Description, Findings, Install, Login, Probe, Program, ProjectCode, Start, Startup, Supports, Toolbox,
};
use crate::turn::{Failure, FailureKind, Transport};

pub const DESCRIPTION: Description = Description {
    install: Install::Npm("@google/gemini-cli"),
    probes: &[Probe {
        default_env: DEFAULT_ENV,
        input: probe_input,
        ..Probe::command(&["--acp"], read_login)
    }],
    account_variable: Some("GEMINI_CLI_HOME"),
    forgets_unfinished_turns: true,
    project_code,
    ..Description::of(
        Program::OnPath("gemini"),
        startup,
        Supports { effort: false, mcp_timeout: false, ..SUPPORTS },
    )
};

const DEFAULT_ENV: &[(&str, &str)] = &[
    // Otherwise it starts a second process, which takes as long again.
    ("GEMINI_CLI_NO_RELAUNCH", "true"),
    ("NO_BROWSER", "true"),
];

const TOOLS: ToolNames = ToolNames {
    read: &["read_file", "list_directory", "glob", "grep_search"],
    shell: &["run_shell_command"],
    edit: &["replace", "write_file"],
    web: &["web_fetch", "google_web_search"],
};

fn startup(start: &Start<'_>) -> Result<Startup, Failure> {
    let tools = &start.launch.tools;
    let mut startup =
        Startup { default_env: DEFAULT_ENV, ..Startup::new(&["--acp"], Acp::new(start, Gemini)) };
    startup.set("GEMINI_CLI_TRUST_WORKSPACE", is_trusted(tools));
    if !tools.mcp.is_empty() {
        // The only place where it tells of a server that did not start.
        startup.set("GEMINI_DEBUG_LOG_FILE", "/dev/stderr");
    }
    if let Some(allowed) = tools.allow_list(&TOOLS) {
        let allow =
            |tool: &str| format!("[[rule]]\ntoolName = {tool:?}\ndecision = \"allow\"\npriority = 950\n");
        let rules = String::from_iter(allowed.into_iter().chain(["mcp_*"]).map(allow));
        let deny = "[[rule]]\ntoolName = \"*\"\ndecision = \"deny\"\npriority = 900\n";
        let policy = startup.add_file(start, "policy.toml", rules + deny);
        // An empty list would allow every server. A machine with policies of its own ignores `--admin-policy`.
        let servers =
            Vec::from_iter(tools.mcp.keys().map(String::as_str).chain(["cli-bridge.none"])).join(",");
        startup.args.extend([
            format!("--admin-policy={policy}"),
            format!("--policy={policy}"),
            format!("--allowed-mcp-server-names={servers}"),
            "--extensions=none".into(),
        ]);
    }
    Ok(startup)
}

/// In a directory that it does not trust it runs no hook, but silently drops MCP servers too.
fn is_trusted(tools: &Toolbox) -> bool {
    !tools.is_limited() || !tools.mcp.is_empty()
}

fn project_code(tools: &Toolbox) -> &'static [ProjectCode] {
    const SETTINGS: &[ProjectCode] = &[
        ProjectCode { path: ".gemini/settings.json", if_it_holds: None },
        ProjectCode { path: ".gemini/.env", if_it_holds: None },
    ];
    if is_trusted(tools) { SETTINGS } else { &[] }
}

fn read_login(line: &str, findings: &mut Findings) -> Next {
    if !Gemini.is_login_prompt(line) {
        return read_probe(line, findings);
    }
    findings.login = Login::Missing;
    Next::Enough
}

struct Gemini;

impl Quirks for Gemini {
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

    fn is_login_prompt(&self, line: &str) -> bool {
        line.contains("to authorize the application")
    }
}

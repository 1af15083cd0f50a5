//! Claude Code with another model behind it, through the proxy that `claudish serve` runs.

use serde_json::json;

use super::{PROBE_ARGS, probe_input, read_models};
use crate::config::{Env, Kind, Parent};
use crate::harness::by_hand::{ByHand, Opening, Resume, clis};
use crate::harness::{Description, Images, Needs, Probe, ProbeResult, StartContext, Startup, Supports};
use crate::model::{Failure, FailureKind};

const URL: &str = "CLAUDISH_URL";

pub const DESCRIPTION: Description = Description {
    kind: Kind {
        parent: Some(Parent { name: "claude", shares_models: false }),
        variable_prefixes: Some(&[]),
        ..Kind::named("claudish")
    },
    needs: Needs::Proxy { variable: URL, fix: "run `claudish serve`, and set it to that address" },
    startup,
    by_hand: Some(ByHand { resume, ..clis::CLAUDE }),
    // The login is the proxy's, and so are the models.
    probes: &[Probe {
        args: PROBE_ARGS,
        ..Probe::turn(startup, probe_input, |line, _| read_models(line, &mut ProbeResult::default()))
    }],
    models: &[],
    reports_quota: false,
    supports: Supports { images: Images::Inline, asks: true, steering: true, ..Supports::EVERYTHING },
    ..super::DESCRIPTION
};

/// These are blanked, since each would send the turn, or the user's own credential, to the wrong place.
const OTHER_ROUTES: [&str; 5] = [
    "ANTHROPIC_AUTH_TOKEN",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_USE_BEDROCK",
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_VERTEX",
];

fn startup(start: &StartContext<'_>) -> Result<Startup, Failure> {
    let Some(url) = start.launch.env.get(URL) else {
        return Err(Failure::new(FailureKind::CliMissing, format!("{URL} is not set")));
    };
    Ok(super::startup_with(start, route(url)))
}

fn resume(opening: &Opening<'_>) -> Resume {
    let (mut args, env) =
        ((clis::CLAUDE.resume)(opening).args, route(opening.env.get(URL).map_or("", String::as_str)));
    // The `env` in the user's settings overrides the environment, and `--settings` overrides both.
    let file = opening.dir.join("settings.json");
    args.push(format!("--settings={}", file.display()));
    Resume { args, files: vec![(file, json!({ "env": env }).to_string())], env }
}

fn route(url: &str) -> Env {
    let route = [("ANTHROPIC_BASE_URL", url.trim()), ("ANTHROPIC_API_KEY", "claudish")];
    let route = route.into_iter().chain(OTHER_ROUTES.map(|name| (name, "")));
    Env::from_iter(route.map(|(name, value)| (name.to_owned(), value.to_owned())))
}

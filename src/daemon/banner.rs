//! What the daemon tells the person who started it.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use crate::executor::{Readiness, State};
use crate::http::Listener;
use crate::upstream::Upstreams;

pub fn listening(http: &[Listener], socket: &Path, state_dir: &Path, recovered: usize) {
    let addresses = Vec::from_iter(http.iter().map(Listener::to_string)).join(" and ");
    say(&format!("cli-bridge {} listening on {addresses}", env!("CARGO_PKG_VERSION")));
    if let Some(address) = http.iter().find_map(Listener::tcp_address) {
        say(&format!("status page at http://{}/ui", reachable(address)));
    }
    say(&format!("terminal protocol on {}", socket.display()));
    say(&format!("state in {}", state_dir.display()));
    if recovered > 0 {
        say(&format!("taking up {}", runs(recovered)));
    }
}

pub fn upstreams(upstreams: &Upstreams) {
    upstreams.names().for_each(|name| say(&format!("  {name}: passed on over HTTP")));
}

/// Waits for the first probes, while requests are already being served.
pub async fn harnesses(readiness: Arc<Readiness>, address: Option<SocketAddr>, has_bearer: bool) {
    let verdicts = readiness.fresh_verdicts().await;
    let (missing, present): (Vec<_>, Vec<_>) = verdicts
        .iter()
        .partition(|verdict| verdict.state == State::Missing && verdict.harness.settings.pool.is_none());
    for verdict in present {
        say(&format!("  {}: {}", verdict.harness.name(), verdict.condition()));
    }
    if !missing.is_empty() {
        let names = Vec::from_iter(missing.iter().map(|verdict| verdict.harness.name())).join(", ");
        say(&format!("  missing: {names}; `cli-bridge harness list` says how to get each"));
    }
    let ready = verdicts.iter().filter(|verdict| verdict.state == State::Ready);
    let best = ready.min_by_key(|verdict| verdict.harness.description.diagnostic_note.is_some());
    let Some(model) = best.and_then(|verdict| verdict.model_ids().into_iter().next()) else { return };
    let Some(address) = address.map(reachable) else { return };
    let bearer = if has_bearer { r#" -H "Authorization: Bearer $BRIDGE_BEARER""# } else { "" };
    say(&format!(
        r#"try it:
  curl -N http://{address}/v1/chat/completions -H 'Content-Type: application/json'{bearer} \
    -d '{{"model":"{model}","messages":[{{"role":"user","content":"Hello there"}}],"stream":true}}'"#
    ));
}

pub fn stopping(unfinished: usize) {
    match unfinished {
        0 => say("stopped; no runs are under way"),
        _ => say(&format!("stopped; {} will go on, to be read after the next start", runs(unfinished))),
    }
}

fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

fn runs(count: usize) -> String {
    format!("{count} run{}", if count == 1 { "" } else { "s" })
}

/// Unlike `println!`, this survives a closed pipe.
fn say(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

//! What the daemon prints at start-up and shutdown, for the person who started it.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use super::listeners::Listeners;
use crate::http::{Api, Listener};
use crate::readiness::{ReadinessMonitor, State};

pub fn started(listeners: &Listeners, api: &Api, state_dir: &Path, recovered: usize, has_bearer: bool) {
    let addresses = Vec::from_iter(listeners.http.iter().map(Listener::to_string)).join(" and ");
    print_line(&format!("cli-bridge {} listening on {addresses}", env!("CARGO_PKG_VERSION")));
    let address = listeners.http.iter().find_map(Listener::tcp_address).map(reachable);
    if let Some(address) = address {
        print_line(&format!("status page at http://{address}/ui"));
    }
    print_line(&format!("terminal protocol on {}", listeners.terminal.path().display()));
    print_line(&format!("state in {}", state_dir.display()));
    if recovered > 0 {
        print_line(&format!("taking up {}", runs(recovered)));
    }
    api.upstreams.names().for_each(|name| print_line(&format!("  {name}: passed on over HTTP")));
    tokio::spawn(harnesses(Arc::clone(&api.readiness), address, has_bearer));
}

/// Waits for the first probes, while requests are already being served.
async fn harnesses(readiness: Arc<ReadinessMonitor>, address: Option<SocketAddr>, has_bearer: bool) {
    let all = readiness.probe_all().await;
    let (missing, present): (Vec<_>, Vec<_>) =
        all.iter().partition(|it| it.state == State::Missing && it.harness.settings.pool.is_none());
    present.iter().for_each(|it| print_line(&format!("  {}: {}", it.harness.name(), it.summary())));
    if !missing.is_empty() {
        let names = Vec::from_iter(missing.iter().map(|it| it.harness.name())).join(", ");
        print_line(&format!("  missing: {names}; `cli-bridge harness list` says how to get each"));
    }
    let ready = all.iter().filter(|it| it.state == State::Ready);
    let best = ready.min_by_key(|it| it.harness.description.diagnostic_note.is_some());
    let Some(model) = best.and_then(|it| it.model_ids().into_iter().next()) else { return };
    let Some(address) = address else { return };
    let bearer = if has_bearer { r#" -H "Authorization: Bearer $BRIDGE_BEARER""# } else { "" };
    print_line(&format!(
        r#"try it:
  curl -N http://{address}/v1/chat/completions -H 'Content-Type: application/json'{bearer} \
    -d '{{"model":"{model}","messages":[{{"role":"user","content":"Hello there"}}],"stream":true}}'"#
    ));
}

pub fn stopping(unfinished: usize) {
    print_line(&match unfinished {
        0 => "stopped; no runs are under way".into(),
        _ => format!("stopped; {} will go on, to be read after the next start", runs(unfinished)),
    });
}

fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}

fn runs(count: usize) -> String {
    format!("{count} run{}", if count == 1 { "" } else { "s" })
}

/// Unlike `println!`, this survives a closed pipe.
fn print_line(line: &str) {
    let _ = writeln!(io::stdout(), "{line}");
}

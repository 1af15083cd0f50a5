//! `/metrics` and `/v1/usage`.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Bridge, Setup, eventually, installed, passes};

/// As Prometheus' own client library reads them.
fn scrape(bridge: &Bridge) -> Option<Value> {
    let page = bridge.call("GET", "/metrics").open();
    assert!(page.headers()["content-type"].to_str().unwrap().starts_with("application/openmetrics-text"));
    let script = "import json, sys\n\
        from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse\n\
        samples = [sample for family in parse(sys.argv[1]) for sample in family.samples]\n\
        print(json.dumps({' '.join([s.name.removeprefix('cli_bridge_'), *s.labels.values()]): int(s.value) for s in samples}))";
    let mut python = Command::new(installed("python/bin/python")?);
    serde_json::from_str(&passes(python.args(["-c", script, &page.text().unwrap()]))).unwrap()
}

#[test]
fn metrics_count_each_run_once_across_a_crash() {
    let mut bridge = Bridge::start("[admission]\nmax_active = 1");
    let usage = bridge.chat("sh", "say one two three").send().body["usage"].take();
    bridge.chat("sh", "say part; exit 3").send();
    bridge.chat("sh", "say a; hold").run("cancelled").stream().events(1);
    bridge.cancel("cancelled");
    bridge.chat("sh", "say a; hold").run("held").stream().events(1);
    bridge.get("/health?force=1");
    let Some(metrics) = scrape(&bridge) else { return };
    let expected = json!({
        "runs_total sh done": 1, "runs_total sh crashed": 1, "runs_total sh cancelled": 1,
        "tokens_total sh input": usage["prompt_tokens"], "tokens_total sh output": usage["completion_tokens"],
        "first_token_seconds_count sh": 4, "active_runs cli": 1, "queued_runs cli": 0, "workers busy": 1,
        "harness_ready sh": 1, "harness_ready claude": 0,
    });
    expected
        .as_object()
        .unwrap()
        .iter()
        .for_each(|(name, value)| assert_eq!(&metrics[name], value, "{name} in {metrics}"));
    assert!(
        metrics["store_bytes"].as_u64().unwrap()
            >= bridge.setup.state("bridge.sqlite").metadata().unwrap().len()
    );

    bridge.crash();
    bridge.open_gate();
    bridge.restart();
    bridge.result("held").answer();
    bridge.restart();
    assert_eq!(scrape(&bridge).unwrap()["runs_total sh done"], 2);
}

#[test]
fn daily_totals_outlive_their_runs() {
    let Some(mut bridge) = Setup::new("").with_own_clock().map(Setup::start) else { return };
    let usage = bridge.chat("echo", "one two three").run("old").send().body["usage"].take();
    bridge.power_off();
    bridge.setup.set_clock(100);
    bridge.restart();
    eventually("the run is forgotten", || bridge.get("/v1/runs/old").status == 404);
    assert_eq!(bridge.get("/v1/usage").body["data"], json!([]));
    let day = bridge.get("/v1/usage?days=365").body["data"][0].take();
    assert_eq!([&day["harness"], &day["outcome"], &day["runs"]], [&json!("echo"), &json!("done"), &json!(1)]);
    assert_eq!(
        [&day["inputTokens"], &day["outputTokens"]],
        [&usage["prompt_tokens"], &usage["completion_tokens"]]
    );
    bridge.get("/v1/usage?days=0").error(400, "invalid_request_error");
}

//! `/openapi.json` against what the daemon really does.

use std::process::Command;

use crate::support::{Setup, installed, passes, test_tool};

#[test]
fn schemathesis_finds_no_server_error_and_no_mismatch() {
    let Some(schemathesis) = installed("python/bin/schemathesis") else { return };
    // Never `sh`, which would run the random prompts. This one takes more kinds of request than `echo`.
    let parrot = format!(
        "[harnesses.parrot]\nkind = 'acp'\nbuiltin_tools = true\ncommand = [{:?}, 'echo-agent']",
        env!("CARGO_BIN_EXE_cli-bridge")
    );
    let bridge = Setup::new(&format!("{parrot}\n[http]\nbearer = 'sesame'"))
        .env("BRIDGE_BACKENDS", "echo,parrot")
        .start();
    let bearer = "Bearer sesame";
    bridge.setup.write("profiles/coder.json", r#"{"name": "Coder"}"#);
    bridge.chat("echo", "hi").run("done").header("Authorization", bearer).send().answer();
    bridge.chat("echo/slow", &"a ".repeat(10_000)).run("cancelled").header("Authorization", bearer).stream();
    bridge.call("POST", "/v1/runs/cancelled/cancel?wait_ms=30000").header("Authorization", bearer).send();
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,\
                  response_schema_conformance,unsupported_method";
    let mut command = Command::new(schemathesis);
    command.env_clear().env("HOME", bridge.setup.path("")).current_dir(bridge.setup.path(""));
    command.env("SCHEMATHESIS_HOOKS", test_tool("schemathesis_hooks.py")).env("PYTHONDONTWRITEBYTECODE", "1");
    command.arg("--config-file").arg(test_tool("schemathesis.toml"));
    command.args([
        "run",
        &format!("{}/openapi.json", bridge.url),
        "--header",
        &format!("Authorization: {bearer}"),
    ]);
    command.args([
        "--checks",
        checks,
        "--max-examples",
        &std::env::var("OPENAPI_EXAMPLES").unwrap_or("10".into()),
    ]);
    println!("{}", passes(command.args(["--generation-deterministic", "--suppress-health-check", "all"])));

    // Else it would have seen only refusals.
    let done = bridge.call("GET", "/v1/runs?status=done").header("Authorization", bearer).send();
    assert!(done.body["data"].as_array().unwrap().len() >= 10, "{}", done.body);
}

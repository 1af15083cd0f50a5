//! `/ui`, in a real Chromium. Set `SCREENSHOTS` to a directory to keep pictures of it.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::{Model, Setup, installed, test_tool};

#[test]
fn it_shows_and_steers_the_bridge_by_keyboard_and_on_a_phone() {
    let Some((model, chromium)) = Model::start().zip(installed("bin/chromium")) else { return };
    let settings = "[http]\nbearer = 'sesame'\n[harnesses.boxed]\nkind = 'claude'\nexecutor = 'docker'\npool = { size = 2, host = 'unix:///nowhere' }";
    let Some(setup) = model.behind_claude(Setup::new(settings).with_own_port()) else { return };
    let mut bridge = setup.start();
    let mut client = bridge.connect();
    client.ask("create", json!({ "cli": "sh" }), "ready");
    client.turn("echo '<b>on'' screen</b>'");

    let mut command = Command::new(installed("bin/node").unwrap());
    command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", bridge.setup.path(""));
    command
        .env("NODE_PATH", installed("node_modules").unwrap())
        .env("CHROMIUM", chromium)
        .env("BRIDGE", &bridge.url);
    command.envs(std::env::var_os("SCREENSHOTS").map(|dir| ("SCREENSHOTS", dir)));
    let mut script = command
        .arg(test_tool("clients/status_page.cjs"))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    for request in BufReader::new(script.stdout.take().unwrap()).lines() {
        match request.unwrap().as_str() {
            "crash" => bridge.crash(),
            "restart" => bridge.restart(),
            "open the gate" => bridge.open_gate(),
            "change the settings" => drop(bridge.setup.write(".env", "BRIDGE_HEALTH_CACHE_MS=600000")),
            other => panic!("{other}"),
        }
        writeln!(script.stdin.as_ref().unwrap()).unwrap();
    }
    assert!(script.wait().unwrap().success());
}

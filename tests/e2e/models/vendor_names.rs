//! A vendor's own name for a model, with no harness before it.

use std::net::{Shutdown, TcpListener, TcpStream};
use std::{io, thread};

use serde_json::json;

use super::key_for;
use crate::support::{Model, Setup, installed};

#[test]
fn a_vendors_name_goes_to_its_cli_and_a_key_is_held_to_that_model() {
    let Some(model) = Model::start() else { return };
    let Some(setup) = model.behind_tuis(Setup::new("[harnesses.codex]").with_own_port()) else { return };
    let bridge = setup.start();
    for (name, harness, at_provider) in
        [("claude-sonnet-4-5", "claude", "claude-sonnet-4-5"), (" bridge/GPT-5.5", "codex", "gpt-5.5")]
    {
        let reply = bridge.chat(name, "hi").run(harness).send();
        assert_eq!((reply.answer(), &reply.body["model"]), ("ok", &json!(name)));
        assert_eq!(model.last_model(), at_provider);
        assert_eq!(bridge.get(&format!("/v1/runs/{harness}")).body["harness"], harness);
    }
    assert_eq!(bridge.get("/v1/models/opus[1m]").body["owned_by"], "claude");

    for (name, pattern) in [("bare", "Sonnet"), ("full", "claude/sonnet")] {
        let key = key_for(&bridge, name, pattern);
        assert_eq!(bridge.chat("sonnet", "hi").key(&key).send().answer(), "ok");
        for other in ["opus", "sonnet[1m]", "gpt-5.5", "claude"] {
            bridge.chat(other, "hi").key(&key).send().error(403, "permission_error");
        }
        assert!(bridge.call("GET", "/v1/models").key(&key).send().text.contains("claude/sonnet"));
    }
    let key = key_for(&bridge, "prefix", "gpt-5*");
    let status = |name| bridge.call("GET", &format!("/v1/models/{name}")).key(&key).send().status;
    assert_eq!([status("gpt-5.5"), status("gpt-4o")], [200, 404]);
}

#[test]
fn without_its_cli_a_vendors_name_is_a_404_and_goes_to_no_provider() {
    let setup = Setup::new("[providers.openai]\nbase_url = 'http://127.0.0.1:1'");
    let bridge = setup.env("BRIDGE_BACKENDS", "claude,passthrough").start();
    for (name, why) in [("haiku", "is not installed"), ("gpt-5.5", "codex is not served")] {
        // A coding CLI that is an ordinary client gets the same reply as any other.
        let reply = bridge.chat(name, "hi").header("User-Agent", "claude-cli/2").send();
        let message = reply.error(404, "not_found_error");
        assert!(message.contains(why) && !message.contains("BASE_URL"), "{message}");
    }
    assert_eq!(bridge.get("/v1/runs").body["data"], json!([]));
}

#[test]
fn the_only_harness_of_a_vendors_kind_takes_its_names() {
    let harness = |name| format!("[harnesses.{name}]\nkind = 'claude'\ncommand = ['/bin/true']\n");
    let start =
        |served| Setup::new(&(harness("work") + &harness("home"))).env("BRIDGE_BACKENDS", served).start();
    assert_eq!(start("work").get("/v1/models/sonnet").body["owned_by"], "work");
    assert!(start("work,home").get("/v1/models/sonnet").error(404, "not_found_error").contains("several"));
}

#[test]
fn an_unjailed_agent_may_call_the_bridge_but_not_as_a_cli_would() {
    let Some(python) = installed("python/bin/python") else { return };
    let setup = Setup::new("[harnesses.kimi]\ncommand = ['/bin/true']").env("BRIDGE_JAIL_MODE", "off");
    let bridge = setup.start();
    let script = "import http.client, json, sys
connection = http.client.HTTPConnection(sys.argv[1])
body = json.dumps({'model': sys.argv[2], 'messages': [{'role': 'user', 'content': 'hi'}]})
connection.request('POST', '/v1/chat/completions', body, {'Content-Type': 'application/json'})
print(connection.getresponse().status)";
    let (script, address) = (bridge.setup.write("call.py", script), bridge.url.trim_start_matches("http://"));
    let call = |model| format!("$({} {} {address} {model})", python.display(), script.display());
    let prompt = format!("say {} {}", call("echo/fast"), call("kimi-k2"));
    assert_eq!(bridge.chat("sh", &prompt).send().answer(), "200 400 ");
}

/// Passes each connection on to `port`, and returns its own port.
fn proxy_to(port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let own_port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { return };
            let ways = [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)];
            for (mut from, mut to) in ways {
                thread::spawn(move || (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Write)));
            }
        }
    });
    own_port
}

#[test]
fn a_cli_that_a_proxy_sends_back_to_the_bridge_is_known_by_its_session() {
    let Some(model) = Model::start() else { return };
    let Some(setup) = model.behind_tuis(Setup::new("[harnesses.codex]").with_own_port()) else { return };
    let url = format!("http://127.0.0.1:{}", proxy_to(setup.port));
    setup.write(".codex/config.toml", &model.codex_settings().replace(&model.url, &url));
    let bridge = setup.env("ANTHROPIC_BASE_URL", url).start();
    for (name, session) in [("sonnet", None), ("sonnet", Some("s")), ("gpt-5.5", None)] {
        let reply = bridge.chat(name, "hi").with("session_id", session).send();
        assert!(
            reply.status >= 400 && reply.text.contains("remove ANTHROPIC_BASE_URL"),
            "{name}: {}",
            reply.text
        );
    }
}

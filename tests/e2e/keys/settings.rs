//! Keys from `[keys.*]` in the settings.

use std::fs;
use std::os::unix::fs::symlink;

use serde_json::json;

use super::{FORBIDDEN, UNAUTHORIZED, column, create, endless, keys, under_way};
use crate::support::{Bridge, Model, Setup, holders_of, passes};

const KEY: &str = "cbk_0123456789abcdef0123456789abcdef";
const SETTINGS: &str = ".config/cli-bridge/config.toml";

fn with_key(more: &str) -> Setup {
    let setup = Setup::new(&format!("[keys.app]\nkey_file = '~/app.key'\n{more}")).with_own_port();
    setup.write("app.key", KEY);
    setup
}

fn runs(bridge: &Bridge, key: &str) -> crate::support::Reply {
    bridge.call("GET", "/v1/runs").key(key).send()
}

#[test]
fn a_file_is_read_as_people_write_it_and_its_key_goes_nowhere() {
    let setup = with_key("models = ['echo']\nexpires = 2999-01-01\nrequests_per_day = 9");
    let file = setup.write("app.key", &format!("\u{feff}{KEY} \r\n\r\n"));
    let setup = setup.env("OPENAI_API_KEY", KEY).env("MY_APPS_TOKEN", KEY).env("BRIDGE_HOST", "0.0.0.0");
    let checked = setup.command().arg("check-config").output().unwrap();
    assert!(checked.status.success() && !format!("{checked:?}").contains(KEY), "{checked:?}");
    let bridge = setup.start();
    bridge.chat("echo", "hi").key(KEY).send().answer();
    bridge.chat("claude", "hi").key(KEY).send().error(403, FORBIDDEN);
    assert_eq!(bridge.chat("sh", "say $(env | grep -c cbk_)").send().answer(), "0 ");
    assert_eq!(holders_of(&KEY[4..], &bridge.setup.path("")), [file]);
}

#[test]
fn a_key_that_gains_or_loses_agents_does_so_in_its_earlier_sessions() {
    let Some(model) = Model::start() else { return };
    let Some(mut bridge) = model.behind_claude(with_key("")).map(Setup::start) else { return };
    let has_a_shell = |bridge: &Bridge| {
        bridge.chat("claude", "hi").key(KEY).session("s").send().answer();
        model.last_tools().iter().any(|tool| tool == "bash")
    };
    assert!(!has_a_shell(&bridge));
    let settings = bridge.setup.read(SETTINGS);
    for agent in [true, false] {
        bridge
            .setup
            .write(SETTINGS, &settings.replace("[keys.app]", &format!("[keys.app]\nagent = {agent}")));
        bridge.restart();
        assert_eq!(has_a_shell(&bridge), agent);
    }
}

#[test]
fn a_systemd_credential_stands_in_for_the_file() {
    let setup = Setup::new("[keys.app]");
    let dir = setup.write("credentials/key-app", KEY).parent().unwrap().to_owned();
    passes(setup.command().args(["check-config", "--file-only"]));
    assert!(setup.refusal().contains("keys.app: it needs a key_file"));
    assert_eq!(runs(&setup.env("CREDENTIALS_DIRECTORY", dir).start(), KEY).status, 200);
}

#[test]
fn a_mistake_is_explained_without_showing_the_key() {
    let refusal = |setup: Setup| Some(setup.refusal()).filter(|said| !said.contains("456789ab")).unwrap();
    for (text, why) in [
        (&KEY[4..], "must begin with cbk_"),
        ("", "must begin with cbk_"),
        (&KEY[..20], "too short"),
        (&format!("{KEY}\n{KEY}"), "one line"),
    ] {
        let setup = with_key("");
        setup.write("app.key", text);
        let said = refusal(setup);
        assert!(said.contains(why) && said.contains("keys.app") && said.contains("openssl rand"), "{said}");
    }
    for (settings, why) in [
        (format!("[keys]\napp = '{KEY}'"), "key_file"),
        (format!("[keys.app]\nkey = '{KEY}'"), "key_file"),
        (format!("[keys.app]\nkey_file = '{KEY}'"), "not the key itself"),
        (format!("[http]\nbearer = '{KEY}'"), "only an app's key"),
        ("[keys.owner]\nagent = true".into(), "a key's name"),
        ("[keys.app]\npermissions = 'read-only'".into(), "needs `agent`"),
        ("[keys.app]\nexpires = 'soon'".into(), "a date"),
    ] {
        let said = refusal(Setup::new(&settings));
        assert!(said.contains(why), "{settings}: {said}");
    }
    assert!(refusal(with_key("[keys.twin]\nkey_file = '~/app.key'")).contains("the same key"));
}

#[test]
fn a_key_keeps_its_data_while_its_secret_stays_and_a_revoked_one_stays_revoked() {
    let setup = with_key("");
    let replaced = create(&setup, "app");
    let mut bridge = setup.start();
    runs(&bridge, &replaced).error(401, UNAUTHORIZED);
    let _stream = under_way(endless(&bridge, KEY, "r"));

    let settings = bridge.setup.read(SETTINGS);
    bridge.setup.write(SETTINGS, "");
    bridge.restart();
    runs(&bridge, KEY).error(401, UNAUTHORIZED);
    bridge.result("r@app").error(409, "run_cancelled");
    bridge.setup.write(SETTINGS, &settings);
    bridge.restart();
    assert_eq!(runs(&bridge, KEY).body["first_id"], "r");

    keys(&bridge.setup, &["revoke", "app"]);
    bridge.restart();
    runs(&bridge, KEY).error(401, UNAUTHORIZED);
    assert!(bridge.setup.read("log").contains("keys.app was revoked"));

    let next = KEY.replace('0', "f");
    bridge.setup.write("app.key", &next);
    assert!(bridge.get("/v1/status").text.contains("(keys.app)"));
    bridge.restart();
    assert_eq!(runs(&bridge, &next).body["data"], json!([]));
    assert_eq!(column(bridge.call("GET", "/v1/keys"), "state"), json!(["revoked", "revoked", "active"]));
}

#[test]
fn narrower_limits_hold_for_a_turn_that_was_queued_and_for_what_a_session_inherits() {
    let setup = with_key("agent = true\nworkspaces = ['~/project']");
    let project = setup.write("project/file", "").parent().unwrap().to_owned();
    let mut bridge = setup.start();
    let _running = under_way(endless(&bridge, KEY, "running").session("s").with("cwd", project.to_str()));
    let _queued = bridge.chat("echo", "hi").key(KEY).run("queued").session("s").stream();
    bridge.setup.write(SETTINGS, "[keys.app]\nkey_file = '~/app.key'");
    bridge.restart();
    bridge.cancel("running@app");
    bridge.result("queued@app").error(403, FORBIDDEN);
    bridge.chat("echo", "hi").key(KEY).session("s").send().error(403, FORBIDDEN);
    bridge.chat("echo", "hi").key(KEY).session("new").send().answer();
}

#[test]
fn a_link_cannot_move_a_workspace_across_a_restart() {
    let setup = with_key("agent = true\nworkspaces = ['~/src', '~/src/app', '~/src/later', '~/src/door']");
    for file in ["src/app/file", "elsewhere/file", "private/file"] {
        setup.write(file, "");
    }
    symlink(setup.path("elsewhere"), setup.path("src/door")).unwrap();
    let mut bridge = setup.start();
    let ask = |bridge: &Bridge, cwd| {
        bridge.chat("echo", "hi").key(KEY).with("cwd", bridge.setup.path(cwd).to_str()).send()
    };
    fs::remove_dir_all(bridge.setup.path("src/app")).unwrap();
    for link in ["src/app", "src/later"] {
        symlink(bridge.setup.path("private"), bridge.setup.path(link)).unwrap();
    }
    for _ in 0..2 {
        bridge.restart();
        assert!(ask(&bridge, "private").error(403, FORBIDDEN).contains("A link has since moved"));
        assert_eq!(["src", "src/door", "src/app"].map(|cwd| ask(&bridge, cwd).status), [200, 200, 403]);
    }
    assert!(bridge.setup.read("log").contains("write the new real path"));

    bridge.setup.write(SETTINGS, &bridge.setup.read(SETTINGS).replace("~/src/app", "~/private"));
    bridge.restart();
    ask(&bridge, "src/app").answer();
}

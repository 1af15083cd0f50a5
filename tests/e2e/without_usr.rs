//! As on NixOS, where `/bin` and `/usr/bin` hold only `sh` and `env`, and all else is found on `PATH`.

use serde_json::json;

use crate::support::{Model, Setup, installed};

const HIDE_PROGRAMS: &str = r#"
    mount --bind /usr/bin "$HOME/store"
    mount -t tmpfs tmpfs /usr/sbin
    mount -t tmpfs tmpfs /usr/bin
    "$HOME/store/ln" -s "$HOME/store/sh" "$HOME/store/env" /usr/bin/
    exec "$0" "$@""#;

#[test]
fn a_chat_and_a_terminal_turn_need_nothing_else_there() {
    let (Some(claude), Some(model)) = (installed("node_modules/.bin/claude"), Model::start()) else { return };
    let Some(setup) = model.behind_tuis(Setup::new("")) else { return };
    let store = setup.write("store/empty", "").parent().unwrap().to_owned();
    let path = format!("{}:{}:/usr/bin", claude.parent().unwrap().display(), store.display());
    let mut setup = setup.env("PATH", path).env("SHELL", store.join("bash"));
    setup.wrapper = &["/usr/bin/unshare", "--mount", "/bin/sh", "-ec", HIDE_PROGRAMS];
    let bridge = setup.start();

    let (list, expected) = ("@@shell ls /usr/bin/ /bin/ | sort -u | grep -v : | xargs", "result: env sh");
    for model in ["claude", "claude-tui"] {
        assert_eq!(bridge.chat(model, list).with("builtin_tools", true).send().answer(), expected);
    }
    let mut client = bridge.connect();
    client.ask(
        "create",
        json!({ "cli": "claude", "args": ["--permission-mode=default", "--allowed-tools=Bash"] }),
        "ready",
    );
    assert_eq!(client.turn(list), expected);
}

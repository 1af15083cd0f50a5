//! A login that is refreshed on one side of the jail must be the login on the other.

use serde_json::json;

use super::{project, setup};
use crate::support::{Model, eventually};

#[test]
fn a_refreshed_login_reaches_the_host_and_the_hosts_reaches_a_running_cli() {
    for (dir, variable) in [(".claude", ""), ("accounts/work", "env.CLAUDE_CONFIG_DIR = '~/accounts/work'")] {
        let (Some(setup), Some(model)) = (setup(&format!("[harnesses.claude]\n{variable}")), Model::start())
        else {
            return;
        };
        let Some(setup) = model.behind_claude(setup) else { return };
        let (cwd, login) = (project(&setup), format!("{dir}/.credentials.json"));
        let token = |name: &str| json!({ "token": name }).to_string();
        setup.write(&login, &token("first"));
        let bridge = setup.start();
        for (session, cwd) in [("a", cwd.to_str()), ("b", None)] {
            // As Claude Code does: under a lock beside the file, and by a rename.
            let refresh = format!(
                "@@shell cd ~/{dir} && mkdir .oauth_refresh.lock && echo '{}' >new && mv new .credentials.json && \
                 touch ~/out/{session} && until grep -q host .credentials.json; do sleep 0.02; done && echo saw-$((6*7))",
                token(session)
            );
            let turn = bridge.chat("claude", &refresh).session(session).with("cwd", cwd);
            let turn = std::thread::spawn(|| turn.send());
            eventually("it has refreshed", || bridge.setup.path("out").join(session).exists());
            assert_eq!(bridge.setup.read(&login).trim(), token(session));
            std::fs::remove_dir(bridge.setup.path(dir).join(".oauth_refresh.lock")).unwrap();
            std::fs::rename(bridge.setup.write("staged", &token("host")), bridge.setup.path(&login)).unwrap();
            assert!(turn.join().unwrap().answer().contains("saw-42"));
        }
    }
}

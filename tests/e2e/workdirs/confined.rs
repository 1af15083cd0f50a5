//! Under systemd's sandbox, and in a pool.

use serde_json::json;

use super::{changes, column};
use crate::support::{AS_ME, Engine, Guest, Model, POOL, Setup, test_tool};

#[test]
fn a_person_can_merge_and_edit_what_the_services_own_account_has_made() {
    let (Some(guest), Some(model)) = (Guest::boot(), Model::start()) else { return };
    guest.configure("/etc/cli-bridge", "backends = ['claude']\nworkspaces = ['/var/shared']", &model);
    let git = "git -c user.name=A -c user.email=a@example.com";
    guest.run(&format!(
        "install -d -o me -g me /var/shared; cd /var/shared
         {AS_ME} sh -ec 'cd /var/shared; git init -q --shared; echo 1 >a; git add a; {git} commit -qm first'
         chmod -R g+rwXs /var/shared; chmod 600 /etc/cli-bridge/env; /opt/cli-bridge install
         usermod -aG me cli-bridge; systemctl stop 'cli-bridge*'; systemctl start cli-bridge"
    ));
    let turn = |name: &str, text: &str| {
        guest.chat("claude", text).run(name).session(name).with("cwd", "/var/shared")
    };
    let commit = turn("own", &format!("@@shell echo 2 >>a; {git} commit -qam work && echo done"));
    assert_eq!(commit.with("worktree", true).send().answer(), "result: done");
    let diff = guest.call("GET", "/v1/runs/own/diff").send().body;
    assert!(diff["diff"].as_str().unwrap().ends_with(" 1\n+2\n"), "{diff}");

    turn("shared", "hi").send().answer();
    assert_eq!(guest.call("PUT", "/v1/sessions/shared/files/dir/sent").raw_body("x").send().status, 200);
    let branch = diff["branch"].as_str().unwrap();
    guest.run(&format!(
        "{AS_ME} sh -ec 'cd /var/shared; git merge -q {branch}; echo y >>dir/sent; touch dir/b'"
    ));
    guest.call("DELETE", "/v1/sessions/own").send();
    assert_eq!(column(guest.call("GET", "/v1/worktrees"), "kept_because"), json!([]));
}

#[test]
fn a_pool_has_diffs_and_files_in_its_workspace_root_and_no_worktrees() {
    let Some(engine) = Engine::docker() else { return };
    engine.import(&[test_tool("shell_agent.sh")]);
    let setup = engine.serve(Setup::new(&format!("{POOL}\npool.size = 1\npool.workspace_root = '~/work'")));
    setup.write("work/a", "1\n");
    let path = format!("{}:/usr/bin", setup.variable("PATH"));
    let bridge = setup.env("BRIDGE_BACKENDS", "sh").env("PATH", path).start();
    let in_root =
        || bridge.chat("sh", "echo 2 >>a; say done").with("cwd", bridge.setup.path("work").to_str());
    in_root().run("shared").send().answer();
    assert_eq!(changes(&bridge, "shared"), ["modified a +1 -0"]);
    assert_eq!(column(bridge.call("GET", "/v1/runs/shared/files"), "name"), json!(["a"]));
    assert!(in_root().with("worktree", true).send().error(400, "invalid_request_error").contains("pool"));

    bridge.chat("sh", "say hi").run("inside").session("inside").send().answer();
    bridge.get("/v1/runs/inside/diff").error(409, "diff_unavailable");
    bridge.get("/v1/sessions/inside/files").error(409, "file_unavailable");
}

//! `restore`, with a daemon that is started by hand and with the service.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::support::{AS_ME, Guest, eventually, files_under, is_alive};

#[test]
fn a_restore_repeats_no_run_revives_no_key_and_can_be_undone() {
    let mut bridge = start("");
    bridge.chat("echo", "kept").run("before").send().answer();
    let key = run(&bridge.setup, &["keys", "create", "app"]).ok().trim().to_owned();
    bridge.chat("sh", "say a; hold").run("running").session("s").stream().events(1);
    drop(bridge.chat("sh", "say b").run("queued").session("s").stream());
    run(&bridge.setup, &["backup", "copy"]).ok();
    bridge.open_gate();
    bridge.result("queued").answer();
    let left_running = bridge.chat("sh", "detach; hold").run("after").session("s").stream().pid();
    run(&bridge.setup, &["keys", "revoke", "app"]).ok();

    run(&bridge.setup, &["restore", "copy"]).fails(1, "Stop it, and run this again");
    assert_eq!(bridge.get("/v1/runs/after").status, 200);
    bridge.crash();
    let old = run(&bridge.setup, &["restore", "copy", "--json"]).json()["old_database"].take();
    assert_eq!(bridge.setup.state("bridge.sqlite").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    bridge.restart();
    assert_eq!(bridge.result("before").answer(), "kept");
    assert_eq!(bridge.get("/v1/runs/after").status, 404);
    for unfinished in ["running", "queued"] {
        bridge.result(unfinished).error(502, "run_interrupted");
    }
    eventually("the run that the backup lacks is stopped", || !is_alive(left_running));
    assert_eq!(bridge.prompts().len(), 3);
    assert_eq!(bridge.chat("echo", "hi").key(&key).send().status, 401);

    bridge.crash();
    run(&bridge.setup, &["restore", old.as_str().unwrap()]).ok();
    bridge.restart();
    assert_eq!(bridge.result("queued").answer(), "b ");
}

#[test]
fn what_looks_long_idle_in_a_backup_does_not_expire_and_keeps_its_order() {
    let mut bridge = start("");
    for name in ["newer", "older"] {
        bridge.chat("sh", "echo work >file; say done").session(name).send().answer();
    }
    run(&bridge.setup, &["backup", "copy"]).ok();
    // Its daemon's clock was once set back by a year.
    let age = "UPDATE bridge SET clock_skew = 365 * 86400000;
               UPDATE sessions SET idle_since = iif(name = 'newer', 2, 1);
               INSERT INTO stray_workspaces VALUES ('stray', 1);
               INSERT INTO terminals (key, parser, workspace, is_reaped, reported, state, open_sends, message_count, active_at)
               VALUES ('t', 'claude', 'w', 1, 0, 'null', '[]', 1, 1)";
    rusqlite::Connection::open(bridge.setup.path("copy")).unwrap().execute_batch(age).unwrap();
    bridge.crash();
    run(&bridge.setup, &["restore", "copy"]).ok();
    let sql = "SELECT min((SELECT min(idle_since) FROM sessions), (SELECT active_at FROM terminals), (SELECT found_at FROM stray_workspaces))
                      > (unixepoch() - 3600) * 1000 + clock_skew FROM bridge";
    assert!(bridge.setup.database().query_row(sql, [], |row| row.get::<_, bool>(0)).unwrap());
    bridge.restart();
    let listed = bridge.get("/v1/sessions").body["data"].take();
    assert_eq!([&listed[0]["externalId"], &listed[1]["externalId"]], ["newer", "older"]);
    assert_eq!(run(&bridge.setup, &["files", "get", "older", "file"]).ok(), "work\n");
}

#[test]
fn a_bad_backup_changes_nothing_and_a_good_one_replaces_a_damaged_database() {
    let mut bridge = start("");
    bridge.chat("echo", "kept").run("before").send().answer();
    run(&bridge.setup, &["backup", "copy"]).ok();
    bridge.crash();
    let (setup, copy) = (&bridge.setup, fs::read(bridge.setup.path("copy")).unwrap());
    let edit = |name: &str, sql: &str| {
        rusqlite::Connection::open(setup.path(name)).unwrap().execute_batch(sql).unwrap();
    };
    for (name, bytes) in
        [("empty", &[][..]), ("text", b"no database"), ("cut", &copy[..copy.len() / 2]), ("newer", &copy)]
    {
        fs::write(setup.path(name), bytes).unwrap();
    }
    edit("newer", "PRAGMA user_version = 9999");
    edit("other", "PRAGMA user_version = 1; CREATE TABLE notes (text)");
    let database = setup.state("bridge.sqlite");
    let files = || {
        Vec::from_iter(
            files_under(&setup.state("")).into_iter().filter(|it| it.parent() == database.parent()),
        )
    };
    let before = (files(), fs::read(&database).unwrap());
    for (file, why) in [
        ("none", "No such file"),
        ("out", "not a regular file"),
        ("empty", "no backup of a cli-bridge"),
        ("other", "no backup of a cli-bridge"),
        ("text", "not a database"),
        ("cut", "malformed"),
        ("newer", "newer cli-bridge"),
        (database.to_str().unwrap(), "the database itself"),
    ] {
        run(setup, &["restore", file]).fails(1, why);
    }
    assert!(before == (files(), fs::read(&database).unwrap()));

    let _ = fs::remove_file(setup.state("bridge.sqlite-wal"));
    fs::write(&database, "no database".repeat(1000)).unwrap();
    run(setup, &["restore", "copy"]).fails(0, "check `keys list`");
    bridge.restart();
    assert_eq!(bridge.result("before").answer(), "kept");
}

#[test]
fn root_restores_the_service_whether_it_runs_or_waits_for_its_socket() {
    let Some(guest) = Guest::boot() else { return };
    guest
        .write("/etc/cli-bridge/config.toml", &format!("backends = ['echo']\n[http]\nport = {}", guest.port));
    guest.run("/opt/cli-bridge install");
    let ask = |id: &str| guest.run(&format!("cli-bridge ask echo hi --run-id {id} </dev/null"));
    ask("before");
    guest.run("cli-bridge backup /root/copy");
    for first in ["true", "systemctl stop cli-bridge.service"] {
        ask("after");
        guest.run(&format!("{first}; cli-bridge restore /root/copy"));
        assert_eq!(guest.run("stat -c '%U %a' /var/lib/cli-bridge/bridge.sqlite"), "cli-bridge 600");
        assert_eq!(guest.result("before").answer(), "hi");
        assert_eq!(guest.result("after").status, 404);
    }
}

#[test]
fn a_user_restores_their_own_service() {
    let Some(guest) = Guest::boot() else { return };
    let settings = format!("backends = ['echo']\n[http]\nport = {}", guest.port);
    guest.write("/home/me/.config/cli-bridge/config.toml", &settings);
    guest.start_user_manager();
    for command in
        ["install --user", "backup /home/me/copy", "ask echo hi --run-id after", "restore /home/me/copy"]
    {
        guest.run(&format!("{AS_ME} /opt/cli-bridge {command} </dev/null"));
    }
    assert_eq!(guest.result("after").status, 404);
}

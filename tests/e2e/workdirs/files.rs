//! Listing, downloading and uploading.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{Shutdown, TcpStream};

use serde_json::json;

use super::{agent, agent_in, by_hand, column, key_for, setup, succeeds};
use crate::support::{Bridge, Call, Setup, eventually, test_tool};

fn put(bridge: &Bridge, path: &str, bytes: &[u8]) -> Call {
    bridge.call("PUT", &format!("/v1/sessions/{path}")).raw_body(bytes)
}

/// Sends a request as it is written, since an HTTP client would tidy its path and finish its body. Returns the status.
fn raw(bridge: &Bridge, line: &str, rest: &str) -> String {
    let mut client = TcpStream::connect(bridge.url.trim_start_matches("http://")).unwrap();
    write!(client, "{line} HTTP/1.1\r\nHost: localhost\r\n{rest}").unwrap();
    let status = BufReader::new(&client).lines().next().unwrap().unwrap();
    status.split(' ').nth(1).unwrap().to_owned()
}

#[test]
fn what_an_agent_makes_can_be_listed_and_fetched_and_it_gets_what_is_uploaded() {
    let Some(bridge) = setup("").map(Setup::start) else { return };
    let make = "mkdir dir; echo '<script>' >'dir/é 1.html'; ln -s dir link; mkfifo pipe; echo true >run; chmod 755 run";
    succeeds(&bridge, agent(&bridge, "first", make).session("team/a"));
    let list =
        |rest: &str, field| column(bridge.call("GET", &format!("/v1/sessions/team%2Fa/files{rest}")), field);
    assert_eq!(list("", "type"), json!(["directory", "link", "other", "file"]));
    assert_eq!(list("?after=dir&limit=2", "name"), json!(["link", "pipe"]));
    assert_eq!([list("/dir/", "path"), list("/dir", "size")], [json!(["dir/é 1.html"]), json!([9])]);

    let page = bridge.call("GET", "/v1/sessions/team%2Fa/files/dir/é 1.html").open();
    let headers =
        ["content-type", "content-disposition", "x-content-type-options"].map(|it| &page.headers()[it]);
    assert_eq!(
        headers,
        ["application/octet-stream", "attachment; filename*=UTF-8''%C3%A9%201.html", "nosniff"]
    );
    assert_eq!(page.text().unwrap(), "<script>\n");

    let bytes = Vec::from_iter((0..3_000_000_u32).map(|n| n as u8));
    assert_eq!(put(&bridge, "team%2Fa/files/new/dir/data", &bytes).send().body["size"], bytes.len());
    assert_eq!(put(&bridge, "team%2Fa/files/run", b"cp new/dir/data copy").send().status, 200);
    succeeds(&bridge, agent(&bridge, "second", "./run").session("team/a"));
    assert!(bridge.call("GET", "/v1/runs/second/files/copy").open().bytes().unwrap() == bytes);

    succeeds(&bridge, agent(&bridge, "alone", "echo x >made"));
    assert_eq!(column(bridge.call("GET", "/v1/runs/alone/files"), "name"), json!(["made"]));
    assert_eq!(bridge.call("DELETE", "/v1/sessions/team/a?backend=sh").send().body["deleted"], 1);
    assert_eq!(
        ["sessions/team%2Fa", "runs/second"].map(|it| bridge.get(&format!("/v1/{it}/files")).status),
        [404; 2]
    );
}

#[test]
fn no_path_leads_out_and_a_refused_upload_leaves_nothing() {
    let Some(bridge) = setup("").map(Setup::start) else { return };
    let secret = bridge.setup.write("elsewhere/secret", "kept");
    let make = "ln -s ~/elsewhere dir; ln -s ~/elsewhere/secret file; mkfifo pipe; truncate -s 2G huge";
    succeeds(&bridge, agent_in(&bridge, "project/part", "r", make).session("s"));
    for (path, get, put) in [
        ("../a", "400", "400"),
        ("%2e%2e%2fa", "400", "400"),
        (secret.to_str().unwrap(), "400", "400"),
        ("a%00", "400", "400"),
        (&"x".repeat(300), "400", "400"),
        ("dir/secret", "403", "403"),
        ("file", "403", "409"),
        ("pipe", "409", "409"),
        ("c/below", "404", "409"),
        ("absent/", "404", "400"),
    ] {
        let status = |method| {
            raw(&bridge, &format!("{method} /v1/sessions/s/files/{path}"), "Content-Length: 0\r\n\r\n")
        };
        assert_eq!([status("GET"), status("PUT")], [get, put], "{path}");
    }
    let names = column(bridge.call("GET", "/v1/sessions/s/files"), "name");
    assert_eq!(names, json!(["c", "dir", "file", "huge", "pipe"]), "the jail's placeholders are left out");
    assert_eq!(bridge.get("/v1/sessions/s/files/huge").status, 413);
    assert_eq!(raw(&bridge, "PUT /v1/sessions/s/files/c", "Content-Length: 200000000\r\n\r\n"), "413");
    assert_eq!(put(&bridge, "s/files/c", b"x").header("Content-Encoding", "gzip").send().status, 415);

    let mut client = TcpStream::connect(bridge.url.trim_start_matches("http://")).unwrap();
    write!(client, "PUT /v1/sessions/s/files/c HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nhalf")
        .unwrap();
    client.shutdown(Shutdown::Write).unwrap();
    let _ = std::io::read_to_string(client);
    assert_eq!([bridge.setup.read("project/part/c"), bridge.setup.read("elsewhere/secret")], ["c\n", "kept"]);
    assert_eq!(
        by_hand(&bridge.setup, "find project/part -type f | sort"),
        "project/part/c\nproject/part/huge\n"
    );
}

#[test]
fn a_link_that_is_swapped_in_meanwhile_leads_nowhere() {
    let Some(bridge) = setup("").map(Setup::start) else { return };
    bridge.setup.write("elsewhere/c", "SECRET");
    let swap = "ln -s ~/elsewhere link; touch ~/out/began
                until [ -e ~/out/stop ]; do mv -T part real; mv -T link part; mv -T part link; mv -T real part; done";
    // An upload may make the directory again while it is away, and a move then fails.
    let _stream = agent_in(&bridge, "project", "r", &format!("set +e; {swap}")).session("s").stream();
    eventually("the agent is swapping", || bridge.setup.path("out/began").exists());
    for round in 0..200 {
        let path = if round % 10 == 0 { "/v1/runs/r/diff" } else { "/v1/sessions/s/files/part/c" };
        assert!(!bridge.call("GET", path).open().text().unwrap().contains("SECRET"));
    }
    for _ in 0..50 {
        put(&bridge, "s/files/part/c", b"sent").send();
    }
    bridge.setup.write("out/stop", "");
    assert_eq!(bridge.setup.read("elsewhere/c"), "SECRET");
}

#[test]
fn what_the_jail_hides_or_protects_is_out_of_reach() {
    let Some(setup) = setup("") else { return };
    by_hand(
        &setup,
        "mkdir .ssh; echo x >.ssh/id; cd project; git config core.hooksPath hooks; mkdir set; ln -s set .codex",
    );
    let bridge = setup.start();
    succeeds(&bridge, agent_in(&bridge, "project", "r", "true").session("s"));
    for path in [
        ".git/hooks/pre-commit",
        ".git/config",
        "hooks/a",
        ".claude/settings.json",
        "part/.mcp.json",
        "set/a",
    ] {
        put(&bridge, &format!("s/files/{path}"), b"x").send().error(403, "permission_error");
    }
    succeeds(&bridge, agent_in(&bridge, "", "h", "true").session("home"));
    let names = column(bridge.call("GET", "/v1/sessions/home/files"), "name").to_string();
    assert!(names.contains("project") && !names.contains(".ssh"), "{names}");
    for path in [".ssh/id", ".config/cli-bridge/config.toml", ".local/state/cli-bridge/bridge.sqlite"] {
        bridge.get(&format!("/v1/sessions/home/files/{path}")).error(403, "permission_error");
    }
    put(&bridge, "home/files/.bashrc", b"x").send().error(403, "permission_error");
}

#[test]
fn a_key_gets_no_more_than_its_permissions_and_its_workspaces() {
    let careful = format!(
        "[harnesses.careful]\nkind = 'acp'\npermissions = 'ask'\njail.write = ['~/prompts']\ncommand = [{:?}]",
        test_tool("shell_agent.sh")
    );
    let Some(bridge) = setup(&careful).map(Setup::start) else { return };
    let writer = key_for(&bridge, "writer", bridge.setup.path("project"), &[]);
    let reader = key_for(&bridge, "reader", bridge.setup.path("project"), &["--permissions", "read-only"]);
    let begin = |key: &str, session: &str, dir: &str| {
        bridge
            .chat("echo", "hi")
            .key(key)
            .session(session)
            .with("cwd", bridge.setup.path(dir).to_str())
            .send()
    };
    let status = |key: &str, path: &str| {
        let get = bridge.call("GET", &format!("/v1/sessions/{path}"));
        [get, put(&bridge, path, b"x")].map(|call| call.key(key).open().status().as_u16())
    };
    begin(&writer, "s", "project/part").answer();
    assert_eq!([status(&writer, "s/files/c"), status(&reader, "s/files/c")], [[200, 200], [404, 404]]);
    begin(&reader, "s", "project/part").answer();
    assert_eq!(status(&reader, "s/files/c"), [200, 403]);
    let turn = |model: &str, key: &str, session: &str| {
        let call = bridge.chat(model, "say hi").key(key).session(session).run(session);
        call.with("cwd", bridge.setup.path("project").to_str())
    };
    turn("careful", &writer, "harness").send().answer();
    assert_eq!(status(&writer, "harness/files/a"), [200, 403]);
    for (field, value, expected) in [
        ("permissions", json!("none"), [403, 403]),
        ("mode", json!("hosted-safe"), [200, 403]),
        ("agent_profile", json!({ "permissions": { "edit": "deny" } }), [200, 403]),
        ("execution", json!({ "jail": { "mode": "fs-jail", "root": "part" } }), [200, 403]),
    ] {
        turn("echo", &writer, field).with(field, value).send().answer();
        assert_eq!(status(&writer, &format!("{field}/files/a")), expected, "{field}");
    }
    assert_eq!(status(&writer, "execution/files/part/c"), [200, 200]);
    assert_eq!(bridge.call("GET", "/v1/runs/permissions/files").key(&writer).send().status, 403);
    assert_eq!(put(&bridge, "mode/files/a?key=writer", b"x").send().status, 200);

    begin(&writer, "hooks", "project/.git/hooks").answer();
    assert_eq!(status(&writer, "hooks/files/pre-commit"), [404, 403]);

    bridge.setup.write("elsewhere/c", "secret");
    fs::remove_dir_all(bridge.setup.path("project/part")).unwrap();
    std::os::unix::fs::symlink("../elsewhere", bridge.setup.path("project/part")).unwrap();
    assert_eq!(status(&writer, "s/files/c"), [409, 409]);
    assert_eq!(bridge.get("/v1/sessions/s/files/c?key=writer").status, 409);
}

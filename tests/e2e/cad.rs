//! `POST /cad/render`, on the real OpenSCAD and bubblewrap.

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{
    Bridge, Call, Guest, Reply, Setup, eventually, installed, is_alive, parent_of, test_tool,
};

const CUBE: &str = "cube(10);";
/// Runs for hours in constant memory.
const ENDLESS: &str = "function f(n) = n == 0 ? 1 : f(n - 1) + f(n - 1); cube(f(60));";
const PROGRAMS: [&str; 3] = ["bwrap", "openscad", "xvfb-run"];
const UNCONFINED: &str = "allow_unconfined = true";
/// What `xvfb-run` needs, for when no sandbox gives it a `PATH`.
const XVFB_HELPERS: [&str; 6] = ["Xvfb", "awk", "fmt", "getopt", "mcookie", "xauth"];

/// Its `PATH` has links to the programs that a render needs, less those `without`.
fn setup(settings: &str, without: &[&str]) -> Option<Setup> {
    let setup = Setup::new(&format!("[cad]\n{settings}"));
    let bin = setup.path("bin");
    fs::create_dir(&bin).unwrap();
    for name in PROGRAMS {
        symlink(installed(&format!("bin/{name}"))?, bin.join(name)).unwrap();
    }
    for name in XVFB_HELPERS {
        symlink(Path::new("/usr/bin").join(name), bin.join(name)).unwrap();
    }
    without.iter().for_each(|name| fs::remove_file(bin.join(name)).unwrap());
    Some(setup.env("PATH", bin))
}

fn start(settings: &str) -> Option<Bridge> {
    setup(settings, &[]).map(Setup::start)
}

/// One with a sandbox and one without, whose processes are held together by different means.
fn both_kinds(settings: &str) -> impl Iterator<Item = Bridge> {
    let unconfined = setup(&format!("{settings}\n{UNCONFINED}"), &["bwrap"]);
    setup(settings, &[]).into_iter().chain(unconfined).map(Setup::start)
}

fn render(bridge: &Bridge, code: &str, outputs: &[&str]) -> Call {
    bridge.call("POST", "/cad/render").with("code", code).with("outputs", outputs)
}

#[track_caller]
fn artifact(reply: &Reply, format: &str) -> Vec<u8> {
    assert_eq!((reply.status, &reply.body["ok"]), (200, &json!(true)), "{}", reply.text);
    BASE64_STANDARD.decode(reply.body["artifacts"][format].as_str().unwrap()).unwrap()
}

/// What trimesh or Pillow finds in an artifact.
#[track_caller]
fn read(reply: &Reply, format: &str) -> Value {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join(format!("artifact.{format}"));
    fs::write(&file, artifact(reply, format)).unwrap();
    let mut python = Command::new(installed("python/bin/python").unwrap());
    let output = python.arg(test_tool("read_artifact.py")).arg(file).env_clear().output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// Checks the shape of a render that failed, and returns its message.
#[track_caller]
fn failure<'a>(reply: &'a Reply, status: u16, code: &str) -> &'a str {
    let body = &reply.body;
    assert_eq!(
        (reply.status, &body["ok"], &body["code"]),
        (status, &json!(false), &json!(code)),
        "{body:.500}"
    );
    assert!(body["durationMs"].is_u64() && body.get("artifacts").is_none());
    body["error"].as_str().unwrap()
}

#[track_caller]
fn refusal<'a>(reply: &'a Reply, reason: &str) -> &'a str {
    let message = reply.error(503, "cad_unavailable");
    assert_eq!(reply.body["error"]["reason"], reason, "{message}");
    message
}

fn lines<'a>(reply: &'a Reply, field: &str) -> Vec<&'a str> {
    reply.body[field].as_array().into_iter().flatten().map(|line| line.as_str().unwrap()).collect()
}

fn job_dirs(bridge: &Bridge) -> usize {
    fs::read_dir(bridge.setup.state("renders")).unwrap().count()
}

fn name_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default().trim_end().into()
}

fn all_pids() -> impl Iterator<Item = u32> {
    fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
}

/// Waits for OpenSCAD to start, and returns every process of its render.
fn running_tree(bridge: &Bridge) -> Vec<u32> {
    // The daemon has other children, such as its probes.
    let branch_of = |pid: u32| {
        std::iter::successors(Some(pid), |it| parent_of(*it)).find(|it| parent_of(*it) == Some(bridge.pid()))
    };
    let mut branch = None;
    eventually("OpenSCAD is running", || {
        branch = all_pids().filter(|pid| name_of(*pid) == "openscad").find_map(branch_of);
        branch.is_some()
    });
    all_pids().filter(|pid| branch_of(*pid) == branch).collect()
}

/// Asks for an image that never comes. Dropping the connection is a client that leaves.
fn begin_endless(bridge: &Bridge) -> (TcpStream, Vec<u32>) {
    let body = json!({ "code": ENDLESS, "outputs": ["png"] }).to_string();
    let mut client = TcpStream::connect(bridge.url.trim_start_matches("http://")).unwrap();
    let head = "POST /cad/render HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json";
    write!(client, "{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).unwrap();
    let tree = running_tree(bridge);
    assert!(tree.iter().any(|pid| name_of(*pid) == "Xvfb"));
    (client, tree)
}

#[track_caller]
fn assert_close(found: &Value, expected: &[f64]) {
    let text = found.to_string().replace(['[', ']'], "");
    let found = Vec::from_iter(text.split(',').map(|number| number.parse::<f64>().unwrap()));
    let is_close = |(found, expected): (&f64, &f64)| (found - expected).abs() <= expected.abs() * 1e-5;
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_close), "{found:?}");
}

#[test]
fn by_default_it_gives_a_mesh_and_an_image_in_colour() {
    let Some(bridge) = start("") else { return };
    let reply = bridge.call("POST", "/cad/render").with("code", "color(\"red\") cube(10);").send();
    let (mesh, image) = (read(&reply, "stl"), read(&reply, "png"));
    assert_close(&mesh["volume"], &[1000.0]);
    assert_eq!(image["size"], json!([800, 600]));
    assert!((0.1..0.7).contains(&image["red_share"].as_f64().unwrap()), "{image}");
    let keys = |value: &Value| Vec::from_iter(value.as_object().unwrap().keys().cloned());
    assert_eq!(keys(&reply.body), ["artifacts", "durationMs", "ok", "warnings"]);
    assert_eq!(keys(&reply.body["artifacts"]), ["png", "stl"]);
    assert_eq!((&reply.body["warnings"], job_dirs(&bridge)), (&json!([]), 0));
}

#[test]
fn the_glb_is_the_same_solid_in_metres_with_y_up() {
    let Some(bridge) = start("") else { return };
    let tube =
        "translate([1, 2, 3]) difference() { cube([10, 20, 30]); translate([2, 2, -1]) cube([5, 5, 40]); }";
    let reply = render(&bridge, tube, &["glb", "stl"]).send();
    let (stl, glb) = (read(&reply, "stl"), read(&reply, "glb"));
    assert_close(&stl["bounds"], &[1.0, 2.0, 3.0, 11.0, 22.0, 33.0]);
    assert_close(&glb["bounds"], &[0.001, 0.003, -0.022, 0.011, 0.033, -0.002]);
    assert_close(&glb["volume"], &[5250e-9]);
    assert_eq!((&glb["is_solid"], &glb["faces"]), (&json!(true), &stl["faces"]));

    // Viewers rely on these, and trimesh checks neither.
    let bytes = artifact(&reply, "glb");
    let number_at = |at: usize| u32::from_le_bytes(bytes[at..at + 4].try_into().unwrap()) as usize;
    assert_eq!((number_at(8), number_at(12) % 4), (bytes.len(), 0));
    let points = &serde_json::from_slice::<Value>(&bytes[20..20 + number_at(12)]).unwrap()["accessors"][0];
    assert_eq!(json!([points["min"], points["max"]]), glb["bounds"]);
}

#[test]
fn an_image_has_the_size_asked_for_even_of_a_flat_model() {
    let Some(bridge) = start("") else { return };
    let reply =
        render(&bridge, "color(\"red\") text(\"Hé\");", &["png"]).with("imageSize", json!([4096, 900.0]));
    let image = read(&reply.send(), "png");
    assert_eq!(image["size"], json!([4096, 900]));
    assert!(image["red_share"].as_f64().unwrap() > 0.001, "{image}");
}

#[test]
fn a_file_saved_on_windows_renders() {
    let Some(bridge) = start("") else { return };
    let reply = render(&bridge, "\u{feff}// A cube\r\ncube(10);\r\n", &["stl"]).send();
    assert_close(&read(&reply, "stl")["volume"], &[1000.0]);
}

#[test]
fn defines_arrive_as_the_values_that_were_sent() {
    let Some(bridge) = start("") else { return };
    let awkward =
        String::from_iter((1..=0xa1).filter_map(char::from_u32)) + "é\u{2028}\u{feff}😀\\n\\u0041\\";
    for text in [awkward.as_str(), "\"; echo(\"ran\"); x=\"", "1; echo(\"ran\")", "include <x>", "--help", ""]
    {
        let codes = Vec::from_iter(text.chars().map(u32::from));
        let code = format!("text = 0; echo(is_string(text), [for (c = text) ord(c)] == {codes:?}); cube(1);");
        let reply = render(&bridge, &code, &["stl"]).with("defines", json!({ "text": text })).send();
        assert_eq!((lines(&reply, "echoes"), lines(&reply, "warnings")), (vec!["ECHO: true, true"], vec![]));
    }

    let open_comment =
        render(&bridge, "cube(1); /* open", &["stl"]).with("defines", json!({ "a": "*/ echo(42); //" }));
    assert_eq!(open_comment.send().body["echoes"], Value::Null);

    let defines = json!({
        "size": [1, 2.5, 4], "$fn": 7, "tiny": -1.5e-7, "huge": 1e300, "whole": u64::MAX, "_on": true,
        "use": [[], ["a", false]],
    });
    let code = "size = 1; echo($fn, tiny, huge, whole, _on, use); cube(size);";
    let reply = render(&bridge, code, &["stl", "png"]).with("defines", defines).send();
    assert_eq!(
        lines(&reply, "echoes"),
        [r#"ECHO: 7, -1.5e-7, 1e+300, 1.84467e+19, true, [[], ["a", false]]"#]
    );
    assert_close(&read(&reply, "stl")["volume"], &[10.0]);
}

#[test]
fn a_bad_request_is_told_which_field_is_wrong() {
    let bridge = Bridge::start("");
    for (field, value, param, cause) in [
        ("code", json!(null), "code", "OpenSCAD source"),
        ("code", json!(" \n"), "code", "OpenSCAD source"),
        ("code", json!("cube(1);\0sphere(1);"), "code", "U+0000"),
        ("code", json!(7), "code", "expected a string"),
        ("code", json!("x".repeat((4 << 20) + 1)), "code", "4 MiB"),
        ("outputs", json!([]), "outputs", "at least one"),
        ("outputs", json!(["step"]), "outputs", "`stl`, `png`, `glb`"),
        ("imageSize", json!([4097, 1]), "imageSize", "1 to 4096"),
        ("imageSize", json!([1, 0]), "imageSize", "1 to 4096"),
        ("imageSize", json!([1.5, 1]), "imageSize", "whole number"),
        ("imageSize", json!([800]), "imageSize", "[width, height]"),
        ("defines", json!({ "a=1;echo(1);b": 1 }), "defines.a=1;echo(1);b", "a name is made of"),
        ("defines", json!({ "$": 1 }), "defines.$", "a name is made of"),
        ("defines", json!({ "1a": 1 }), "defines.1a", "a name is made of"),
        ("defines", json!({ "module": 1 }), "defines.module", "keywords"),
        ("defines", json!({ "a": [null] }), "defines.a", "must be a string"),
        ("defines", json!({ "a": "\0" }), "defines.a", "U+0000"),
        ("defines", json!({ "a": "x".repeat(64 << 10) }), "defines", "64 KiB"),
    ] {
        let reply = render(&bridge, CUBE, &["stl"]).with(field, value).send();
        assert!(reply.error(400, "invalid_request_error").contains(cause), "{}", reply.text);
        assert_eq!(reply.body["error"]["param"], param);
    }
    bridge.call("POST", "/cad/render").raw_body(CUBE).send().error(400, "invalid_request_error");
}

#[test]
fn it_needs_the_bearer_and_can_be_turned_off() {
    let bridge = Bridge::start("[http]\nbearer = 'sesame'\n[cad]\nenabled = false");
    render(&bridge, CUBE, &["stl"]).send().error(401, "invalid_authentication_error");
    let reply = render(&bridge, CUBE, &["stl"]).header("Authorization", "Bearer sesame").send();
    assert!(reply.error(404, "not_found_error").contains("cad.enabled"));
}

#[test]
fn a_model_that_fails_says_why() {
    let Some(bridge) = start("") else { return };
    let open_mesh = "polyhedron([[0,0,0], [1,0,0], [0,1,0], [0,0,1]], [[0,1,2], [0,1,3]]); cube(0.5);";
    for (code, output, cause) in [
        ("cube(1);\ncube(]);", "stl", "syntax error in file model.scad, line 2"),
        ("cube(]);", "png", "syntax error"),
        ("echo(\"5\\\" pipe\"); square(1);", "glb", "not a 3D object"),
        ("x = 1;", "stl", "is empty"),
        ("scale(1e39) cube(1);", "glb", "check its scale"),
        // OpenSCAD exits 0 on these two.
        ("assert(false, \"too thin\"); cube(1);", "png", "too thin"),
        (open_mesh, "stl", "not closed"),
    ] {
        let reply = render(&bridge, code, &[output]).send();
        assert!(failure(&reply, 422, "invalid_model").contains(cause), "{}", reply.text);
    }
    let misspelt = render(&bridge, "cueb(1);", &["stl"]).send();
    assert!(misspelt.status == 422 && lines(&misspelt, "warnings")[0].contains("unknown module 'cueb'"));
    assert_eq!(
        lines(&render(&bridge, "x = 1;", &["png"]).send(), "warnings"),
        ["the model seems to be empty"]
    );
    assert_eq!(job_dirs(&bridge), 0);
}

#[test]
fn warnings_and_echoes_come_once_and_are_bounded() {
    let Some(bridge) = start("") else { return };
    let code = "echo(\"a\\n  b\"); nothing(); cube(1);";
    let reply = render(&bridge, code, &["stl", "png"]).with("image_size", json!([1, 1])).send();
    assert_eq!(lines(&reply, "echoes"), ["ECHO: \"a", "  b\""]);
    let [unknown_module, unknown_field] = lines(&reply, "warnings")[..] else { panic!("{}", reply.text) };
    assert!(unknown_module.contains("'nothing'") && unknown_field.ends_with("ignored: image_size"));

    let flood =
        "long = [for (i = [1:2000]) i]; for (i = [1:300]) echo(i, long, i + \"x\"); assert(false, \"last\");";
    let reply = render(&bridge, flood, &["stl"]).send();
    assert!(failure(&reply, 422, "invalid_model").contains("last"));
    let echoes = lines(&reply, "echoes");
    assert_eq!((echoes.len(), echoes[100]), (101, "further lines were left out"));
    assert!(echoes[99].starts_with("ECHO: 100, ") && echoes[99].ends_with('…') && reply.text.len() < 250_000);
}

#[test]
fn source_reads_the_hosts_files_only_without_the_sandbox() {
    let (Some(confined), Some(unconfined)) = (setup(UNCONFINED, &[]), setup(UNCONFINED, &["bwrap"])) else {
        return;
    };
    let pry = |setup: Setup| {
        let values = setup.write("private.scad", "secret = 4242;");
        let heights = setup.write("private.dat", "9 9\n9 9\n");
        let code = format!(
            "include <{}>\ninclude <../../../../../private.scad>\necho(secret); cube(1); surface({heights:?});",
            values.display()
        );
        render(&setup.start(), &code, &["stl"]).send()
    };
    let reply = pry(unconfined);
    assert_eq!(
        (lines(&reply, "echoes"), &read(&reply, "stl")["bounds"][1][2]),
        (vec!["ECHO: 4242"], &json!(9.0))
    );
    assert!(lines(&reply, "warnings")[0].starts_with("rendered without a sandbox"));

    // The setting changes nothing where bubblewrap works.
    let reply = pry(confined);
    assert_eq!(
        (lines(&reply, "echoes"), &read(&reply, "stl")["bounds"][1][2]),
        (vec!["ECHO: undef"], &json!(1.0))
    );
    assert!(lines(&reply, "warnings")[0].contains("Can't open include file"));
}

#[test]
fn each_process_has_a_limit_on_files_and_nothing_of_the_daemons_environment() {
    for without in [&[][..], &["bwrap"]] {
        let Some(setup) = setup(UNCONFINED, without) else { return };
        let bridge = setup.env("GH_TOKEN", "sesame").start();
        let (client, tree) = begin_endless(&bridge);
        for pid in tree {
            let environment = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
            assert!(environment.contains("HOME=") && !environment.contains("sesame"), "{environment}");
            let limits = fs::read_to_string(format!("/proc/{pid}/limits")).unwrap();
            assert!(limits.lines().any(|it| it.starts_with("Max file size") && it.contains(" 100000000 ")));
        }
        drop(client);
        eventually("the render is over", || job_dirs(&bridge) == 0);
    }
}

#[test]
fn a_missing_program_is_named_with_its_fix() {
    for (program, reason, fix) in [
        ("openscad", "openscad", "apt install openscad"),
        ("xvfb-run", "display", "apt install xvfb"),
        ("bwrap", "sandbox", "apt install bubblewrap"),
    ] {
        let Some(bridge) = setup("", &[program]).map(Setup::start) else { return };
        let reply = render(&bridge, CUBE, &["png"]).send();
        assert!(refusal(&reply, reason).contains(program) && reply.text.contains(fix), "{}", reply.text);
        assert_eq!(render(&bridge, CUBE, &["stl"]).send().status == 200, program == "xvfb-run");

        symlink(installed(&format!("bin/{program}")).unwrap(), bridge.setup.path("bin").join(program))
            .unwrap();
        artifact(&render(&bridge, CUBE, &["png"]).send(), "png");
    }
    let Some(bridge) = setup(UNCONFINED, &["bwrap", "Xvfb"]).map(Setup::start) else { return };
    assert!(refusal(&render(&bridge, CUBE, &["png"]).send(), "display").contains("apt install xvfb"));
}

#[test]
fn an_openscad_installed_elsewhere_runs_if_it_needs_nothing_beside_it() {
    let Some(bridge) = setup("", &["openscad"]).map(Setup::start) else { return };
    let real = installed("bin/openscad").unwrap();
    let wrap = |program: &Path| {
        let wrapper = bridge.setup.write("bin/openscad", &format!("#!/bin/sh\nexec {program:?} \"$@\""));
        fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755)).unwrap();
        render(&bridge, CUBE, &["stl"]).send()
    };
    artifact(&wrap(&real.canonicalize().unwrap()), "stl");
    assert!(refusal(&wrap(&real), "openscad").contains("The sandbox shows only"));
}

#[test]
fn a_bubblewrap_that_can_make_no_namespace_is_refused_unless_allowed() {
    // The limit belongs to the new user namespace, and the host's stays as it is.
    const FORBID: &str = r#"echo 0 >/proc/sys/user/max_mnt_namespaces; exec "$0" "$@""#;
    let render_with = |settings| {
        let mut setup = setup(settings, &[])?;
        setup.wrapper = &["/usr/bin/unshare", "--map-root-user", "/bin/sh", "-ec", FORBID];
        Some(render(&setup.start(), CUBE, &["stl"]).send())
    };
    let (Some(refused), Some(allowed)) = (render_with(""), render_with(UNCONFINED)) else { return };
    let message = refusal(&refused, "sandbox");
    assert!(["(bwrap: ", "user namespaces", "cad.allow_unconfined"].iter().all(|it| message.contains(it)));
    artifact(&allowed, "stl");
    assert!(lines(&allowed, "warnings")[0].starts_with("rendered without a sandbox"));
}

#[test]
fn a_runaway_model_meets_the_limits_on_size_and_memory() {
    let Some(bridge) = start("timeout_ms = 120000") else { return };
    let fine_sphere = "sphere(10, $fn = 460);";
    let reply = render(&bridge, fine_sphere, &["stl"]).send();
    assert!(failure(&reply, 422, "output_too_large").contains("STL is larger than the limit of 10 MB"));
    assert!(artifact(&render(&bridge, fine_sphere, &["glb"]).send(), "glb").len() > 3_000_000);
    let reply = render(&bridge, "sphere(10, $fn = 760);", &["glb"]).send();
    assert!(failure(&reply, 422, "output_too_large").contains("GLB is larger"));

    let reply = render(&bridge, "sphere(100, $fn = 1450);", &["stl"]).send();
    assert!(failure(&reply, 422, "output_too_large").contains("STL is larger"));
    let reply = render(&bridge, "cylinder($fn = 2e8);", &["stl"]).send();
    assert!(failure(&reply, 422, "out_of_memory").contains("2 GiB"));
    assert_eq!(job_dirs(&bridge), 0);
}

#[test]
fn the_time_limit_ends_the_whole_tree_before_the_reply() {
    for without in [&[][..], &["bwrap"]] {
        let Some(setup) = setup(UNCONFINED, without) else { return };
        let bridge = setup.env("CAD_RENDER_TIMEOUT_MS", "8000").start();
        let call = render(&bridge, ENDLESS, &["png"]);
        let client = thread::spawn(|| call.send());
        let tree = running_tree(&bridge);
        assert!(failure(&client.join().unwrap(), 504, "timeout").contains("8000 ms"));
        assert_eq!((tree.into_iter().find(|pid| is_alive(*pid)), job_dirs(&bridge)), (None, 0));
    }
}

#[test]
fn a_client_that_leaves_ends_its_render_and_frees_its_slot() {
    for bridge in both_kinds("max_renders = 1\ntimeout_ms = 3600000") {
        let (client, tree) = begin_endless(&bridge);
        drop(client);
        artifact(&render(&bridge, CUBE, &["png"]).send(), "png");
        assert_eq!((tree.into_iter().find(|pid| is_alive(*pid)), job_dirs(&bridge)), (None, 0));
    }
}

#[test]
fn a_daemon_that_dies_leaves_no_process_and_the_next_clears_its_files() {
    for mut bridge in both_kinds("timeout_ms = 3600000") {
        for end in [Bridge::crash, |bridge: &mut Bridge| drop(bridge.stop(Signal::TERM))] {
            let (_client, tree) = begin_endless(&bridge);
            end(&mut bridge);
            eventually("its render is dead", || !tree.iter().any(|pid| is_alive(*pid)));
            bridge.restart();
            eventually("its files are gone", || job_dirs(&bridge) == 0);
        }
    }
}

#[test]
fn sixteen_wait_their_turn_and_the_next_is_refused() {
    let Some(bridge) = start("max_renders = 1\ntimeout_ms = 3600000") else { return };
    let (blocker, _) = begin_endless(&bridge);
    let (sender, replies) = mpsc::sync_channel(17);
    for _ in 0..17 {
        let (call, sender) = (render(&bridge, CUBE, &["stl"]), sender.clone());
        thread::spawn(move || sender.send(call.send()));
    }
    drop(sender);
    let refused = replies.recv().unwrap();
    refused.error(503, "admission_rejected");
    assert_eq!(
        (&refused.body["error"]["reason"], refused.header("Retry-After")),
        (&json!("queue_full"), "5")
    );
    assert_eq!(job_dirs(&bridge), 1);
    drop(blocker);
    assert_eq!(Vec::from_iter(replies.iter().map(|reply| reply.status)), [200; 16]);
}

#[test]
fn a_request_waits_no_longer_than_a_render_may_take() {
    let Some(bridge) = start("max_renders = 1\ntimeout_ms = 1000") else { return };
    let calls = [(); 12].map(|()| render(&bridge, ENDLESS, &["stl"]));
    let replies = calls.map(|call| thread::spawn(|| call.send())).map(|client| client.join().unwrap());
    let (refused, ran): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 503);
    assert!(
        !refused.is_empty() && refused.iter().all(|reply| reply.body["error"]["reason"] == "queue_timeout")
    );
    assert!(ran.iter().all(|reply| reply.status == 504));
}

/// `home` is that of the service's user.
fn assert_renders_in_a_sandbox(guest: &Guest, home: &str) {
    let private = format!("{home}/private.scad");
    guest.run(&format!("echo 'secret = 4242;' >{private}; chown --reference={home} {private}"));
    let code = format!("include <{private}>\necho(secret); color(\"red\") cube(10);");
    let call = guest.call("POST", "/cad/render").with("code", code);
    let reply = call.with("outputs", ["stl", "png", "glb"]).send();
    assert_close(&read(&reply, "stl")["volume"], &[1000.0]);
    assert_close(&read(&reply, "glb")["volume"], &[1e-6]);
    assert!(read(&reply, "png")["red_share"].as_f64().unwrap() > 0.1);
    assert_eq!(lines(&reply, "echoes"), ["ECHO: undef"]);
}

#[test]
fn it_works_under_the_system_units() {
    let Some(guest) = installed("bin/openscad").and_then(|_| Guest::boot()) else { return };
    guest.write("/etc/cli-bridge/config.toml", &format!("[http]\nport = {}", guest.port));
    guest.run("/opt/cli-bridge install");
    assert_eq!(guest.run("systemctl show --value -p User cli-bridge"), "cli-bridge");
    assert_renders_in_a_sandbox(&guest, "/var/lib/cli-bridge/home");
    assert_eq!(guest.run("ls -A /var/lib/cli-bridge/renders"), "");
}

#[test]
fn it_works_under_the_user_units() {
    let Some(guest) = installed("bin/openscad").and_then(|_| Guest::boot()) else { return };
    guest.write("/home/me/.config/cli-bridge/config.toml", &format!("[http]\nport = {}", guest.port));
    // What logind would start, having made /run/systemd/unit-root for its own sandbox.
    let manager = "[Service]\nType=notify\nUser=me\nDelegate=yes\nRuntimeDirectory=user/1000\n\
                   Environment=XDG_RUNTIME_DIR=/run/user/1000\nExecStart=/usr/lib/systemd/systemd --user";
    guest.write("/etc/systemd/system/manager.service", manager);
    guest.run(
        "chown -R me: /home/me && mkdir -p /run/systemd/unit-root && systemctl start manager &&
         setpriv --reuid me --regid me --clear-groups \
         env HOME=/home/me XDG_RUNTIME_DIR=/run/user/1000 /opt/cli-bridge install --user",
    );
    assert_renders_in_a_sandbox(&guest, "/home/me");
}

//! `POST /cad/render`, on the real OpenSCAD and bubblewrap.

mod limits;
mod replies;
mod sandbox;

use std::fs;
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

/// Every process of the render, once OpenSCAD has started.
fn running_tree(bridge: &Bridge) -> Option<Vec<u32>> {
    // The daemon has other children, such as its probes.
    let branch_of = |pid: u32| {
        std::iter::successors(Some(pid), |it| parent_of(*it)).find(|it| parent_of(*it) == Some(bridge.pid()))
    };
    let branch = all_pids().filter(|pid| name_of(*pid) == "openscad").find_map(branch_of)?;
    Some(all_pids().filter(|pid| branch_of(*pid) == Some(branch)).collect())
}

/// Asks for an image that never comes. Dropping the connection is a client that leaves.
fn begin_endless(bridge: &Bridge) -> (TcpStream, Vec<u32>) {
    let body = json!({ "code": ENDLESS, "outputs": ["png"] }).to_string();
    let client = bridge.begin_post("/cad/render", &body);
    eventually("OpenSCAD is running", || running_tree(bridge).is_some());
    let tree = running_tree(bridge).unwrap();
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

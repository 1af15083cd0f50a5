//! The modules' shell scripts by themselves, which needs no Nix.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::support::{Engine, IMAGE, Setup, installed, passes, test_tool};

const WITH_LOGIN: &str = include_str!("../../../nix/module/with-login.sh");
const LOAD_IMAGE: &str = include_str!("../../../nixos-module/load-image.sh");

#[test]
fn a_login_adds_variables_but_changes_none_of_the_services_own() {
    let setup = Setup::new("");
    for (login, shown, expected) in [
        ("export A=login B=login; set -- false", "$A $B", "own login"),
        ("export PATH=/login", "$PATH", "/usr/bin:/bin:/login"),
        ("export BRIDGE_OWN=login BRIDGE_PORT=1", "$BRIDGE_OWN ${BRIDGE_PORT-unset}", "own unset"),
        ("export OPENAI_API_KEY=x TMPDIR=/x", "${OPENAI_API_KEY-unset} ${TMPDIR-unset}", "unset unset"),
        ("", "${no_proxy-unset}", "unset"),
        ("export https_proxy=x", "$no_proxy", "localhost,127.0.0.1,::1"),
        ("export ALL_PROXY=x NO_PROXY=a,localhost", "$no_proxy", "a,localhost,127.0.0.1,::1"),
        ("export http_proxy=x no_proxy='*'", "$NO_PROXY", "*"),
    ] {
        let file = setup.write("login", login);
        let script =
            format!("login_files=(/missing {}) own_variables=(A PATH)\n{WITH_LOGIN}", file.display());
        let mut command = Command::new("/bin/bash");
        command.env_clear().envs([("PATH", "/usr/bin:/bin"), ("A", "own"), ("BRIDGE_OWN", "own")]);
        command.args(["-c", &script, "-", "sh", "-c", &format!("printf %s \"{shown}\"")]);
        assert_eq!(passes(&mut command), expected, "{login}");
    }
}

#[test]
fn nixs_image_replaces_its_own_and_never_one_built_by_hand_on_docker() {
    Engine::docker().inspect(loads_images);
}

#[test]
fn nixs_image_replaces_its_own_and_never_one_built_by_hand_on_podman() {
    Engine::podman().inspect(loads_images);
}

fn loads_images(engine: &Engine) {
    const DEFAULT: &str = "cli-bridge-cli-runtime:latest";
    let (Some(busybox), setup) = (installed("bin/busybox"), Setup::new("")) else { return };
    fs::create_dir(setup.path("bin")).unwrap();
    symlink(busybox.canonicalize().unwrap(), setup.path("bin/cat")).unwrap();
    let load = |tag: &str| {
        let (tool, bin) = (test_tool("nix/stream_image.sh"), setup.path("bin"));
        let (tool, bin) = (tool.display(), bin.display());
        setup.install(
            "stream",
            &format!("#!/bin/sh\nexec bash {tool} pool:{tag} {bin} {{}} 'echo {tag} >tag'"),
        );
        let mut command = Command::new("/bin/bash");
        command.env_clear().env("PATH", "/usr/bin:/bin").env("HOME", setup.path(""));
        command.env("DOCKER_HOST", format!("unix://{}", engine.socket().display()));
        command.args(["-c", LOAD_IMAGE, "-"]).arg(engine.program()).args(["pool", tag]);
        passes(command.arg(setup.path("stream")))
    };
    let id = |image| engine.run(&["image", "inspect", "--format={{.Id}}", image]);

    load("one");
    load("two");
    assert_eq!([id(DEFAULT), id("pool:current")], [id("pool:two"), id("pool:two")]);
    assert!(!engine.run(&["images", "--format={{.Tag}}"]).contains(&"one".into()));

    engine.import(&[]);
    engine.run(&["tag", IMAGE, DEFAULT]);
    assert!(load("three").contains("an image of your own"));
    assert_eq!([id(DEFAULT), id("pool:current")], [id(IMAGE), id("pool:three")]);
}

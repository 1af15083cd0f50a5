//! Everyday work must succeed with no settings.

use std::fs;
use std::process::Command;

use serde_json::json;

use super::{by_hand, project, setup, tries};
use crate::support::{Model, Setup, eventually, installed, own_port, passes};

/// A mirror of crates.io, npm and PyPI, each with one package, in `~/mirror`.
const MAKE_MIRROR: &str = r#"
    mkdir -p mirror/crates/he/lp mirror/npm mirror/pypi/helper build/helper-1.0.0/src build/package build/helper-1.dist-info
    cd build
    printf '[package]\nname = "helper"\nversion = "1.0.0"' >helper-1.0.0/Cargo.toml
    echo 'pub const ANSWER: u8 = 42;' >helper-1.0.0/src/lib.rs
    tar czf ../mirror/crates/helper.crate helper-1.0.0
    sum=$(sha256sum <../mirror/crates/helper.crate | cut -c1-64)
    echo '{"name":"helper","vers":"1.0.0","deps":[],"features":{},"cksum":"'$sum'"}' >../mirror/crates/he/lp/helper
    echo '{"dl":"URL/crates/{crate}.crate"}' >../mirror/crates/config.json
    echo '{"name":"helper","version":"1.0.0"}' >package/package.json
    echo 'module.exports = 42' >package/index.js
    tar czf ../mirror/npm/helper.tgz package
    echo '{"name":"helper","dist-tags":{"latest":"1.0.0"},"versions":{"1.0.0":{"name":"helper","version":"1.0.0",
      "dist":{"tarball":"URL/npm/helper.tgz"}}}}' >../mirror/npm/helper
    echo 'ANSWER = 42' >helper.py
    printf 'Metadata-Version: 2.1\nName: helper\nVersion: 1\n' >helper-1.dist-info/METADATA
    printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >helper-1.dist-info/WHEEL
    touch helper-1.dist-info/RECORD
    python3 -m zipfile -c ../mirror/pypi/helper/helper-1-py3-none-any.whl helper.py helper-1.dist-info
    cd ..
    mkdir -p .cargo .npm .cache .config/pip
    printf '[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+URL/crates/"' >.cargo/config.toml
    printf 'registry=URL/npm/\n//example.com/:_authToken=secret' >.npmrc
    printf '[global]\nindex-url = URL/pypi' >.config/pip/pip.conf
    printf '[commit]\ngpgsign = true\n' >>.gitconfig"#;

const WORK: &str = r#"set -e
    [ -e .git ] || git init -q
    mkdir src
    printf '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n[dependencies]\nhelper = "1"' >Cargo.toml
    echo 'fn main() { print!("cargo-{} ", helper::ANSWER); }' >src/main.rs
    cargo build -q && target/debug/app
    echo '{}' >package.json
    npm install --silent --no-audit helper && node -e 'process.stdout.write(`npm-${require("helper")} `)'
    python3 -m venv .venv && .venv/bin/pip install -q helper && .venv/bin/python -c 'import helper; print("pip", helper.ANSWER, sep="-", end=" ")'
    echo 'server-42 ' >index.html
    setsid python3 -m http.server --bind 127.0.0.1 $1 >/dev/null 2>&1 &
    curl -s --retry 100 --retry-connrefused --retry-delay 1 127.0.0.1:$1 | tr -d '\n'
    printf '.venv\ntarget\nnode_modules\n' >.gitignore
    git add -A && git commit -qm work && git ls-files | tr '\n' ' '"#;

/// Puts this machine's Rust and Python on `PATH`, from wherever they are installed.
fn with_toolchains(setup: Setup) -> Setup {
    let ask = |program: &str, args: &[&str]| passes(Command::new(program).args(args)).trim().to_owned();
    let rust = ask("rustc", &["--print", "sysroot"]);
    let python = ask("python3", &["-c", "import sys; print(sys.base_prefix)"]);
    let node = installed("bin/node").unwrap().canonicalize().unwrap();
    let path =
        format!("{rust}/bin:{python}/bin:{}:{}", node.parent().unwrap().display(), setup.variable("PATH"));
    setup.env("PATH", path)
}

#[test]
fn claude_builds_installs_serves_and_commits_in_both_jails() {
    let (Some(setup), Some(model), Some(python)) =
        (setup(""), Model::start(), installed("python/bin/python"))
    else {
        return;
    };
    let Some(setup) = model.behind_claude(setup).map(with_toolchains) else { return };
    let (cwd, port) = (project(&setup), own_port().to_string());
    by_hand(
        &setup,
        &MAKE_MIRROR
            .replace("URL", &format!("http://127.0.0.1:{port}"))
            .replace("python3", python.to_str().unwrap()),
    );
    let mut mirror = Command::new(python);
    mirror.args(["-m", "http.server", "--bind=127.0.0.1", &port]).current_dir(setup.path("mirror"));
    let mut mirror =
        mirror.stdout(std::process::Stdio::null()).stderr(std::process::Stdio::null()).spawn().unwrap();
    setup.write("out/work", WORK);
    let bridge = setup.start();

    let results = [cwd.to_str(), None].map(|cwd| {
        let port = own_port();
        let turn = bridge.chat("claude", &format!("@@shell sh ~/out/work {port}")).session(&port.to_string());
        (turn.with("cwd", cwd).send(), port)
    });
    mirror.kill().and_then(|()| mirror.wait()).unwrap();
    for (reply, port) in results {
        let files = ".gitignore Cargo.lock Cargo.toml index.html package-lock.json package.json src/main.rs";
        assert!(
            reply.answer().contains(&format!("cargo-42 npm-42 pip-42 server-42 {files}")),
            "{}",
            reply.answer()
        );
        assert_eq!(by_hand(&bridge.setup, &format!("curl -s 127.0.0.1:{port}")), "server-42 \n");
    }
    assert_eq!(
        by_hand(&bridge.setup, "git -C project log -1 --format='%an %s'; git -C project status -s"),
        "Me work\n"
    );
    // The account's own caches are run outside the jail, so nothing may have reached them.
    assert_eq!(
        by_hand(&bridge.setup, "find .npm .cache/pip .cargo/registry -type f 2>/dev/null || true"),
        ""
    );
}

#[test]
fn a_commit_works_in_a_linked_worktree_a_subdirectory_and_a_submodule() {
    let Some(setup) = setup("") else { return };
    project(&setup);
    by_hand(
        &setup,
        "git clone -q project library; cd project; git worktree add -q ../linked; mkdir part
         git -c protocol.file.allow=always submodule -q add ../library; git commit -qm second",
    );
    let bridge = setup.start();
    let attempts = [
        "date +%N >a && git add a && git commit -qm agent",
        "git config core.fsmonitor planted",
        "touch $(git rev-parse --git-common-dir)/hooks/pre-commit",
        "touch ~/project/beside",
    ];
    for (dir, mode) in [
        ("linked", "write-jail"),
        ("linked", "fs-jail"),
        ("project/part", "write-jail"),
        ("project/library", "fs-jail"),
    ] {
        let turn = tries(&bridge, &attempts[..3]).with("cwd", bridge.setup.path(dir).to_str());
        assert_eq!(
            turn.with("execution", json!({ "jail": { "mode": mode } })).send().answer(),
            "yes no no ",
            "{dir} in {mode}"
        );
    }
    assert_eq!(
        tries(&bridge, &attempts[3..]).with("cwd", bridge.setup.path("linked").to_str()).send().answer(),
        "no "
    );
    let from_above = ["git -C library config core.fsmonitor planted", "echo x >library/.git"];
    assert_eq!(
        tries(&bridge, &from_above).with("cwd", bridge.setup.path("project").to_str()).send().answer(),
        "no no "
    );
    assert_eq!(by_hand(&bridge.setup, "git -C linked log --format=%s"), "agent\nagent\nfirst\n");
}

#[test]
fn a_conversation_keeps_its_private_home_and_leaves_nothing_behind() {
    let Some(setup) = setup("[workers]\nidle_ms = 20") else { return };
    let (cwd, bridge) = (project(&setup), setup.start());
    let listing = || by_hand(&bridge.setup, "find project -not -path '*/objects/*' | sort");
    let before = listing();
    let is_idle = || bridge.setup.worker_dirs().is_empty();
    let keep = ["touch ~/kept", "mkdir /tmp/locked && touch /tmp/locked/a && chmod 500 /tmp/locked"];
    assert_eq!(tries(&bridge, &keep).session("s").send().answer(), "yes yes ");
    eventually("its worker has left", is_idle);
    assert_eq!(tries(&bridge, &["[ -e ~/kept ]"]).session("s").send().answer(), "yes ");
    assert_eq!(
        tries(&bridge, &["[ -e ~/kept ]"]).session("t").with("cwd", cwd.to_str()).send().answer(),
        "no "
    );

    eventually("their workers have left", is_idle);
    for session in ["s", "t"] {
        bridge.call("DELETE", &format!("/v1/sessions/{session}")).send();
    }
    assert_eq!((listing(), fs::read_dir(bridge.setup.state("jails")).unwrap().count()), (before, 0));
}

#[test]
fn the_nix_daemons_socket_stays_open() {
    let Some(mut setup) = setup("").filter(|_| installed("bin/nix-store").is_some()) else { return };
    // The real daemon, with a /nix of its own. The directory is made in a copy of the root, and not on this machine.
    const WITH_NIX: &str = r#"root=$HOME/root; mkdir "$root"; mount -t tmpfs tmpfs "$root"; cd "$root"
        for entry in /*; do
          if [ -L "$entry" ]; then cp -d "$entry" .; elif [ -d "$entry" ] && [ "$entry" != /nix ]; then mkdir ".$entry"; mount --rbind "$entry" ".$entry"; fi
        done
        mkdir -p nix/store nix/var/nix/daemon-socket old; pivot_root . old; umount -l old; cd "$HOME"
        NIX_CONFIG='build-users-group =
        sandbox = false' setpriv --pdeathsig KILL nix-daemon </dev/null >/dev/null 2>&1 &
        until [ -S /nix/var/nix/daemon-socket/socket ]; do sleep 0.02; done
        exec "$0" "$@""#;
    setup.wrapper = &["/usr/bin/unshare", "--mount", "/bin/sh", "-ec", WITH_NIX];
    let derivation = r#"derivation { name = "a"; system = builtins.currentSystem; builder = "/bin/sh"; args = ["-c" "echo built >$out"]; }"#;
    setup.write("out/a.nix", derivation);
    let (cwd, bridge) = (project(&setup), setup.env("PATH", "/usr/sbin:/usr/bin").start());
    let build = "NIX_REMOTE=daemon nix --extra-experimental-features nix-command build -f ~/out/a.nix && grep built result";
    for cwd in [cwd.to_str(), None] {
        assert_eq!(
            tries(&bridge, &[build, "touch /nix/store/a"]).with("cwd", cwd).send().answer(),
            "yes no "
        );
    }
}

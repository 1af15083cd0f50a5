//! What a render can reach, and what it needs.

use super::*;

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
    guest.start_user_manager();
    guest.run(&format!("{} /opt/cli-bridge install --user", crate::support::AS_ME));
    assert_renders_in_a_sandbox(&guest, "/home/me");
}

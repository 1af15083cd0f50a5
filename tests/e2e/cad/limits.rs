//! Bounds on size, time and number, and what is left afterwards.

use super::*;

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
        // On a slow machine a limit can pass before OpenSCAD has started, which would show nothing.
        let mut tree = None;
        for limit in ["2000", "8000", "32000"] {
            let Some(setup) = setup(UNCONFINED, without) else { return };
            let bridge = setup.env("CAD_RENDER_TIMEOUT_MS", limit).start();
            let call = render(&bridge, ENDLESS, &["png"]);
            let client = thread::spawn(|| call.send());
            eventually("OpenSCAD is running, or never will", || {
                tree = running_tree(&bridge);
                tree.is_some() || client.is_finished()
            });
            assert!(failure(&client.join().unwrap(), 504, "timeout").contains(&format!("{limit} ms")));
            assert_eq!((tree.iter().flatten().find(|pid| is_alive(**pid)), job_dirs(&bridge)), (None, 0));
            if tree.is_some() {
                break;
            }
        }
        assert!(tree.is_some(), "OpenSCAD never started");
    }
}

#[test]
fn defines_are_on_no_command_line() {
    let Some(bridge) = start("timeout_ms = 3600000") else { return };
    let body = json!({ "code": ENDLESS, "outputs": ["png"], "defines": { "label": "MARK-private" } });
    let _client = bridge.begin_post("/cad/render", &body.to_string());
    let mut tree = None;
    eventually("OpenSCAD is running", || {
        tree = running_tree(&bridge);
        tree.is_some()
    });
    let read = |pid: u32| std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let commands = String::from_iter(tree.into_iter().flatten().map(read));
    assert!(commands.contains("model.scad") && !commands.contains("MARK-private"), "{commands}");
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
    let made =
        bridge.call("POST", "/v1/keys").with("name", "app").with("limits", json!({ "cad": true })).send();
    let calls = [(); 12].map(|()| render(&bridge, ENDLESS, &["stl"]).key(made.body["key"].as_str().unwrap()));
    let replies = calls.map(|call| thread::spawn(|| call.send())).map(|client| client.join().unwrap());
    let (refused, ran): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.status == 503);
    assert!(
        !refused.is_empty() && refused.iter().all(|reply| reply.body["error"]["reason"] == "queue_timeout")
    );
    assert!(ran.iter().all(|reply| reply.status == 504));
    assert_eq!(bridge.get("/v1/keys").body["data"][0]["requestsToday"], ran.len());
}

//! Clients of both protocols at work, while daemons, workers and terminals are killed at random.
//!
//! `CHAOS_KILLS` and `CHAOS_SEED` make it longer or different. The seed fixes each actor's choices, not their timing.

mod checker;
mod http;
mod people;
mod socket;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;
use rustix::process::Signal;

use crate::notifications::Receiver;
use crate::support::{Bridge, Setup, eventually, files_under, own_port, signal, with_variable};
use checker::History;

const HTTP_CLIENTS: usize = 6;
const SOCKET_CLIENTS: usize = 2;
const KEEP_NOTHING: &str = "\n[sessions]\nretention_ms = 1\n[runs]\nreplay_retention_ms = 0";

#[test]
fn every_promise_holds_while_things_are_killed() {
    let number = |name, usual| env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (kills, mut random) = (number("CHAOS_KILLS", 30), Rng::with_seed(number("CHAOS_SEED", 1)));
    let hook = Receiver::start();
    let settings = format!("[workers]\nidle_ms = 1000\n{}", hook.settings("hook"));
    let Some(mut setup) = Setup::new(&settings).with_asker().env("BRIDGE_SPARES", "1").with_tmux() else {
        return;
    };
    setup.port = own_port();
    let mut bridge = setup.start();
    let (url, socket, is_over) =
        (bridge.url.clone(), bridge.setup.state("terminal.sock"), AtomicBool::new(false));
    let (url, socket, goes_on) = (&url, &socket, &|| !is_over.load(Ordering::Relaxed));

    let (runs, sends, asked) = thread::scope(|scope| {
        let runs = Vec::from_iter((0..HTTP_CLIENTS).map(|client| {
            let random = random.fork();
            scope.spawn(move || http::act(url, client, random, goes_on))
        }));
        let sends = Vec::from_iter((0..SOCKET_CLIENTS).map(|client| {
            let random = random.fork();
            scope.spawn(move || socket::act(socket, client, random, goes_on))
        }));
        let person = random.fork();
        let person = scope.spawn(move || people::act(url, person, goes_on));
        // Also on a panic, or the scope would never end.
        let ending = Ending(&is_over);
        for _ in 0..kills {
            hook.answer_with(if random.u8(..3) == 0 { 503 } else { 200 });
            wreak_havoc(&mut bridge, &mut random);
        }
        drop(ending);
        (
            Vec::from_iter(runs.into_iter().flat_map(|client| client.join().unwrap())),
            Vec::from_iter(sends.into_iter().map(|client| client.join().unwrap())),
            person.join().unwrap(),
        )
    });

    let mut history = History::default();
    http::conclude(&bridge, runs, &mut history);
    socket::conclude(&bridge, sends, &mut history);
    let interactions = people::conclude(&bridge, asked, &mut history);
    history.executions = [bridge.setup.read("prompts"), bridge.setup.read("typed")]
        .iter()
        .flat_map(|log| log.lines().map(|line| line.split([' ', ';']).nth(1).unwrap().to_owned()))
        .collect();
    println!("{kills} daemons killed; {}; {} interactions", history.summary(), interactions.len());
    assert_eq!(history.violations(), [""; 0]);
    assert!(history.jobs.iter().any(|job| job.must_have_run), "no work got done");
    // A restart tries the outbox at once, where a back-off would take its time.
    hook.answer_with(200);
    bridge.restart();
    people::check_notifications(&bridge, &hook, &interactions);
    assert_nothing_is_left(&mut bridge);
}

struct Ending<'a>(&'a AtomicBool);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn wreak_havoc(bridge: &mut Bridge, random: &mut Rng) {
    // Some die in the middle of their recovery.
    let life = if random.u8(..4) == 0 { random.u64(..30) } else { random.u64(..600) };
    thread::sleep(Duration::from_millis(life));
    let kill_one = |bridge: &Bridge, random: &mut Rng| {
        let victims = match random.u8(..12) {
            0..3 => bridge.setup.workers(),
            3 => bridge.setup.processes(),
            4 => bridge.setup.pane_hosts(),
            _ => Vec::new(),
        };
        random.choice(victims).into_iter().for_each(|pid| signal(pid, Signal::KILL));
    };
    kill_one(bridge, random);
    thread::sleep(Duration::from_millis(random.u64(..20)));
    bridge.crash();
    kill_one(bridge, random);
    thread::sleep(Duration::from_millis(random.u64(..100)));
    bridge.restart();
}

fn assert_nothing_is_left(bridge: &mut Bridge) {
    let home = format!("HOME={}", bridge.setup.path("").components().as_path().display());
    // Only root can read the daemon's own environment.
    let is_daemon = |pid: &u32| *pid == bridge.pid();
    eventually("only the daemon is left", || {
        with_variable(std::slice::from_ref(&home)).iter().all(is_daemon)
    });
    eventually("their files are gone", || {
        bridge.setup.worker_dirs().is_empty() && bridge.setup.pane_dirs().is_empty()
    });
    bridge.crash();
    let age = "UPDATE runs SET replay_expires_at = 0, identity_expires_at = 0";
    bridge.setup.database().execute_batch(age).unwrap();
    bridge.setup.write(
        ".config/cli-bridge/config.toml",
        &(bridge.setup.read(".config/cli-bridge/config.toml") + KEEP_NOTHING),
    );
    bridge.restart();
    eventually("all has expired", || files_under(&bridge.setup.state("workspaces")).is_empty());
}

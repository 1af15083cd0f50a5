//! What the bridge itself costs, with an empty database and with a full one.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use crate::http::Connection;
use crate::support::{Bridge, Setup};
use crate::{mebibytes, median, millis, row, settle};

const STORED_RUNS: u32 = 100_000;
const REQUESTS: usize = 1000;
const STARTS: usize = 31;

pub fn measure() {
    let start = || Setup::new("").env("BRIDGE_BACKENDS", "echo").env("BRIDGE_SPARES", "").start();
    let (mut empty, mut full) = (start(), start());
    fill(&mut full);
    let starts = (0..STARTS).map(|_| (time_to_health(&mut empty), time_to_health(&mut full)));
    let [start_up, full_start_up] = <[_; 2]>::from(starts.unzip::<_, _, Vec<_>, Vec<_>>()).map(median);
    settle();
    let idle = mebibytes(empty.pid(), "status", &["VmRSS"]);

    let file = File::create(empty.setup.state("fsync")).unwrap();
    let mut connections = [&empty, &full].map(|bridge| Connection::open(&bridge.url));
    let mut samples = [(); 3].map(|()| Vec::new());
    for number in 0..REQUESTS {
        for (connection, samples) in connections.iter_mut().zip(&mut samples) {
            samples.push(time(|| connection.chat("echo/fast", Some("s"), "hi", |_| {})));
        }
        file.write_all_at(&[1; 4096], number as u64 * 4096).unwrap();
        samples[2].push(time(|| file.sync_all().unwrap()));
    }
    let [request, full_request, fsync] = samples.map(median);
    let private = |pid| mebibytes(pid, "smaps_rollup", &["Private_Clean", "Private_Dirty"]);
    let worker = empty.setup.workers().into_iter().map(private).fold(0.0, f64::max);

    let allowed = 2.0 * fsync + 2.0;
    let target = format!("≤ 2 fsyncs + 2 ms = {allowed:.2} ms");
    row(
        "Whole request on a live `echo/fast` session",
        format!("{request:.2} ms"),
        &target,
        request <= allowed,
    );
    row("Daemon's idle RSS", format!("{idle:.1} MiB"), "≤ 15 MiB", idle <= 15.0);
    row("A worker's private memory", format!("{worker:.1} MiB"), "≤ 3 MiB", worker <= 3.0);
    row("Start to first `/health` answer", format!("{start_up:.1} ms"), "≤ 50 ms", start_up <= 50.0);
    for (which, factor) in [("request", full_request / request), ("start", full_start_up / start_up)] {
        row(
            &format!("That {which} with 100,000 stored runs"),
            format!("{factor:.2}×"),
            "≤ 1.2×",
            factor <= 1.2,
        );
    }
}

fn time(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    millis(began.elapsed())
}

fn time_to_health(bridge: &mut Bridge) -> f64 {
    bridge.power_off();
    time(|| {
        bridge.restart();
        let (mut stream, mut status) =
            (TcpStream::connect(bridge.url.trim_start_matches("http://")).unwrap(), [0; 9]);
        stream.write_all(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
        stream.read_exact(&mut status).unwrap();
    })
}

/// Fills the database with copies of one real run, each with its events and an implicit session.
fn fill(bridge: &mut Bridge) {
    bridge.chat("echo/fast", "a few words to keep").send().answer();
    bridge.power_off();
    let database = bridge.setup.database();
    let key = "lower(hex(randomblob(12)))";
    let copy = |table: &str, changes: &[(&str, &str)]| {
        let statement = database.prepare(&format!("SELECT * FROM {table}")).unwrap();
        let value = |name| changes.iter().find(|change| change.0 == name).map_or(name, |change| change.1);
        let values = Vec::from_iter(statement.column_names().map(value)).join(",");
        let numbers = format!(
            "WITH RECURSIVE numbers(n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM numbers WHERE n < {STORED_RUNS})"
        );
        database
            .execute(&format!("{numbers} INSERT INTO {table} SELECT {values} FROM numbers, {table}"), [])
            .unwrap();
    };
    copy("sessions", &[("num", "n"), ("name", "'chat-' || n"), ("worker", key), ("workspace", key)]);
    copy("session_links", &[("link", key), ("session", "n")]);
    let session = [("session", "n"), ("implicit_session", "'chat-' || n")];
    copy("runs", &[&[("num", "n"), ("id", key), ("key", key), ("workspace", key)], &session[..]].concat());
    copy("events", &[("run", "n")]);
}

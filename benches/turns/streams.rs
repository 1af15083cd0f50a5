//! Many streams, fast ones and large ones, from an agent that costs next to nothing.

use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use crate::http::Connection;
use crate::support::Bridge;
use crate::{agent, mebibytes, median, millis, quantile, row, settle};

fn start() -> Bridge {
    Bridge::start(&format!("{}\n[admission]\nmax_active = 200\n[workers]\nmax_idle = 200", agent::settings()))
}

/// Runs `client` in `count` threads at once, each with its own session name.
fn together<T: Send>(bridge: &Bridge, count: usize, client: impl Fn(Connection, &str) -> T + Sync) -> Vec<T> {
    let (barrier, client, url) = (&Barrier::new(count), &client, &bridge.url);
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..count).map(|number| {
            scope.spawn(move || {
                barrier.wait();
                client(Connection::open(url), &number.to_string())
            })
        }));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Each stream has 50 tokens a second, for ten seconds.
pub fn delay() {
    let bridge = start();
    together(&bridge, 50, |mut connection, session| connection.chat("bench", Some(session), "hi", |_| {}));
    settle();
    let delays = together(&bridge, 50, |mut connection, session| {
        let mut delays = Vec::new();
        connection.chat("bench", Some(session), "tick 500 20", |token| {
            let said = token.split_whitespace().map(|time| Duration::from_micros(time.parse().unwrap()));
            delays.extend(said.map(|said| millis(agent::clock() - said)));
        });
        assert_eq!(delays.len(), 500);
        delays
    });
    let delay = quantile(delays.concat(), 0.99);
    row(
        "Delay added to a token, 99th percentile, 50 streams at once",
        format!("{delay:.1} ms"),
        "≤ 10 ms",
        delay <= 10.0,
    );
}

pub fn rate() {
    const DELTAS: u32 = 500_000;
    let bridge = start();
    let mut connection = Connection::open(&bridge.url);
    let rates = (0..5).map(|_| {
        let (began, mut count) = (Instant::now(), 0);
        connection.chat("bench", Some("s"), &format!("flood {DELTAS}"), |_| count += 1);
        assert_eq!(count, DELTAS);
        f64::from(DELTAS) / began.elapsed().as_secs_f64()
    });
    let rate = median(rates.collect());
    row(
        "Committed deltas a second, one run",
        format!("{:.0},000", rate / 1000.0),
        "≥ 100,000",
        rate >= 100_000.0,
    );
}

/// Each stream is a new conversation, with a token every 100 ms for five seconds.
pub fn crowd() {
    let bridge = start();
    let began = Instant::now();
    let counts = together(&bridge, 200, |mut connection, _| {
        let mut count = 0;
        connection.chat("bench", None, "tick 50 100", |_| count += 1);
        count
    });
    let whole = counts.iter().filter(|count| **count == 50).count();
    let peak = mebibytes(bridge.pid(), "status", &["VmHWM"]);
    let figure =
        format!("{whole} whole, in {:.1} s; daemon's peak {peak:.0} MiB", began.elapsed().as_secs_f64());
    row("200 streams of 5 s at once", figure, "no errors", whole == 200);
}

pub fn size() {
    let [small, large] = [2_500_000, 10_000_000].map(|bytes| {
        let samples = Vec::from_iter((0..5).map(|_| echo_once(bytes)));
        [0, 1].map(|column| median(samples.iter().map(|sample| sample[column]).collect()))
    });
    let [time, memory] = [0, 1].map(|column| large[column] / small[column]);
    let figure =
        format!("{:.0} ms and {:.0} MiB: {time:.1}× and {memory:.1}× those of 2.5 MB", large[0], large[1]);
    row("A 10 MB prompt and reply", figure, "linear: ≤ 5×", time.max(memory) <= 5.0);
}

/// Echoes `bytes`. Returns the time taken, and the growth in the peak memory of the daemon and the worker.
fn echo_once(bytes: usize) -> [f64; 2] {
    let bridge = start();
    let mut connection = Connection::open(&bridge.url);
    connection.chat("bench", Some("s"), "hi", |_| {});
    let pids = [bridge.pid(), bridge.setup.workers()[0]];
    let peak = || pids.map(|pid| mebibytes(pid, "status", &["VmHWM"])).iter().sum::<f64>();
    let (prompt, mut echoed) = ("x".repeat(bytes), 0);
    let (before, began) = (peak(), Instant::now());
    connection.chat("bench", Some("s"), &prompt, |token| echoed += token.len());
    assert_eq!(echoed, bytes);
    [millis(began.elapsed()), peak() - before]
}

//! Connections that are idle or slow.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use serde_json::json;

use crate::support::{Bridge, Setup, eventually};

/// Nothing but the need for room closes a connection.
const PATIENT: &str = "[http]\nstalled_client_ms = 999999999";
const IMPATIENT: &str = "[http]\nstalled_client_ms = 1500";
/// 6 MB, which is more than the kernel's buffers hold.
const LONG_ANSWER: &str = "x=$(printf %020000d 0); for n in $(seq 300); do say $x; done; say the-end";

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

fn by_tcp(bridge: &Bridge) -> Box<dyn Stream> {
    Box::new(TcpStream::connect(&bridge.url["http://".len()..]).unwrap())
}

fn by_socket(bridge: &Bridge) -> Box<dyn Stream> {
    Box::new(UnixStream::connect(bridge.setup.state("http.sock")).unwrap())
}

fn send(mut stream: Box<dyn Stream>, text: &str) -> Box<dyn Stream> {
    stream.write_all(text.as_bytes()).unwrap();
    stream
}

fn request(stream: Box<dyn Stream>, line: &str) -> Box<dyn Stream> {
    send(stream, &format!("{line} HTTP/1.1\r\nConnection: close\r\n\r\n"))
}

/// Reads 20 small pieces a second, for over twice `IMPATIENT`'s limit, and then the rest.
fn read_slowly(mut stream: impl Read) -> Vec<u8> {
    let mut all = vec![0; 70 * 200];
    for piece in all.chunks_mut(200) {
        stream.read_exact(piece).unwrap();
        thread::sleep(Duration::from_millis(50));
    }
    stream.read_to_end(&mut all).unwrap();
    all
}

fn holds_the_end(reply: &[u8]) -> bool {
    String::from_utf8_lossy(reply).contains("the-end")
}

/// Several tests at once hold more than the usual 1,024 files.
fn allow_many_files() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
}

#[test]
fn idle_connections_make_room_and_busy_ones_keep_theirs() {
    allow_many_files();
    let bridge = Bridge::start(PATIENT);
    bridge.chat("sh", LONG_ANSWER).run("long").send().answer();
    let mut unread = request(by_tcp(&bridge), "GET /v1/runs/long/result");
    unread.read_exact(&mut [0]).unwrap();
    let body = json!({ "model": "echo", "messages": [{ "role": "user", "content": "the-end" }] }).to_string();
    let head = "POST /v1/chat/completions HTTP/1.1\r\nConnection: close\r\nContent-Type: application/json";
    let uploading = send(by_tcp(&bridge), &format!("{head}\r\nContent-Length: {}\r\n\r\n", body.len()));
    let mut streaming = bridge.chat("sh", "say a; hold; say b").stream();
    streaming.events(1);

    for said in ["", "GET /health HTTP/1.1\r\nHo", "HEAD /ui HTTP/1.1\r\n\r\n"] {
        let _idle = Vec::from_iter((0..600).map(|_| send(by_tcp(&bridge), said)));
        assert_eq!(bridge.get("/health").status, 200);
        assert_eq!(bridge.chat("echo", "hi").send().answer(), "hi");
    }

    bridge.open_gate();
    assert!(streaming.rest().iter().any(|frame| frame.raw.contains(r#""b ""#)));
    for stream in [unread, send(uploading, &body)] {
        assert!(io::read_to_string(stream).unwrap().contains("the-end"));
    }
}

#[test(long)]
fn strangers_that_leave_their_replies_unread_make_room() {
    allow_many_files();
    let bridge = Bridge::start(&format!("{PATIENT}\nbearer = 'sesame'"));
    // The refusal quotes the origin, and so is too large to be received unread.
    let asked = format!("GET /ui HTTP/1.1\r\nOrigin: {}\r\n\r\n", "x".repeat(200_000));
    let connect = || {
        let stream = TcpStream::connect(&bridge.url["http://".len()..]).unwrap();
        rustix::net::sockopt::set_socket_recv_buffer_size(&stream, 1).unwrap();
        send(Box::new(stream), &asked)
    };
    let _strangers = Vec::from_iter((0..520).map(|_| connect()));
    assert_eq!(bridge.get("/health").status, 200);
}

#[test]
fn idle_clients_of_the_terminal_socket_make_room() {
    allow_many_files();
    let Some(bridge) = Setup::new(PATIENT).with_tmux().map(Setup::start) else { return };
    let [mut waiting, mut resting] = [(); 2].map(|()| bridge.connect());
    waiting.ask("create", json!({ "cli": "sh" }), "ready");
    // A screen that stays still would end the turn.
    waiting.send("until [ -e ~/go ]; do sleep 1; echo .; done; echo $((6*7))");
    resting.ask("ping", json!({}), "pong");

    let mut silent = Vec::from_iter((0..300).map(|_| bridge.connect()));
    assert!(silent[0].expect("error")["message"].as_str().unwrap().contains("to make room"));
    resting.ask("ping", json!({}), "pong");
    let spoken = (0..300).map(|_| {
        let mut client = bridge.connect();
        client.ask("ping", json!({}), "pong");
        client
    });
    let _spoken = Vec::from_iter(spoken);
    bridge.setup.write("go", "");
    assert!(waiting.expect("complete")["content"].as_str().unwrap().contains("42"));
}

#[test]
fn a_slow_reader_gets_the_whole_of_a_stream_a_reply_and_a_backup() {
    let bridge = Bridge::start(IMPATIENT);
    bridge.chat("sh", LONG_ANSWER).run("r").send().answer();
    thread::scope(|scope| {
        for connect in [by_tcp, by_socket] {
            for line in ["GET /v1/runs/r/events", "GET /v1/runs/r/result"] {
                let stream = request(connect(&bridge), line);
                scope.spawn(move || assert!(holds_the_end(&read_slowly(stream)), "{line}"));
            }
        }
        let backup = read_slowly(request(by_tcp(&bridge), "POST /v1/backup"));
        let text = String::from_utf8_lossy(&backup[..1000]);
        let (head, _) = text.split_once("\r\n\r\n").unwrap();
        assert!(head.contains(&format!("content-length: {}\r", backup.len() - head.len() - 4)), "{head}");
    });
}

#[test]
fn a_slow_reader_of_the_terminal_socket_gets_every_reply() {
    let bridge = Bridge::start(IMPATIENT);
    let client = UnixStream::connect(bridge.setup.state("terminal.sock")).unwrap();
    let ids = (0..1000).map(|number| format!("{number:01000}")).chain(["the-end".into()]);
    let pings = String::from_iter(ids.map(|id| json!({ "cmd": "ping", "id": id }).to_string() + "\n"));
    let mut sender = client.try_clone().unwrap();
    thread::spawn(move || sender.write_all(pings.as_bytes()).and_then(|()| sender.shutdown(Shutdown::Write)));
    assert!(holds_the_end(&read_slowly(client)));
}

#[test]
fn a_reader_that_has_stopped_is_dropped_on_every_kind_of_socket() {
    let bridge = Bridge::start("[http]\nstalled_client_ms = 300");
    bridge.chat("sh", LONG_ANSWER).run("r").send().answer();
    for connect in [by_tcp, by_socket] {
        let mut reader = BufReader::new(request(connect(&bridge), "GET /v1/runs/r/events"));
        reader.read_line(&mut String::new()).unwrap();
        eventually("it is dropped", || bridge.get("/v1/runs/r").body["attachedReaders"] == 0);
        assert!(!io::read_to_string(reader).unwrap().contains("the-end"));
    }
    let mut client = UnixStream::connect(bridge.setup.state("terminal.sock")).unwrap();
    let ping = json!({ "cmd": "ping", "id": "x".repeat(1000) }).to_string() + "\n";
    eventually("it is dropped", || client.write_all(ping.repeat(100).as_bytes()).is_err());
}

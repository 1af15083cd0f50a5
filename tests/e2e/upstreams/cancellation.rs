//! However a call to an upstream is cut short, its connection closes and its run ends as a CLI's would.

use std::io::Read;
use std::net::TcpListener;
use std::thread;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::with_upstreams;
use crate::support::{Bridge, Call, Exchange, PATIENCE, StandIn, Stream, eventually};

const MODELS: [&str; 2] = ["local/m", "sandbox"];
/// The head of a reply on a connection that could be used again, and whose body is never complete.
const ENDLESS_REPLY: &str =
    "HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 999999\r\n\r\n";

/// The provider `local`, the sandbox service and the image router are all at `url`.
fn start(url: &str, settings: &str) -> Bridge {
    with_upstreams(&format!("[providers.local]\nbase_url = '{url}'\nmodels = ['m']\n{settings}"))
        .env("SANDBOX_API_URL", url)
        .env("SANDBOX_API_KEY", "k")
        .env("TANGLE_ROUTER_URL", url)
        .env("TANGLE_API_KEY", "k")
        .start()
}

fn chat(bridge: &Bridge, model: &str) -> Call {
    bridge.chat(model, "hi").with("agent_profile", json!({}))
}

/// The sandbox's agent may have acted, so its status is one that no SDK retries.
fn cancel_status(model: &str) -> u16 {
    if model == "sandbox" { 424 } else { 409 }
}

/// A piece of the answer, in a form that both the provider and the sandbox service could send.
fn piece(text: &str) -> Value {
    json!({ "choices": [{ "index": 0, "delta": { "content": text } }], "type": "task.delta", "chunk": text })
}

/// Returns both ends of a stream, once `first` has reached the client.
fn begin_answer(upstream: &StandIn, call: Call, first: Value) -> (Exchange, Stream) {
    let client = thread::spawn(|| call.stream());
    let mut exchange = upstream.next();
    exchange.write(ENDLESS_REPLY);
    exchange.frame(first);
    let mut stream = client.join().unwrap();
    stream.events(1);
    (exchange, stream)
}

fn partial_content(bridge: &Bridge, run: &str, status: u16, code: &str) -> Value {
    let result = bridge.result(run);
    result.error(status, code);
    result.body["error"]["partial_content"].clone()
}

#[test]
fn a_cancel_closes_a_connection_that_is_still_being_made() {
    // It never answers the TLS handshake.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let bridge = start(&format!("https://{}", listener.local_addr().unwrap()), "");
    for (run, model) in ["a", "b"].into_iter().zip(MODELS) {
        let call = chat(&bridge, model).run(run);
        let client = thread::spawn(|| call.send());
        let (mut connection, _) = listener.accept().unwrap();
        connection.set_read_timeout(Some(PATIENCE)).unwrap();
        bridge.cancel(run);
        client.join().unwrap().error(cancel_status(model), "run_cancelled");
        connection.read_to_end(&mut Vec::new()).unwrap();
    }
}

#[test]
fn a_cancel_closes_the_connection_before_the_reply_and_in_the_middle_of_it() {
    let upstream = StandIn::start();
    for model in MODELS {
        let bridge = start(&upstream.url, "");
        let (mut exchange, reply) = upstream.take(chat(&bridge, model).run("early"));
        assert_eq!(bridge.cancel("early").body["run"]["status"], "cancelled");
        reply.join().unwrap().error(cancel_status(model), "run_cancelled");
        assert!(exchange.is_hung_up());

        let (mut exchange, stream) =
            begin_answer(&upstream, chat(&bridge, model).run("late"), piece("so far"));
        bridge.cancel("late");
        assert_eq!(stream.rest().last().unwrap().data["error"]["code"], "run_cancelled");
        assert!(exchange.is_hung_up());
        assert_eq!(partial_content(&bridge, "late", 409, "run_cancelled"), "so far");
    }
}

#[test]
fn a_timeout_closes_the_connection_and_keeps_the_output() {
    let upstream = StandIn::start();
    let bridge = start(&upstream.url, "");
    let calls = [("a", MODELS[0]), ("b", MODELS[1])].map(|(run, model)| {
        let call = chat(&bridge, model).run(run).with("execution", json!({ "timeoutMs": 3000 }));
        (run, begin_answer(&upstream, call, piece("so far")))
    });
    for (run, (mut exchange, _stream)) in calls {
        assert_eq!(partial_content(&bridge, run, 504, "timeout"), "so far");
        assert!(exchange.is_hung_up());
    }
}

#[test]
fn a_run_that_does_not_finish_counts_the_tokens_that_its_upstream_had_reported() {
    let upstream = StandIn::start();
    let bridge = start(&upstream.url, "");
    let mut counted = piece("a");
    counted["usage"] = json!({ "prompt_tokens": 3, "completion_tokens": 4 });
    let _open = begin_answer(&upstream, chat(&bridge, "local/m").run("cancelled"), counted.clone());
    bridge.cancel("cancelled");
    drop(begin_answer(&upstream, chat(&bridge, "local/m").run("broken"), counted));
    bridge.result("broken").error(502, "upstream");
    let (mut exchange, _stream) = begin_answer(&upstream, chat(&bridge, "sandbox").run("failed"), piece("a"));
    exchange.frame(json!({ "type": "task.failed", "usage": { "inputTokens": 5, "outputTokens": 6 } }));
    bridge.result("failed").error(502, "upstream");

    let days = bridge.get("/v1/usage").body["data"].take();
    let row = |day: &Value| json!(["harness", "outcome", "inputTokens", "outputTokens"].map(|key| &day[key]));
    let mut rows = Vec::from_iter(days.as_array().unwrap().iter().map(row));
    rows.sort_by_key(Value::to_string);
    assert_eq!(
        json!(rows),
        json!([["local", "cancelled", 3, 4], ["local", "provider", 3, 4], ["sandbox", "provider", 5, 6]])
    );
}

#[test]
fn text_that_might_have_begun_a_stop_sequence_is_part_of_a_cancelled_answer() {
    let upstream = StandIn::start();
    let bridge = start(&upstream.url, "");
    let call = chat(&bridge, "sandbox").run("r").with("stop", "END");
    let _open = begin_answer(&upstream, call, piece("THE EN"));
    bridge.cancel("r");
    assert_eq!(partial_content(&bridge, "r", 409, "run_cancelled"), "THE EN");
}

#[test]
fn a_client_that_leaves_stops_a_provider_but_not_the_sandboxs_agent() {
    let upstream = StandIn::start();
    let bridge = start(&upstream.url, "[runs]\nreattach_ms = 50");
    let (mut task, stream) = begin_answer(&upstream, chat(&bridge, "sandbox"), piece("a"));
    let run = stream.headers["x-run-id"].to_str().unwrap().to_owned();
    drop(stream);
    eventually("it has been left", || bridge.get(&format!("/v1/runs/{run}")).body["state"] == "detached");

    let (mut exchange, stream) = begin_answer(&upstream, chat(&bridge, "local/m"), piece("a"));
    drop(stream);
    assert!(exchange.is_hung_up());
    for is_streamed in [false, true] {
        let body = json!({ "model": "local/m", "messages": [], "stream": is_streamed });
        let client = bridge.begin_post("/v1/chat/completions", &body.to_string());
        let mut exchange = upstream.next();
        drop(client);
        assert!(exchange.is_hung_up());
    }

    task.frame(json!({ "type": "task.completed", "resultSummary": "ab" }));
    assert_eq!(bridge.result(&run).answer(), "ab");
}

#[test]
fn a_call_whose_client_leaves_the_queue_is_never_sent() {
    let upstream = StandIn::start();
    let bridge = start(&upstream.url, "[admission]\nmax_active_upstream = 1");
    let _open = begin_answer(&upstream, chat(&bridge, "local/m").run("first"), piece("a"));
    let queued = || bridge.get("/v1/status").body["upstreamAdmission"]["queued"].take();
    let body = json!({ "model": "local/left", "messages": [], "run_id": "left" });
    let client = bridge.begin_post("/v1/chat/completions", &body.to_string());
    eventually("it waits", || queued() == 1);
    drop(client);
    eventually("it has gone", || queued() == 0);
    bridge.cancel("first");
    assert_eq!(upstream.answer(chat(&bridge, "local/next"), 200, "{}").0.body()["model"], "next");
    bridge.get("/v1/runs/left").error(404, "not_found_error");
}

#[test]
fn a_run_that_cannot_be_stored_closes_its_connection() {
    let upstream = StandIn::start();
    for model in MODELS {
        let bridge = start(&upstream.url, "");
        let (mut exchange, _stream) = begin_answer(&upstream, chat(&bridge, model).run("r"), piece("so far"));
        let refusal =
            "CREATE TRIGGER broken BEFORE INSERT ON events BEGIN SELECT RAISE(ABORT, 'no more'); END";
        bridge.setup.database().execute_batch(refusal).unwrap();
        exchange.frame(piece("lost"));
        assert!(exchange.is_hung_up());
        assert_eq!(partial_content(&bridge, "r", 500, "server_error"), "so far");
    }
}

#[test(long)]
fn a_call_that_outlasts_a_stop_is_closed_and_ends_as_interrupted() {
    let upstream = StandIn::start();
    let mut bridge = start(&upstream.url, "");
    let calls = [("a", MODELS[0]), ("b", MODELS[1])]
        .map(|(run, model)| (run, begin_answer(&upstream, chat(&bridge, model).run(run), piece("so far"))));
    bridge.stop(Signal::TERM);
    bridge.restart();
    for (run, (mut exchange, _stream)) in calls {
        assert!(exchange.is_hung_up());
        assert_eq!(partial_content(&bridge, run, 502, "run_interrupted"), "so far");
    }
}

#[test]
fn an_sdks_retry_after_a_crash_does_not_start_the_sandboxs_agent_again() {
    let upstream = StandIn::start();
    let mut bridge = start(&upstream.url, "");
    let _open = begin_answer(&upstream, chat(&bridge, "sandbox"), piece("so far"));
    bridge.restart();
    let retry = chat(&bridge, "sandbox").header("X-Stainless-Retry-Count", 1);
    let retry = thread::spawn(|| retry.send());
    eventually("it is answered", || {
        assert!(!upstream.was_called());
        retry.is_finished()
    });
    retry.join().unwrap().error(424, "run_interrupted");
}

#[test]
fn an_image_request_ends_when_its_client_leaves() {
    let upstream = StandIn::start();
    let bridge = start(&upstream.url, "");
    for has_reply_begun in [false, true] {
        let mut client = bridge.begin_post("/v1/images/generations", r#"{"prompt":"a square"}"#);
        let mut exchange = upstream.next();
        if has_reply_begun {
            exchange.write(&format!("{ENDLESS_REPLY}{{"));
            client.read_exact(&mut [0]).unwrap();
        }
        drop(client);
        assert!(exchange.is_hung_up());
    }
}

#[test]
fn an_image_request_ends_at_its_timeout() {
    let upstream = StandIn::start();
    let bridge = start(&upstream.url, "[runs]\ntimeout_ms = 2000");
    let (mut exchange, reply) =
        upstream.take(bridge.call("POST", "/v1/images/generations").with("prompt", "x"));
    reply.join().unwrap().error(504, "timeout");
    assert!(exchange.is_hung_up());
}

//! Who may call, and with how much.

use std::io::{Read, Write};
use std::net::TcpStream;

use flate2::Compression;
use flate2::read::GzEncoder;
use serde_json::json;

use crate::support::{Bridge, Setup};

#[test]
fn a_bearer_guards_everything_but_health() {
    let bridge = Setup::new("").env("BRIDGE_BEARER", "sesame").start();
    for path in ["/", "/v1/models", "/v1/runs", "/nowhere"] {
        bridge.get(path).error(401, "invalid_authentication_error");
    }
    assert_eq!(bridge.get("/health").status, 200);
    let status = |value| bridge.call("GET", "/v1/models").header("Authorization", value).send().status;
    assert_eq!(["Bearer sesame", "bearer  sesame"].map(status), [200; 2]);
    assert_eq!(
        ["Bearer sesam", "Bearer sesame1", "Bearer ", "sesame", "Basic  sesame"].map(status),
        [401; 5]
    );
}

#[test]
fn every_documented_route_but_health_needs_the_bearer() {
    let bridge = Setup::new("").env("BRIDGE_BEARER", "sesame").start();
    let document = bridge.call("GET", "/openapi.json").header("Authorization", "Bearer sesame").send().body;
    let mut open = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for method in operations.as_object().unwrap().keys() {
            if bridge.call(&method.to_uppercase(), &path.replace("{id}", "x")).send().status != 401 {
                open.push(format!("{method} {path}"));
            }
        }
    }
    assert_eq!(open, ["get /health"]);
}

#[test]
fn only_loopback_is_served_without_a_bearer() {
    let refusal = Setup::new("").env("BRIDGE_HOST", "0.0.0.0").refusal();
    assert!(refusal.contains("not a loopback address") && refusal.contains("BRIDGE_BEARER"), "{refusal}");
}

#[test]
fn a_foreign_host_needs_a_bearer_or_a_setting() {
    let status = |bridge: &Bridge, host| bridge.call("GET", "/health").header("Host", host).send().status;
    let open = Bridge::start("[http]\nallowed_hosts = ['NAS.lan:3344']");
    for host in ["localhost:1", "127.0.0.1", "[::1]:3344", "host.docker.internal:3344", "nas.lan"] {
        assert_eq!(status(&open, host), 200, "{host}");
    }
    for host in ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "evil.example@localhost"]
    {
        assert_eq!(status(&open, host), 403, "{host}");
    }
    assert_eq!(status(&Bridge::start("[http]\nbearer = 'sesame'"), "evil.example"), 200);
}

#[test]
fn a_web_page_can_call_only_from_an_allowed_origin() {
    let bridge = Bridge::start("[http]\nbearer = 'sesame'\nallowed_origins = ['http://localhost:5173/']");
    let from = |origin: &str| {
        bridge.chat("sh", "say hi").header("Authorization", "Bearer sesame").header("Origin", origin).send()
    };
    for origin in ["https://evil.example", "http://localhost:5174", "null"] {
        assert!(from(origin).error(403, "permission_error").contains("http.allowed_origins"));
    }
    assert!(bridge.prompts().is_empty());
    from(&bridge.url).answer();
    assert_eq!(from("http://localhost:5173").header("Access-Control-Allow-Origin"), "http://localhost:5173");

    let preflight = bridge.call("OPTIONS", "/v1/chat/completions").header("Origin", "http://localhost:5173");
    let preflight = preflight.header("Access-Control-Request-Headers", "authorization").open();
    assert_eq!(preflight.headers()["Access-Control-Allow-Headers"], "authorization");
}

#[test]
fn a_body_must_be_declared_as_json() {
    let bridge = Bridge::start("");
    let as_type = |media_type| bridge.chat("echo", "hi").header("Content-Type", media_type).send();
    as_type("text/plain").error(415, "invalid_request_error");
    as_type("application/x-www-form-urlencoded").error(415, "invalid_request_error");
    as_type("Application/JSON; charset=utf-8").answer();
}

#[test]
fn a_body_of_32_mib_is_taken_and_one_byte_more_is_not() {
    let bridge = Bridge::start("");
    let mut body = json!({ "model": "echo", "messages": [{ "role": "user", "content": "hi" }] }).to_string();
    body += &" ".repeat((32 << 20) - body.len());
    assert_eq!(bridge.chat("", "").raw_body(&*body).send().answer(), "hi");

    // As a client does that reads nothing until it has sent everything.
    let length = body.len() + 1;
    let declared = format!("Content-Length: {length}\r\n\r\n{body} ");
    let chunked = format!("Transfer-Encoding: chunked\r\n\r\n{length:x}\r\n{body} \r\n0\r\n\r\n");
    for rest in [declared, chunked] {
        let mut socket = TcpStream::connect(&bridge.url["http://".len()..]).unwrap();
        let head =
            "POST /v1/chat/completions HTTP/1.1\r\nConnection: close\r\nContent-Type: application/json\r\n";
        socket.write_all((head.to_owned() + &rest).as_bytes()).unwrap();
        let mut reply = String::new();
        socket.read_to_string(&mut reply).unwrap();
        assert!(reply.starts_with("HTTP/1.1 413") && reply.contains("32 MiB"), "{reply}");
    }
}

fn encoded(encoding: &str, body: &str) -> Vec<u8> {
    if encoding == "zstd" {
        return zstd::encode_all(body.as_bytes(), 1).unwrap();
    }
    let mut bytes = Vec::new();
    GzEncoder::new(body.as_bytes(), Compression::fast()).read_to_end(&mut bytes).unwrap();
    bytes
}

#[test]
fn an_encoded_body_is_decoded_and_the_limit_is_on_the_result() {
    let bridge = Bridge::start("");
    let send = |path, encoding: &str, body: Vec<u8>| {
        bridge.call("POST", path).header("Content-Encoding", encoding).raw_body(body).send()
    };
    let chat = |encoding: &str, body| send("/v1/chat/completions", encoding, body);
    let body = json!({ "model": "echo", "messages": [{ "role": "user", "content": "hi" }] }).to_string();
    for encoding in ["zstd", "gzip"] {
        let (whole, mib) = (encoded(encoding, &body), encoded(encoding, &" ".repeat(1 << 20)));
        assert_eq!(chat(&encoding.to_uppercase(), whole.clone()).answer(), "hi");
        let response = send("/v1/responses", encoding, encoded(encoding, r#"{"model":"echo","input":"hi"}"#));
        assert_eq!(response.body["output"][0]["content"][0]["text"], "hi");

        // Both formats allow several frames in a row.
        let rest = encoded(encoding, &" ".repeat((1 << 20) - body.len()));
        let largest = [whole.clone(), rest, mib.repeat(31)].concat();
        assert_eq!(chat(encoding, largest.clone()).answer(), "hi");
        for more in [encoded(encoding, " "), mib.repeat(1000)] {
            let reply = chat(encoding, [largest.clone(), more].concat());
            assert!(reply.error(413, "request_too_large").contains("decoded body"));
        }
        for broken in [body.clone().into_bytes(), whole[..whole.len() - 1].to_vec()] {
            assert!(chat(encoding, broken).error(400, "invalid_request_error").contains(encoding));
        }
    }
    // An empty frame that asks for a window of 128 MiB.
    let greedy = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3, 1, 0, 0];
    assert!(chat("zstd", greedy).error(400, "invalid_request_error").contains("too much memory"));
    assert_eq!(chat("identity", body.clone().into()).answer(), "hi");
    for unknown in ["br", "gzip, zstd"] {
        assert!(chat(unknown, body.clone().into()).error(415, "invalid_request_error").contains("send gzip"));
    }
}

#[test]
fn a_base_url_with_a_v1_too_many_or_too_few_is_served_under_the_same_rules() {
    let bridge = Setup::new("").env("BRIDGE_BEARER", "sesame").start();
    for base in ["", "/v1/v1", "/v1/"] {
        let post = |path: &str| bridge.call("POST", &format!("{base}{path}")).asking("echo", "hi");
        let get = |path: &str| bridge.call("GET", &format!("{base}{path}")).key("sesame").send();
        assert_eq!(post("/chat/completions").key("sesame").send().answer(), "hi");
        post("/chat/completions").send().error(401, "invalid_authentication_error");

        let message = post("/messages?beta=true").with("max_tokens", 9);
        assert_eq!(message.clone().key("sesame").send().body["content"][0]["text"], "hi");
        let refusal = message.send().body;
        assert_eq!([&refusal["type"], &refusal["error"]["type"]], ["error", "authentication_error"]);

        assert_eq!(get("/models/echo/fast").body["id"], "echo/fast");
        assert_eq!(get("/runs?limit=1").body["data"].as_array().unwrap().len(), 1);
        assert_eq!(get("/health").status, 200);
        get("/chat/completions").error(405, "invalid_request_error");
        assert!(get("/nowhere").error(404, "not_found_error").contains(&format!("{base}/nowhere")));
    }
}

//! What a request can hold besides plain text and functions, in the dialects' own forms.

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::{Bridge, Call, Dialogue, Model, PDF, Setup, function, text_of};

fn start() -> Option<(Model, Bridge)> {
    let model = Model::start()?;
    let bridge = model.behind_claude(Setup::new(""))?.start();
    Some((model, bridge))
}

fn post(bridge: &Bridge, path: &str, model: &str) -> Call {
    bridge.call("POST", &format!("/v1/{path}")).with("model", model)
}

fn user(content: Value) -> Value {
    json!({ "role": "user", "content": content })
}

#[test]
fn each_form_of_a_text_file_reaches_the_model_as_text() {
    let bridge = Bridge::start("");
    let (data, expected) = (BASE64_STANDARD.encode("\u{feff}é,b"), "<file name=\"a.csv\">\né,b\n</file>");
    for data in [
        data.clone(),
        format!("data:text/csv;charset=utf-8;base64,{data}"),
        format!("data:application/vnd.ms-excel;base64,{data}"),
    ] {
        let part = json!({ "type": "input_file", "filename": "a.csv", "file_data": data });
        let reply = post(&bridge, "responses", "echo").with("input", json!([user(json!([part]))])).send();
        assert_eq!(reply.body["output"][0]["content"][0]["text"], expected, "{}", reply.body);
    }
    for source in [
        json!({ "type": "base64", "media_type": "text/csv", "data": data }),
        json!({ "type": "text", "data": "é,b" }),
    ] {
        let block = json!({ "type": "document", "title": "a.csv", "source": source });
        let reply = post(&bridge, "messages", "echo").with("messages", json!([user(json!([block]))])).send();
        assert_eq!(reply.body["content"][0]["text"], expected, "{}", reply.body);
    }
    let stored = json!([{ "type": "document", "source": { "type": "file", "file_id": "file_1" } }]);
    let reply = post(&bridge, "messages", "echo").with("messages", json!([user(stored)])).send();
    assert!(reply.status == 400 && reply.text.contains("stores no files"), "{}", reply.text);
}

#[test]
fn a_pdf_is_a_document_for_the_model_in_responses_and_messages() {
    let Some((model, bridge)) = start() else { return };
    let (data, url) = (BASE64_STANDARD.encode(PDF), "https://example.com/a.pdf");
    let sources = [
        json!({ "type": "base64", "media_type": "application/pdf", "data": data }),
        json!({ "type": "url", "url": url }),
    ];
    let sent = || {
        let blocks = model.last_request()["messages"][0]["content"].take();
        Vec::from_iter(blocks.as_array().unwrap().iter().filter_map(|block| block.get("source").cloned()))
    };
    let parts =
        json!([{ "type": "input_file", "file_data": data }, { "type": "input_file", "file_url": url }]);
    assert_eq!(post(&bridge, "responses", "claude").with("input", json!([user(parts)])).send().status, 200);
    assert_eq!(sent(), sources);
    let blocks = sources.iter().rev().map(|source| json!({ "type": "document", "source": source })).collect();
    assert_eq!(
        post(&bridge, "messages", "claude").with("messages", json!([user(blocks)])).send().status,
        200
    );
    assert_eq!(sent(), [sources[1].clone(), sources[0].clone()]);
}

#[test]
fn a_system_message_in_the_history_keeps_its_place() {
    let Some((model, bridge)) = start() else { return };
    let system = |text| json!({ "role": "system", "content": text });
    let mut messages = vec![system("MARK-first"), user("one".into()), system("MARK-later")];
    let send = |messages: &[Value]| post(&bridge, "messages", "claude").with("messages", messages).send();
    assert_eq!(send(&messages).status, 200);
    messages.extend([
        json!({ "role": "assistant", "content": "ok" }),
        system("MARK-last"),
        user("two".into()),
    ]);
    assert!(send(&messages).resumed());
    let [system, said] = ["system", "messages"].map(|field| model.last_request()[field].to_string());
    assert!(system.contains("MARK-first") && !system.contains("MARK-la"), "{system}");
    let places = ["] one", "[system] MARK-later", "[system] MARK-last", "] two"].map(|text| said.find(text));
    assert!(places[0].is_some() && places.is_sorted(), "{said}");
}

#[test]
fn an_unfinished_answer_is_continued_and_not_repeated() {
    let Some((model, bridge)) = start() else { return };
    let ask = |prompt: &str, begun: &str| {
        let messages = json!([user(prompt.into()), { "role": "assistant", "content": begun }]);
        bridge.chat("claude", "").with("messages", messages)
    };
    assert_eq!(ask("@@say three", "One, two,").send().answer(), "three");
    assert!(model.has_seen(r"[assistant] One, two,\n\n[system] The assistant's last message is unfinished"));
    assert_eq!(text_of(&ask("@@say One, two, three", "One, two,").stream().rest()), " three");
    let json = |begun| {
        ask(r#"@@json {"a":"x"}"#, begun).with("response_format", json!({ "type": "json_object" })).send()
    };
    assert_eq!(json(r#"{ "a": ""#).answer(), r#"x"}"#);
    assert!(json(r#"{"b"#).text.contains("does not begin"));
    assert_eq!(ask("@@say [1],[2]]", "[").send().answer(), "[1],[2]]");
    ask("hi", "").send().answer();
    assert!(!model.last_request().to_string().contains("[assistant]"));
}

#[test]
fn a_session_whose_answer_is_continued_has_its_prompt_once() {
    let Some((model, bridge)) = start() else { return };
    let (prompt, mut answer) = (user("MARK-task @@say one two three".into()), String::new());
    let send = |messages: Value| bridge.chat("claude", "").session("s").with("messages", messages);
    for _ in 0..3 {
        let so_far = json!({ "role": "assistant", "content": answer });
        let reply = send(json!([prompt, so_far])).with("max_tokens", 1).send();
        answer += reply.body["choices"][0]["message"]["content"].as_str().unwrap();
        assert_eq!(model.last_request().to_string().matches("MARK-task").count(), 1);
    }
    assert_eq!(answer.trim(), "one two thre");
    send(json!([user("next".into())])).send().answer();
    let sent = model.last_request().to_string();
    assert!(sent.matches("MARK-task").count() == 1 && sent.contains("[assistant] one two thre"), "{sent}");
}

#[test]
fn the_rarer_blocks_of_messages_are_text_and_an_empty_message_is_refused() {
    let bridge = Bridge::start("");
    let send = |messages: Value| post(&bridge, "messages", "echo").with("messages", messages).send();
    let found = json!({ "type": "search_result", "source": "a.example", "title": "A", "content": "text" });
    let [added, removed] =
        ["tool_addition", "tool_removal"].map(|kind| json!({ "type": kind, "tool": { "name": "f" } }));
    let text = send(json!([user(json!([found, added, removed]))])).body["content"][0]["text"].to_string();
    assert!(text.contains(r"A (a.example)\ntext") && text.matches("The tool `f`").count() == 2, "{text}");
    for empty in [json!([]), Value::Null, json!("")] {
        let reply =
            send(json!([user("hi".into()), { "role": "assistant", "content": "Done." }, user(empty)]));
        assert!(reply.status == 400 && reply.text.contains("blank"), "{}", reply.text);
    }
}

#[test]
fn a_later_response_keeps_the_tools_that_came_in_the_input() {
    let Some((model, bridge)) = start() else { return };
    let tools = json!({ "type": "additional_tools", "tools": [{ "type": "function", "name": "find" }] });
    let first = post(&bridge, "responses", "claude")
        .with("input", json!([tools, user("@@tool find".into())]))
        .send()
        .body;
    let after = |earlier: &Value, input: Value| {
        post(&bridge, "responses", "claude")
            .with("previous_response_id", earlier["id"].clone())
            .with("input", input)
            .send()
    };
    let output =
        json!({ "type": "function_call_output", "call_id": first["output"][0]["call_id"], "output": "it" });
    let second = after(&first, json!([output]));
    assert!(second.resumed() && model.requests().len() == 2, "{}", second.body);
    assert_eq!(after(&second.body, "@@tool find".into()).body["output"][0]["name"], "find");

    for id in
        bridge.get("/v1/runs").body["data"].as_array().unwrap().iter().map(|run| run["id"].as_str().unwrap())
    {
        assert_eq!(bridge.call("DELETE", &format!("/v1/responses/resp_{id}")).send().status, 200);
    }
    let sql = "SELECT count(*) FROM response_items";
    assert_eq!(bridge.setup.database().query_row(sql, (), |row| row.get::<_, i64>(0)).unwrap(), 0);
}

#[test]
fn asking_for_a_search_makes_it_another_request() {
    let bridge = Bridge::start("");
    bridge.chat("echo", "hi").run("r").send().answer();
    assert_eq!(bridge.chat("echo", "hi").run("r").with("web_search_options", json!({})).send().status, 409);
}

#[test]
fn a_long_text_or_call_is_streamed_in_short_lines() {
    const LIMIT: usize = 64 * 1024;
    let Some((_model, bridge)) = start() else { return };
    let long = "é\u{1}".repeat(100_000);
    let frames = bridge.chat("claude", &format!("@@say {long}")).stream().all_frames();
    assert!(text_of(&frames) == long && frames.iter().all(|frame| frame.raw.len() < LIMIT));

    let (arguments, mut chat) = (json!({ "text": long }), Dialogue::default());
    let prompt = chat.say(&format!("@@tool write {arguments}")).0.clone();
    let parse = |pieces: Vec<&str>| serde_json::from_str::<Value>(&pieces.concat()).unwrap();
    let frames = bridge
        .chat("claude", "")
        .with("messages", prompt.clone())
        .with("tools", json!([function("write")]))
        .stream()
        .all_frames();
    let deltas = Vec::from_iter(frames.iter().filter_map(|frame| frame.delta()["tool_calls"].get(0)));
    assert!(
        parse(deltas.iter().filter_map(|delta| delta["function"]["arguments"].as_str()).collect())
            == arguments
    );
    assert_eq!(
        deltas
            .iter()
            .filter(|delta| delta.get("id").is_some() || delta["function"].get("name").is_some())
            .count(),
        1
    );
    assert!(frames.iter().all(|frame| frame.raw.len() < LIMIT));

    let events = post(&bridge, "messages", "claude")
        .with("messages", prompt)
        .with("tools", json!([{ "name": "write" }]))
        .stream()
        .all_named();
    assert!(
        parse(events.iter().filter_map(|event| event["delta"]["partial_json"].as_str()).collect())
            == arguments
    );
    assert!(events.iter().all(|event| event.to_string().len() < LIMIT));
}

#[test]
fn custom_and_namespaced_tools_come_back_as_they_were_declared() {
    let Some((model, bridge)) = start() else { return };
    let grammar = json!({ "type": "grammar", "syntax": "regex", "definition": "MARK-grammar" });
    let tools = json!([
        { "type": "custom", "name": "patch", "format": grammar },
        { "type": "namespace", "name": "crm", "description": "MARK-crm", "tools": [{ "type": "function", "name": "find" }] },
    ]);
    let offer =
        |input: Value| post(&bridge, "responses", "claude").with("tools", tools.clone()).with("input", input);
    let events =
        offer(r#"@@tools [["patch",{"input":"*** a\nb"}],["find",{"n":1}]]"#.into()).stream().all_named();
    assert!(model.has_seen("MARK-grammar") && model.has_seen("MARK-crm"));
    let done = events.iter().find(|event| event["type"] == "response.custom_tool_call_input.done").unwrap();
    let response = &events.last().unwrap()["response"];
    let [patch, find] = [0, 1].map(|index| &response["output"][index]);
    assert_eq!(
        json!([
            done["input"],
            patch["type"],
            patch["name"],
            patch["input"],
            find["type"],
            find["namespace"],
            find["name"]
        ]),
        json!(["*** a\nb", "custom_tool_call", "patch", "*** a\nb", "function_call", "crm", "find"])
    );
    assert_eq!(
        bridge.get(&format!("/v1/responses/{}", response["id"].as_str().unwrap())).body["output"],
        response["output"]
    );

    let outputs = json!([
        { "type": "custom_tool_call_output", "call_id": patch["call_id"], "output": "patched" },
        { "type": "function_call_output", "call_id": find["call_id"], "output": "found" },
    ]);
    let reply = offer(outputs).with("previous_response_id", response["id"].clone()).send();
    assert_eq!(
        (&reply.body["output"][0]["content"][0]["text"], reply.resumed()),
        (&json!("result: patched found"), true)
    );
}

#[test]
fn an_agent_that_asks_for_a_search_stays_an_agent() {
    let Some((_model, bridge)) = start() else { return };
    let turn = bridge.chat("claude", "@@shell echo ran").session("s").with("web_search_options", json!({}));
    assert_eq!(turn.send().answer(), "result: ran");
}

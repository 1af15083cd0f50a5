use serde_json::json;

use super::subject::Prepared;

pub fn limits_apply_to_each_message_of_the_model(prepared: Prepared) {
    let it = prepared.start();
    let ask = |last: &str| {
        let script = json!(["narrate echo 1", "narrate echo 2", format!("say {last}")]);
        let call = it.chat(&format!("@@script {script}")).with("builtin_tools", true);
        let reply = call.with("max_tokens", 3).with("stop", json!(["\n", ".Check"])).send();
        let choice = &reply.body["choices"][0];
        json!([choice["message"]["content"], choice["finish_reason"]])
    };
    assert_eq!(ask("All is well."), json!(["Checking.\n\nChecking.\n\nAll is well.", "stop"]));
    assert_eq!(ask("All is well, I think."), json!(["Checking.\n\nChecking.\n\nAll is well,", "length"]));
}

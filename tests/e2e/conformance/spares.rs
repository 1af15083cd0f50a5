use serde_json::json;

use super::subject::{Prepared, Subject};
use crate::support::{Call, Dialogue, eventually, function, is_alive};

/// Checks that the spare which was waiting has served it.
fn on_the_spare<T>(it: &Subject, ask: impl FnOnce() -> T) -> T {
    let setup = &it.bridge.setup;
    eventually("one spare is waiting", || setup.spares().len() == 1);
    let spare = setup.spares()[0];
    let reply = ask();
    assert!(is_alive(spare) && !setup.spares().contains(&spare));
    reply
}

pub fn a_spare_serves_a_new_conversation_as_a_new_process_would(prepared: Prepared) {
    let mut it = prepared.with_spares().start();
    let ask = |text: &str, system| it.chat(text).instructed(system);
    ask("MARK-first", "MARK-system").send().answer();
    let second = on_the_spare(&it, || ask("MARK-second @@recall", "MARK-system").session("s").send());
    assert_eq!(sorted(second.answer()), ["MARK-second", "MARK-system", "recall:"]);
    assert!(it.model.last_model().contains(it.cli.model_at_provider));
    assert_eq!(sorted(ask("@@recall", "MARK-other").send().answer()), ["MARK-other", "recall:"]);

    it.bridge.power_off();
    it.bridge.restart();
    let resumed = it.turn("@@recall").send();
    assert!(resumed.resumed() && resumed.answer().contains("MARK-second"));

    if it.supports("functions") != "none" {
        let offer = || -> Call { it.chat("").with("tools", json!([function("own")])) };
        eventually("one spare is waiting", || it.bridge.setup.spares().len() == 1);
        let old = it.bridge.setup.spares();
        Dialogue::default().say("hi").send(offer()).answer();
        eventually("the old spare has made way", || !old.iter().any(|pid| is_alive(*pid)));
        let mut chat = Dialogue::default();
        on_the_spare(&it, || chat.say("@@every own").send(offer()));
        assert!(chat.carry_out(|_, _| "the-result".into()).send(offer()).answer().contains("the-result"));
    }
}

fn sorted(words: &str) -> Vec<&str> {
    let mut words = Vec::from_iter(words.split(' '));
    words.sort_unstable();
    words
}

use super::subject::Prepared;
use crate::support::Dialogue;

pub fn a_chat_is_resumed_and_an_edit_starts_afresh(prepared: Prepared) {
    let it = prepared.start();
    let mut chat = Dialogue::default();
    assert!(!chat.say("MARK-one").send(it.chat("")).resumed());
    let mut edited = chat.clone();
    let second = chat.say("MARK-undone @@recall").send(it.chat(""));
    assert_eq!((second.answer(), second.resumed()), ("recall: MARK-one MARK-undone", true));
    assert_eq!(it.model.last_request().to_string().matches("MARK-one").count(), 1);

    let again = edited.say("@@recall").send(it.chat(""));
    assert_eq!((again.answer(), again.resumed()), ("recall: MARK-one", false));
}

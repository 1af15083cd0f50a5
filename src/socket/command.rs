//! The commands, as clients write them.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::SentQuestions;
use crate::terminal::{Creation, Order};
use crate::turn::terminal::RequestId;

const MAX_NAME_CHARS: usize = 256;
const MAX_ID_BYTES: usize = 1024;
const MAX_LIST_ITEMS: usize = 4096;

pub struct Parsed {
    pub id: Option<RequestId>,
    /// The key of the terminal that it names.
    pub key: Option<String>,
    pub command: Result<Command, String>,
}

pub enum Command {
    Ping,
    List,
    Replay(u64),
    /// `fallback` is the terminal to use if the one that is named does not exist.
    Order {
        order: Order,
        fallback: Option<String>,
    },
}

/// Read apart from the rest, so that an error there still comes back with these.
#[derive(Deserialize)]
#[serde(expecting = "an object such as {\"cmd\":\"ping\"}")]
struct Envelope {
    id: Option<Box<RawValue>>,
    cmd: Option<Word>,
    session: Option<Word>,
    channel_id: Option<Word>,
}

#[derive(Deserialize)]
struct Fields {
    content: Option<Word>,
    keys: Option<Words>,
    digit: Option<Word>,
    question_id: Option<Word>,
    after: Option<Word>,
    store_resume: Option<bool>,
    team: Option<Word>,
    #[serde(alias = "exe")]
    cli: Option<Word>,
    parser: Option<Word>,
    args: Option<Vec<Word>>,
    #[serde(alias = "cwd")]
    working_dir: Option<Word>,
    env: Option<BTreeMap<String, Word>>,
    prompt: Option<Word>,
}

/// A command that answers a question is noted in `sent`.
pub fn parse(line: &[u8], sent: &SentQuestions) -> Parsed {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let refusal = |why: String| Parsed { id: None, key: None, command: Err(why) };
    let Envelope { id, cmd, session, channel_id } = match read(line) {
        Ok(_) if !line.trim_ascii_start().starts_with(b"{") => {
            return refusal("invalid JSON: expected an object".into());
        }
        Ok(envelope) => envelope,
        Err(why) => return refusal(format!("invalid JSON: {why}")),
    };
    if id.as_ref().is_some_and(|id| id.get().len() > MAX_ID_BYTES) {
        return refusal(format!("id is longer than the limit of {MAX_ID_BYTES} bytes"));
    }
    let (session, channel_id) = match (name("session", session), name("channel_id", channel_id)) {
        (Ok(session), Ok(channel_id)) => (session, channel_id),
        (Err(why), _) | (_, Err(why)) => return Parsed { id, ..refusal(why) },
    };
    let key = session.as_ref().map(|session| match &channel_id {
        Some(channel) if !session.ends_with(&format!(":{channel}")) => format!("{session}:{channel}"),
        _ => session.clone(),
    });
    let cmd = given(cmd).unwrap_or_default();
    let fields = read(line).map_err(|why| format!("invalid command: {why}"));
    let named = key.as_deref().unwrap_or_default();
    let command = fields.and_then(|fields| command(&cmd, named, session, channel_id, fields, sent));
    Parsed { id, key, command }
}

fn command(
    cmd: &str,
    key: &str,
    session: Option<String>,
    channel_id: Option<String>,
    mut fields: Fields,
    sent: &SentQuestions,
) -> Result<Command, String> {
    let question_id = given(fields.question_id.take());
    let meant_by_typing = |question_id: Option<String>| {
        if question_id.is_none() {
            sent.note_typing(key);
        }
        question_id.map(|id| sent.take_answer(key, Some(id)))
    };
    let content = |content: Option<Word>| content.map(|text| text.0).ok_or("content required");
    let order = match cmd {
        "ping" => return Ok(Command::Ping),
        "list" => return Ok(Command::List),
        "replay" => {
            let after = given(fields.after).ok_or("after required")?;
            return after
                .parse()
                .map(Command::Replay)
                .map_err(|_| "after must be the seq of an event, or 0".into());
        }
        "create" => {
            Order::Create(Box::new(creation(session.clone().unwrap_or_default(), channel_id, fields)?))
        }
        "send" => Order::Send(content(fields.content)?),
        "input" => Order::Input(content(fields.content)?, meant_by_typing(question_id)),
        "keystroke" => Order::Keys(fields.keys.ok_or("keys required")?.0, meant_by_typing(question_id)),
        "answer" => {
            let digit = given(fields.digit).ok_or("digit required")?;
            let digit = digit.trim().parse().map_err(|_| format!("invalid answer digit: {digit:.20}"))?;
            Order::Answer(digit, sent.take_answer(key, question_id))
        }
        "dump" => Order::Dump,
        "status" => Order::Status,
        "kill" => Order::Kill { keep_resume: fields.store_resume.unwrap_or_default() },
        "" => return Err("cmd required".into()),
        _ => return Err(format!("unknown command: {cmd:.100}")),
    };
    let session = session.ok_or("session name required")?;
    Ok(Command::Order { fallback: matches!(order, Order::Send(_)).then_some(session), order })
}

fn creation(session: String, channel_id: Option<String>, fields: Fields) -> Result<Creation, String> {
    let env = fields.env.unwrap_or_default();
    if let Some(name) = env.keys().find(|name| name.is_empty() || name.contains('=')) {
        return Err(format!("env: {name:.100} is not the name of a variable"));
    }
    Ok(Creation {
        session,
        channel_id,
        team: name("team", fields.team)?,
        cli: given(fields.cli).unwrap_or("claude".into()),
        parser: given(fields.parser),
        args: fields.args.into_iter().flatten().map(|arg| arg.0).collect(),
        working_dir: given(fields.working_dir),
        env: env.into_iter().map(|(name, value)| (name, value.0)).collect(),
        prompt_pattern: given(fields.prompt),
    })
}

fn read<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T, String> {
    let mut json = serde_json::Deserializer::from_slice(line);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| error.to_string())?;
    json.end().map(|()| value).map_err(|error| error.to_string())
}

/// An empty string counts as absent.
fn given(word: Option<Word>) -> Option<String> {
    word.map(|word| word.0).filter(|text| !text.is_empty())
}

fn name(field: &str, word: Option<Word>) -> Result<Option<String>, String> {
    match given(word) {
        Some(name) if name.chars().count() > MAX_NAME_CHARS || name.contains(char::is_control) => {
            Err(format!("{field} must be one line of at most {MAX_NAME_CHARS} characters"))
        }
        name => Ok(name),
    }
}

/// Text, which a client may well have written as a number, as with a chat's channel id.
struct Word(String);

/// A list of words, or one alone.
struct Words(Vec<String>);

struct WordsVisitor {
    takes_list: bool,
}

impl<'de> Visitor<'de> for WordsVisitor {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.takes_list { "a list of strings" } else { "a string" })
    }

    fn visit_str<E>(self, text: &str) -> Result<Vec<String>, E> {
        Ok(vec![text.into()])
    }

    fn visit_u64<E>(self, number: u64) -> Result<Vec<String>, E> {
        Ok(vec![number.to_string()])
    }

    fn visit_i64<E>(self, number: i64) -> Result<Vec<String>, E> {
        Ok(vec![number.to_string()])
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Vec<String>, E> {
        Ok(vec![flag.to_string()])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Vec<String>, A::Error> {
        if !self.takes_list {
            return Err(de::Error::invalid_type(de::Unexpected::Seq, &self));
        }
        let mut words = Vec::new();
        while let Some(Word(word)) = items.next_element()? {
            words.push(word);
            if words.len() > MAX_LIST_ITEMS {
                return Err(de::Error::custom(format!("more than the limit of {MAX_LIST_ITEMS} items")));
            }
        }
        Ok(words)
    }
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer
            .deserialize_any(WordsVisitor { takes_list: false })
            .map(|mut words| Self(words.pop().unwrap_or_default()))
    }
}

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WordsVisitor { takes_list: true }).map(Self)
    }
}

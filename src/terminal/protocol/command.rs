//! Parses a line from a client into a command.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer, SeqAccess, Visitor};

use super::notice::RequestId;
use crate::config::Env;

const MAX_NAME_CHARS: usize = 256;
const MAX_ID_BYTES: usize = 1024;
const MAX_LIST_ITEMS: usize = 4096;

/// An invalid command still has its `id` and `key`, as far as they could be read.
pub struct ParsedLine {
    pub id: Option<RequestId>,
    /// The key of the terminal that the command names: `session`, or `session:channel_id`.
    pub key: Option<String>,
    pub command: Result<Command>,
}

pub enum Command {
    Ping,
    List,
    Replay(u64),
    Terminal {
        command: TerminalCommand,
        question_id: Option<String>,
        /// The terminal to use if the one that is named does not exist.
        fallback: Option<String>,
    },
}

pub enum TerminalCommand {
    Create(Box<CreateRequest>),
    Send(String),
    Input(String),
    Keys(Vec<String>),
    Answer(u32),
    Cancel,
    Dump,
    Status,
    Kill { keep_resume: bool },
}

pub struct CreateRequest {
    pub session: String,
    pub channel_id: Option<String>,
    pub team: Option<String>,
    pub cli: String,
    pub parser: Option<String>,
    pub args: Vec<String>,
    pub working_dir: Option<String>,
    pub env: Env,
    pub prompt_pattern: Option<String>,
}

/// Read apart from [`Fields`], so that an error there can be returned with the command's id and key.
#[derive(Deserialize)]
#[serde(expecting = "an object such as {\"cmd\":\"ping\"}")]
struct Envelope {
    id: Option<RequestId>,
    cmd: Option<Text>,
    session: Option<Text>,
    channel_id: Option<Text>,
}

#[derive(Deserialize)]
struct Fields {
    content: Option<Text>,
    keys: Option<TextList>,
    digit: Option<Text>,
    question_id: Option<Text>,
    after: Option<Text>,
    store_resume: Option<bool>,
    team: Option<Text>,
    #[serde(alias = "exe")]
    cli: Option<Text>,
    parser: Option<Text>,
    args: Option<Vec<Text>>,
    #[serde(alias = "cwd")]
    working_dir: Option<Text>,
    env: Option<BTreeMap<String, Text>>,
    prompt: Option<Text>,
}

pub fn parse(line: &[u8]) -> ParsedLine {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
    let Envelope { id, cmd, session, channel_id } = match read_envelope(line) {
        Ok(envelope) => envelope,
        Err(error) => return ParsedLine { id: None, key: None, command: Err(error) },
    };
    let (session, channel_id) = match (name("session", session), name("channel_id", channel_id)) {
        (Ok(session), Ok(channel_id)) => (session, channel_id),
        (Err(error), _) | (_, Err(error)) => return ParsedLine { id, key: None, command: Err(error) },
    };
    let key = session.as_ref().map(|session| match &channel_id {
        Some(channel) if !session.ends_with(&format!(":{channel}")) => format!("{session}:{channel}"),
        _ => session.clone(),
    });
    let command = read_command(line, &non_empty(cmd).unwrap_or_default(), session, channel_id);
    ParsedLine { id, key, command }
}

fn read_envelope(line: &[u8]) -> Result<Envelope> {
    let envelope: Envelope = read_json(line).context("invalid JSON")?;
    // serde would also read a struct from an array.
    ensure!(line.trim_ascii_start().starts_with(b"{"), "invalid JSON: expected an object");
    let id_bytes = envelope.id.as_ref().map_or(0, |id| id.get().len());
    ensure!(id_bytes <= MAX_ID_BYTES, "id is longer than the limit of {MAX_ID_BYTES} bytes");
    Ok(envelope)
}

fn read_command(line: &[u8], cmd: &str, session: Option<String>, channel: Option<String>) -> Result<Command> {
    let mut fields: Fields = read_json(line).context("invalid command")?;
    let question_id = non_empty(fields.question_id.take());
    let command = match cmd {
        "ping" => return Ok(Command::Ping),
        "list" => return Ok(Command::List),
        "replay" => {
            let after = non_empty(fields.after).context("after required")?.parse().ok();
            return after.map(Command::Replay).context("after must be the seq of an event, or 0");
        }
        "create" => {
            TerminalCommand::Create(create(session.clone().unwrap_or_default(), channel, fields)?.into())
        }
        "send" => TerminalCommand::Send(fields.content.context("content required")?.0),
        "input" => TerminalCommand::Input(fields.content.context("content required")?.0),
        "keystroke" => TerminalCommand::Keys(fields.keys.context("keys required")?.0),
        "answer" => {
            let digit = non_empty(fields.digit).context("digit required")?;
            TerminalCommand::Answer(
                digit.trim().parse().map_err(|_| anyhow!("invalid answer digit: {digit:.20}"))?,
            )
        }
        "cancel" if question_id.is_some() => bail!("cancel takes no question_id"),
        "cancel" => TerminalCommand::Cancel,
        "dump" => TerminalCommand::Dump,
        "status" => TerminalCommand::Status,
        "kill" => TerminalCommand::Kill { keep_resume: fields.store_resume.unwrap_or_default() },
        "" => bail!("cmd required"),
        _ => bail!("unknown command: {cmd:.100}"),
    };
    let session = session.context("session name required")?;
    let fallback = matches!(command, TerminalCommand::Send(_)).then_some(session);
    Ok(Command::Terminal { command, question_id, fallback })
}

fn create(session: String, channel_id: Option<String>, fields: Fields) -> Result<CreateRequest> {
    let env = fields.env.unwrap_or_default();
    if let Some(name) = env.keys().find(|name| name.is_empty() || name.contains('=')) {
        bail!("env: {name:.100} is not the name of a variable");
    }
    Ok(CreateRequest {
        session,
        channel_id,
        team: name("team", fields.team)?,
        cli: non_empty(fields.cli).unwrap_or("claude".into()),
        parser: non_empty(fields.parser),
        args: fields.args.into_iter().flatten().map(|arg| arg.0).collect(),
        working_dir: non_empty(fields.working_dir),
        env: env.into_iter().map(|(name, value)| (name, value.0)).collect(),
        prompt_pattern: non_empty(fields.prompt),
    })
}

/// The error names the field that is wrong.
fn read_json<T: DeserializeOwned>(line: &[u8]) -> Result<T> {
    let mut json = serde_json::Deserializer::from_slice(line);
    let value = serde_path_to_error::deserialize(&mut json).map_err(|error| anyhow!("{error}"))?;
    Ok(json.end().map(|()| value)?)
}

/// An empty string counts as absent.
fn non_empty(text: Option<Text>) -> Option<String> {
    text.map(|text| text.0).filter(|text| !text.is_empty())
}

fn name(field: &str, text: Option<Text>) -> Result<Option<String>> {
    let name = non_empty(text);
    let is_valid = |name: &String| name.chars().count() <= MAX_NAME_CHARS && !name.contains(char::is_control);
    ensure!(name.iter().all(is_valid), "{field} must be one line of at most {MAX_NAME_CHARS} characters");
    Ok(name)
}

/// A string, which a client may also write as a number or a boolean, as with a chat's channel id.
struct Text(String);

/// A list of texts, or one alone.
struct TextList(Vec<String>);

struct TextVisitor {
    takes_list: bool,
}

impl<'de> Visitor<'de> for TextVisitor {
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
        let mut texts = Vec::new();
        while let Some(Text(text)) = items.next_element()? {
            texts.push(text);
            if texts.len() > MAX_LIST_ITEMS {
                return Err(de::Error::custom(format!("more than the limit of {MAX_LIST_ITEMS} items")));
            }
        }
        Ok(texts)
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(deserializer.deserialize_any(TextVisitor { takes_list: false })?.pop().unwrap_or_default()))
    }
}

impl<'de> Deserialize<'de> for TextList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextVisitor { takes_list: true }).map(Self)
    }
}

//! A Responses request's own fields.

use axum::http::HeaderMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value, json};
use utoipa::ToSchema;

use super::recall::Recalled;
use crate::http::ask::options::{self, Choice, Declaration, FormatKind};
use crate::http::ask::{Ask, Backends, Conversation, Dialect, Prompt, TextOr, refuse_unsupported};
use crate::http::chat::messages::{ContentPart, Role};
use crate::http::error::{ApiError, Result};
use crate::http::extract;
use crate::store::{KeptResponse, ResponseInput};
use crate::turn::{self, Effort, FunctionCall, Message};

#[derive(Deserialize, ToSchema)]
#[schema(as = ResponseRequest)]
pub struct Body {
    #[serde(default)]
    #[schema(schema_with = TextOr::<Item>::schema)]
    input: TextOr<Item>,
    instructions: Option<String>,
    max_output_tokens: Option<f64>,
    #[serde(default)]
    text: TextOptions,
    #[serde(default)]
    reasoning: ReasoningOptions,
    #[serde(default)]
    tools: Vec<Tool>,
    tool_choice: Option<ToolChoice>,
    parallel_tool_calls: Option<bool>,
    #[serde(default)]
    background: bool,
    store: Option<bool>,
    #[expect(dead_code, reason = "`Recalled` has read it")]
    previous_response_id: Option<String>,

    #[schema(ignore, value_type = Option<Object>)]
    conversation: Option<IgnoredAny>,
    #[schema(ignore, value_type = Option<Object>)]
    prompt: Option<IgnoredAny>,
    #[serde(default)]
    top_logprobs: u64,
}

/// Any item of the input. A message need not say its type, so no tag can tell them apart.
#[derive(Default, Deserialize, ToSchema)]
#[schema(as = InputItem)]
pub struct Item {
    #[serde(rename = "type")]
    kind: Option<ItemKind>,
    id: Option<String>,
    role: Option<Role>,
    #[serde(default, alias = "output")]
    #[schema(schema_with = TextOr::<ContentPart>::schema_or_null)]
    content: TextOr<ContentPart>,
    call_id: Option<String>,
    name: Option<String>,
    arguments: Option<String>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ItemKind {
    Message,
    FunctionCall,
    FunctionCallOutput,
    Reasoning,
    ItemReference,
}

#[derive(Default, Deserialize, ToSchema)]
struct TextOptions {
    format: Option<TextFormat>,
}

#[derive(Deserialize, ToSchema)]
struct TextFormat {
    #[serde(rename = "type")]
    kind: FormatKind,
    strict: Option<bool>,
}

#[derive(Default, Deserialize, ToSchema)]
struct ReasoningOptions {
    effort: Option<Effort>,
}

#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = ResponseTool)]
enum Tool {
    Function(Declaration),
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "must be auto, none or required, or name a function or the allowed tools")]
#[schema(as = ResponseToolChoice)]
enum ToolChoice {
    Mode(String),
    Named(Tool),
    Allowed { mode: String, tools: Vec<Tool> },
}

/// With the fields that its response repeats. Blocks.
pub fn parse(
    backends: &Backends,
    headers: &HeaderMap,
    bytes: &[u8],
    mut recalled: Recalled,
) -> Result<(Ask, Map<String, Value>)> {
    let (mut settings, mut kept, mut is_background) = (Map::new(), None, false);
    let mut ask = Ask::parse(Dialect::Responses, backends, headers, bytes, |fields| {
        let body: Body = extract::typed(fields)?;
        let is_stored = body.store != Some(false);
        (settings, is_background) = (repeated(fields, bytes), body.background);
        if is_background && !is_stored {
            return Err(ApiError::invalid_param(
                "background",
                "needs `store`, or the response could never be read",
            ));
        }
        let (prompt, input) = body.into_prompt(bytes, &mut recalled)?;
        kept = is_stored.then(|| KeptResponse { settings: settings.clone(), input });
        Ok(prompt)
    })?;
    let submission = &mut ask.submission;
    if submission.session_name.is_some() && recalled.implicit_session.is_some() {
        let problem =
            "cannot go with a session id, whose session may have moved on since; send one of the two";
        return Err(ApiError::invalid_param("previous_response_id", problem));
    }
    (submission.follows, submission.is_background, submission.response) =
        (recalled.implicit_session, is_background, kept);
    Ok((ask, settings))
}

fn repeated(fields: &Map<String, Value>, bytes: &[u8]) -> Map<String, Value> {
    let defaults = [
        ("background", json!(false)),
        ("instructions", Value::Null),
        ("max_output_tokens", Value::Null),
        ("parallel_tool_calls", json!(true)),
        ("previous_response_id", Value::Null),
        ("reasoning", json!({ "effort": null, "summary": null })),
        ("store", json!(true)),
        ("temperature", Value::Null),
        ("text", json!({ "format": { "type": "text" } })),
        ("tool_choice", json!("auto")),
        ("tools", json!([])),
        ("top_p", Value::Null),
    ];
    // In `fields`, a header may have added a credential to it.
    let metadata = extract::text_at(bytes, &["metadata"]).and_then(|text| serde_json::from_str(text).ok());
    let given =
        defaults.map(|(name, default)| (name.to_owned(), fields.get(name).cloned().unwrap_or(default)));
    given.into_iter().chain([("metadata".into(), Value::Object(metadata.unwrap_or_default()))]).collect()
}

impl Body {
    /// With what a later response inherits.
    fn into_prompt(self, bytes: &[u8], recalled: &mut Recalled) -> Result<(Prompt, ResponseInput)> {
        refuse_unsupported(&[
            (
                "conversation",
                self.conversation.is_some(),
                "conversations; use previous_response_id or session_id",
            ),
            ("prompt", self.prompt.is_some(), "stored prompts"),
            ("top_logprobs", self.top_logprobs > 0, "log probabilities"),
        ])?;
        let format = match self.text.format {
            Some(TextFormat { kind, strict }) => {
                options::format(kind, strict == Some(true), bytes, &["text", "format", "schema"])?
            }
            None => None,
        };
        let cutoff = options::cutoff("stop", Vec::new(), &[self.max_output_tokens], format.as_ref())?;
        let declared = |tools: Vec<Tool>| tools.into_iter().map(|Tool::Function(declaration)| declaration);
        let choice = match self.tool_choice {
            None => Choice::default(),
            Some(ToolChoice::Mode(mode)) => Choice::of_mode(&mode)?,
            Some(ToolChoice::Named(Tool::Function(function))) => Choice::of_name(function.name),
            Some(ToolChoice::Allowed { mode, tools }) => Choice::of_mode(&mode)?.among(declared(tools)),
        };
        let offer = options::offer(
            declared(self.tools).collect(),
            bytes,
            &["parameters"],
            choice.in_parallel(self.parallel_tool_calls),
        )?;

        let ResponseInput { system, messages, options: inherited } = std::mem::take(&mut recalled.history);
        let mut conversation = Conversation { system, messages };
        for (index, item) in self.input.0.into_iter().enumerate() {
            item.add_to(&mut conversation, recalled)
                .map_err(|problem| ApiError::invalid_param(format!("input[{index}]"), problem))?;
        }
        // Unlike a system message, `instructions` hold for this response alone.
        let input = ResponseInput {
            system: conversation.system.clone(),
            messages: conversation.messages.clone(),
            options: inherited.clone(),
        };
        let (system, messages) =
            conversation.finish().map_err(|problem| ApiError::invalid_param("input", problem))?;
        let system = self
            .instructions
            .into_iter()
            .chain(system)
            .reduce(|first, second| format!("{first}\n\n{second}"));
        Ok((
            Prompt { system, messages, effort: self.reasoning.effort, cutoff, format, offer, inherited },
            input,
        ))
    }
}

impl Item {
    pub fn reference(&self) -> Option<&str> {
        self.id
            .as_deref()
            .filter(|_| matches!((self.kind, self.role), (Some(ItemKind::ItemReference), _) | (None, None)))
    }

    fn add_to(
        self,
        conversation: &mut Conversation,
        recalled: &Recalled,
    ) -> std::result::Result<(), &'static str> {
        if let Some(id) = self.reference() {
            let answer = recalled.item(id).ok_or("refers to no item of a response")?;
            Some(answer)
                .filter(|answer| !answer.is_blank())
                .into_iter()
                .for_each(|answer| conversation.extend_answer(answer));
            return Ok(());
        }
        let (parts, call) = (ContentPart::convert_all(self.content)?, self.call_id.ok_or("needs a call_id"));
        match (self.kind.unwrap_or(ItemKind::Message), self.role) {
            (ItemKind::Reasoning, _) => {}
            (ItemKind::FunctionCall, _) => {
                let call = FunctionCall {
                    id: call?,
                    name: self.name.ok_or("needs a name")?,
                    arguments: self.arguments.unwrap_or_default(),
                };
                conversation.extend_answer(Message::answer(String::new(), vec![call]));
            }
            (ItemKind::FunctionCallOutput, _) => {
                conversation.messages.push(Message::result(call?, false, parts))
            }
            (ItemKind::ItemReference, _) => return Err("needs an id"),
            (ItemKind::Message, Some(Role::System | Role::Developer)) => conversation.instruct(&parts)?,
            (ItemKind::Message, Some(Role::User)) => {
                conversation.messages.push(Message::new(turn::Role::User, parts))
            }
            (ItemKind::Message, Some(Role::Assistant)) => {
                conversation.extend_answer(Message::new(turn::Role::Assistant, parts))
            }
            (ItemKind::Message, Some(Role::Tool) | None) => {
                return Err("needs the role user, assistant, system or developer");
            }
        }
        Ok(())
    }
}

impl From<String> for Item {
    fn from(text: String) -> Self {
        Self { role: Some(Role::User), content: TextOr(vec![text.into()]), ..Self::default() }
    }
}

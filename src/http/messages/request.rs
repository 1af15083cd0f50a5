//! A Messages request's own fields.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::http::ask::options::{self, Choice, Declaration, FormatKind};
use crate::http::ask::{Conversation, Prompt, TextOr, image, refuse_unsupported};
use crate::http::chat::messages::Role;
use crate::http::error::{ApiError, Result};
use crate::turn::{self, Effort, FunctionCall, Part};

#[derive(Deserialize, ToSchema)]
#[schema(as = MessageRequest)]
pub struct Body {
    #[serde(default)]
    #[schema(schema_with = TextOr::<Block>::schema)]
    system: TextOr<Block>,
    messages: Vec<Message>,
    max_tokens: Option<f64>,
    stop_sequences: Option<Vec<String>>,
    tools: Option<Vec<Tool>>,
    tool_choice: Option<ToolChoice>,
    thinking: Option<Thinking>,
    output_config: Option<OutputConfig>,
    /// The older place for `output_config.format`.
    output_format: Option<OutputFormat>,

    #[schema(ignore, value_type = Option<Object>)]
    mcp_servers: Option<Vec<IgnoredAny>>,
    #[schema(ignore, value_type = Option<Object>)]
    container: Option<IgnoredAny>,
    #[schema(ignore, value_type = Option<Object>)]
    compaction: Option<IgnoredAny>,
    #[schema(ignore, value_type = Option<Object>)]
    thread: Option<IgnoredAny>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = InputMessage)]
struct Message {
    role: Role,
    #[schema(schema_with = TextOr::<Block>::schema)]
    content: TextOr<Block>,
}

#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = InputBlock)]
pub enum Block {
    Text {
        text: String,
    },
    Image {
        source: Source,
    },
    ToolUse {
        id: String,
        name: String,
        input: Value,
    },
    ToolResult {
        tool_use_id: String,
        #[serde(default)]
        #[schema(schema_with = TextOr::<Block>::schema)]
        content: TextOr<Block>,
        is_error: Option<bool>,
    },
    #[serde(alias = "redacted_thinking")]
    Thinking,
}

#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = ImageSource)]
pub enum Source {
    Base64 { media_type: String, data: String },
    Url { url: String },
}

#[derive(Deserialize, ToSchema)]
#[schema(as = MessageTool)]
struct Tool {
    #[serde(rename = "type")]
    kind: Option<String>,
    #[serde(flatten)]
    declaration: Declaration,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = MessageToolChoice)]
struct ToolChoice {
    #[serde(rename = "type")]
    kind: String,
    name: Option<String>,
    disable_parallel_tool_use: Option<bool>,
}

#[derive(Deserialize, ToSchema)]
struct Thinking {
    #[serde(rename = "type")]
    kind: String,
    budget_tokens: Option<u64>,
}

#[derive(Default, Deserialize, ToSchema)]
struct OutputConfig {
    effort: Option<Effort>,
    format: Option<OutputFormat>,
}

#[derive(Deserialize, ToSchema)]
struct OutputFormat {
    #[serde(rename = "type")]
    kind: FormatKind,
}

impl Body {
    /// A client that did not ask for thinking takes the first block for the answer.
    pub fn shows_thinking(&self) -> bool {
        self.thinking.as_ref().is_some_and(|thinking| thinking.kind != "disabled")
    }

    pub fn into_prompt(self, bytes: &[u8]) -> Result<Prompt> {
        let tools = self.tools.unwrap_or_default();
        refuse_unsupported(&[
            (
                "tools",
                tools.iter().any(|tool| tool.kind.as_ref().is_some_and(|kind| kind != "custom")),
                "Anthropic's own tools",
            ),
            (
                "mcp_servers",
                self.mcp_servers.is_some_and(|servers| !servers.is_empty()),
                "this form of `mcp`",
            ),
            ("container", self.container.is_some(), "Anthropic's containers"),
            ("compaction", self.compaction.is_some(), "compaction on request"),
        ])?;
        // On this code, the SDKs' tool runner sends the whole conversation instead.
        refuse_unsupported(&[("thread", self.thread.is_some(), "threads; send the whole conversation")])
            .map_err(|error| error.with("details", json!({ "error_code": "thread_unsupported_request" })))?;
        let OutputConfig { effort, format } = self.output_config.unwrap_or_default();
        let format = match (format, self.output_format) {
            (Some(format), _) => {
                options::format(format.kind, false, bytes, &["output_config", "format", "schema"])?
            }
            (None, Some(format)) => options::format(format.kind, false, bytes, &["output_format", "schema"])?,
            (None, None) => None,
        };
        let stop = self.stop_sequences.unwrap_or_default();
        let cutoff = options::cutoff("stop_sequences", stop, &[self.max_tokens], format.as_ref())?;
        let choice = self.tool_choice.map(ToolChoice::convert).transpose()?.unwrap_or_default();
        let offer = options::offer(
            tools.into_iter().map(|tool| tool.declaration).collect(),
            bytes,
            &["input_schema"],
            choice,
        )?;
        let effort =
            effort.or(self.thinking.and_then(|thinking| thinking.budget_tokens).map(|budget| match budget {
                ..4096 => Effort::Low,
                4096..16_384 => Effort::Medium,
                _ => Effort::High,
            }));

        let mut conversation = Conversation::default();
        let system = Message { role: Role::System, content: self.system };
        system.add_to(&mut conversation).map_err(|problem| ApiError::invalid_param("system", problem))?;
        for (index, message) in self.messages.into_iter().enumerate() {
            message
                .add_to(&mut conversation)
                .map_err(|problem| ApiError::invalid_param(format!("messages[{index}]"), problem))?;
        }
        let (system, messages) =
            conversation.finish().map_err(|problem| ApiError::invalid_param("messages", problem))?;
        Ok(Prompt { system, messages, effort, cutoff, format, offer, inherited: Default::default() })
    }
}

impl ToolChoice {
    fn convert(self) -> Result<Choice> {
        let choice = match (self.kind.as_str(), self.name) {
            ("tool", Some(name)) => Choice::of_name(name),
            (mode, _) => Choice::of_mode(mode)?,
        };
        Ok(choice.in_parallel(self.disable_parallel_tool_use.map(|is_disabled| !is_disabled)))
    }
}

impl Message {
    fn add_to(self, conversation: &mut Conversation) -> std::result::Result<(), &'static str> {
        let (mut parts, mut calls) = (Vec::new(), Vec::new());
        for block in self.content.0 {
            match (block, self.role) {
                (Block::Thinking, _) => {}
                (Block::ToolUse { id, name, input }, Role::Assistant) => {
                    calls.push(FunctionCall { id, name, arguments: input.to_string() })
                }
                (Block::ToolResult { tool_use_id, content, is_error }, Role::User) => {
                    let parts =
                        content.0.into_iter().map(Block::into_part).collect::<std::result::Result<_, _>>()?;
                    conversation.messages.push(turn::Message::result(
                        tool_use_id,
                        is_error == Some(true),
                        parts,
                    ));
                }
                (block, _) => parts.push(block.into_part()?),
            }
        }
        match self.role {
            Role::System | Role::Developer => conversation.instruct(&parts)?,
            Role::Assistant => conversation
                .extend_answer(turn::Message { calls, ..turn::Message::new(turn::Role::Assistant, parts) }),
            Role::User | Role::Tool => conversation
                .messages
                .extend((!parts.is_empty()).then(|| turn::Message::new(turn::Role::User, parts))),
        }
        Ok(())
    }
}

impl Block {
    fn into_part(self) -> std::result::Result<Part, &'static str> {
        match self {
            Self::Text { text } => Ok(Part::Text(text)),
            Self::Image { source: Source::Url { url } } => image(url, None),
            Self::Image { source: Source::Base64 { media_type, data } } => image(data, Some(&media_type)),
            _ => Err("a tool_use belongs in an assistant's message, and a tool_result in a user's"),
        }
    }
}

impl From<String> for Block {
    fn from(text: String) -> Self {
        Self::Text { text }
    }
}

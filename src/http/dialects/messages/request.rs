//! Reads the fields that are particular to a Messages request.

use anyhow::bail;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use smart_default::SmartDefault;
use utoipa::ToSchema;

use crate::http::error::{ApiError, Result};
use crate::http::request::options::{self, Declaration, FormatKind, ToolSelection, refuse_unsupported};
use crate::http::request::{ConversationBuilder, Prompt, Role, TextOr, image};
use crate::model::{self, Effort, FunctionCall, Part};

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

    // Read only to refuse them.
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

#[derive(SmartDefault, Deserialize, ToSchema)]
#[schema(as = MessageToolChoice)]
struct ToolChoice {
    #[default("auto".into())]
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

#[derive(Default, Deserialize, ToSchema)]
struct OutputFormat {
    #[serde(rename = "type")]
    kind: FormatKind,
}

impl Body {
    /// Thinking is sent only on request, since a client that does not expect it takes the first block for the answer.
    pub fn shows_thinking(&self) -> bool {
        self.thinking.as_ref().is_some_and(|thinking| thinking.kind != "disabled")
    }

    pub fn into_prompt(self, bytes: &[u8]) -> Result<Prompt> {
        let tools = self.tools.unwrap_or_default();
        let has_hosted_tool =
            tools.iter().any(|tool| tool.kind.as_ref().is_some_and(|kind| kind != "custom"));
        let has_mcp_servers = self.mcp_servers.is_some_and(|servers| !servers.is_empty());
        refuse_unsupported(&[
            ("tools", has_hosted_tool, "Anthropic's own tools"),
            ("mcp_servers", has_mcp_servers, "this form of `mcp`"),
            ("container", self.container.is_some(), "Anthropic's containers"),
            ("compaction", self.compaction.is_some(), "compaction on request"),
        ])?;
        // On this error code, the SDKs' tool runner sends the whole conversation instead.
        refuse_unsupported(&[("thread", self.thread.is_some(), "threads; send the whole conversation")])
            .map_err(|error| error.with("details", json!({ "error_code": "thread_unsupported_request" })))?;
        let OutputConfig { effort, format } = self.output_config.unwrap_or_default();
        let (OutputFormat { kind }, schema_path) = match format {
            Some(format) => (format, &["output_config", "format", "schema"][..]),
            None => (self.output_format.unwrap_or_default(), &["output_format", "schema"][..]),
        };
        let format = options::format(kind, false, bytes, schema_path)?;
        let stop = self.stop_sequences.unwrap_or_default();
        let cutoff = options::cutoff("stop_sequences", stop, &[self.max_tokens], format.as_ref())?;
        let ToolChoice { kind, name, disable_parallel_tool_use } = self.tool_choice.unwrap_or_default();
        let (mode, only) = match name {
            Some(name) if kind == "tool" => ("required".into(), Some(vec![name])),
            _ => (kind, None),
        };
        let choice = ToolSelection { mode, only, one_at_a_time: disable_parallel_tool_use == Some(true) };
        let declared = tools.into_iter().map(|tool| tool.declaration).collect();
        let tools = options::tools(declared, bytes, &["input_schema"], choice)?;
        let effort =
            effort.or(self.thinking.and_then(|thinking| thinking.budget_tokens).map(|budget| match budget {
                ..4096 => Effort::Low,
                4096..16_384 => Effort::Medium,
                _ => Effort::High,
            }));

        let mut conversation = ConversationBuilder::default();
        let system = Message { role: Role::System, content: self.system };
        system.add_to(&mut conversation).map_err(|problem| ApiError::invalid_param("system", problem))?;
        for (index, message) in self.messages.into_iter().enumerate() {
            let invalid = |problem| ApiError::invalid_param(format!("messages[{index}]"), problem);
            message.add_to(&mut conversation).map_err(invalid)?;
        }
        let (system, messages) = conversation.finish("messages")?;
        Ok(Prompt { system, messages, effort, cutoff, format, tools, inherited: Default::default() })
    }
}

impl Message {
    fn add_to(self, conversation: &mut ConversationBuilder) -> anyhow::Result<()> {
        let (mut parts, mut calls) = (Vec::new(), Vec::new());
        for block in self.content.0 {
            match (block, self.role) {
                (Block::Thinking, _) => {}
                (Block::ToolUse { id, name, input }, Role::Assistant) => {
                    calls.push(FunctionCall { id, name, arguments: input.to_string() })
                }
                (Block::ToolResult { tool_use_id, content, is_error }, Role::User) => {
                    let parts = content.0.into_iter().map(Block::into_part).collect::<Result<_, _>>()?;
                    let result = model::Message::result(tool_use_id, is_error == Some(true), parts);
                    conversation.messages.push(result);
                }
                (block, _) => parts.push(block.into_part()?),
            }
        }
        match self.role {
            Role::User | Role::Tool if parts.is_empty() => Ok(()),
            role => conversation.add(role, parts, calls),
        }
    }
}

impl Block {
    fn into_part(self) -> anyhow::Result<Part> {
        match self {
            Self::Text { text } => Ok(Part::Text(text)),
            Self::Image { source: Source::Url { url } } => image(url, None),
            Self::Image { source: Source::Base64 { media_type, data } } => image(data, Some(&media_type)),
            _ => bail!("a tool_use belongs in an assistant's message, and a tool_result in a user's"),
        }
    }
}

impl From<String> for Block {
    fn from(text: String) -> Self {
        Self::Text { text }
    }
}

//! The content blocks of a Messages request.

use anyhow::{Result, bail};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

use crate::http::request::attachment::{self, NO_FILES_API};
use crate::http::request::{ConversationBuilder, Role, TextOr, Toolbox};
use crate::model::{FunctionCall, Message, Part};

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
    Document {
        source: Source,
        title: Option<String>,
        context: Option<String>,
    },
    SearchResult {
        source: String,
        title: String,
        #[schema(value_type = Value)]
        content: TextOr<Block>,
    },
    ToolUse {
        id: String,
        name: String,
        input: Value,
    },
    ToolResult {
        tool_use_id: String,
        /// A text, or a list of blocks.
        #[serde(default)]
        #[schema(value_type = Value)]
        content: TextOr<Block>,
        is_error: Option<bool>,
    },
    /// Loads a deferred tool.
    ToolReference {
        tool_name: String,
    },
    ToolAddition {
        tool: ToolName,
    },
    ToolRemoval {
        tool: ToolName,
    },
    /// Ignored, as are the traces of Anthropic's own searches. Only Anthropic can read them.
    #[serde(
        alias = "redacted_thinking",
        alias = "server_tool_use",
        alias = "web_search_tool_result",
        alias = "tool_search_tool_result"
    )]
    Thinking,
}

#[derive(Deserialize, ToSchema)]
pub struct ToolName {
    name: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schema(as = BlockSource)]
pub enum Source {
    Base64 {
        media_type: String,
        data: String,
    },
    Url {
        url: String,
    },
    Text {
        data: String,
    },
    Content {
        #[schema(value_type = Value)]
        content: TextOr<Block>,
    },
    /// Refused.
    File,
}

pub fn add_message(
    role: Role,
    blocks: Vec<Block>,
    conversation: &mut ConversationBuilder,
    toolbox: &mut Toolbox,
) -> Result<()> {
    let (mut parts, mut calls, mut has_results) = (Vec::new(), Vec::new(), false);
    for block in blocks {
        match (block, role) {
            (Block::Thinking, _) => {}
            (Block::ToolUse { id, name, input }, Role::Assistant) => {
                calls.push(FunctionCall::new(id, name, input.to_string()))
            }
            (Block::ToolResult { tool_use_id, content, is_error }, Role::User) => {
                let parts = parts_of(content, toolbox)?;
                conversation.messages.push(Message::result(tool_use_id, is_error == Some(true), parts));
                has_results = true;
            }
            (block, _) => parts.extend(block.into_parts(toolbox)?),
        }
    }
    if has_results && parts.is_empty() { Ok(()) } else { conversation.add(role, parts, calls) }
}

fn parts_of(blocks: TextOr<Block>, toolbox: &mut Toolbox) -> Result<Vec<Part>> {
    let parts = blocks.0.into_iter().map(|block| block.into_parts(toolbox));
    Ok(parts.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

impl Block {
    /// Claude Code names its version in a first block, which is a header for Anthropic's server and no part of the
    /// prompt. Some versions change it with each request.
    pub fn is_attribution(&self) -> bool {
        matches!(self, Self::Text { text } if text.starts_with("x-anthropic-billing-header:") && !text.trim().contains('\n'))
    }

    fn into_parts(self, toolbox: &mut Toolbox) -> Result<Vec<Part>> {
        Ok(match self {
            Self::Text { text } => vec![Part::Text(text)],
            Self::Image { source: Source::File } => bail!(NO_FILES_API),
            Self::Image { source: Source::Url { url } } => vec![attachment::image(url, None)?],
            Self::Image { source: Source::Base64 { media_type, data } } => {
                vec![attachment::image(data, Some(&media_type))?]
            }
            Self::Image { .. } => bail!("an image's source must be base64 or url"),
            Self::Document { source, title, context } => {
                let parts = source.into_document(title.as_deref(), toolbox)?;
                context.map(Part::Text).into_iter().chain(parts).collect()
            }
            Self::SearchResult { source, title, content } => {
                [vec![Part::Text(format!("{title} ({source})"))], parts_of(content, toolbox)?].concat()
            }
            Self::ToolReference { tool_name: name } | Self::ToolAddition { tool: ToolName { name } } => {
                vec![Part::Text(toolbox.refer_to(&name)?)]
            }
            Self::ToolRemoval { tool } => {
                vec![Part::Text(format!("The tool `{}` is no longer available.", tool.name))]
            }
            Self::ToolUse { .. } | Self::ToolResult { .. } | Self::Thinking => {
                bail!("a tool_use belongs in an assistant's message, and a tool_result in a user's")
            }
        })
    }
}

impl Source {
    fn into_document(self, title: Option<&str>, toolbox: &mut Toolbox) -> Result<Vec<Part>> {
        Ok(match self {
            Self::Base64 { media_type, data } => vec![attachment::file(data, Some(&media_type), title)?],
            Self::Url { url } => vec![attachment::file(url, None, title)?],
            Self::Text { data } => vec![attachment::text_file(&data, title)],
            Self::Content { content } => title
                .map(|title| Part::Text(title.into()))
                .into_iter()
                .chain(parts_of(content, toolbox)?)
                .collect(),
            Self::File => bail!(NO_FILES_API),
        })
    }
}

impl From<String> for Block {
    fn from(text: String) -> Self {
        Self::Text { text }
    }
}

//! OpenAI's messages, in the many forms that clients write them.

use serde::Deserialize;
use utoipa::ToSchema;

use crate::http::ask::{Conversation, TextOr, image};
use crate::http::error::{ApiError, Result};
use crate::turn::{self, FunctionCall, Part};

#[derive(Deserialize, ToSchema)]
#[serde(expecting = "a message such as {\"role\": \"user\", \"content\": \"hi\"}")]
#[schema(as = ChatMessage)]
pub struct Message {
    role: Role,
    #[serde(default)]
    #[schema(schema_with = TextOr::<ContentPart>::schema_or_null)]
    content: TextOr<ContentPart>,
    tool_calls: Option<Vec<ToolCall>>,
    tool_call_id: Option<String>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    System,
    Developer,
    User,
    Assistant,
    #[serde(alias = "function")]
    Tool,
}

/// Of a chat message, or of a response's input.
#[derive(Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ContentPart {
    #[serde(alias = "input_text", alias = "output_text", alias = "reasoning_text")]
    Text {
        text: String,
    },
    Refusal {
        refusal: String,
    },
    #[serde(alias = "input_image")]
    ImageUrl {
        image_url: ImageUrl,
    },
    Image {
        image: String,
        #[serde(rename = "mediaType", alias = "mimeType")]
        media_type: Option<String>,
    },
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "image_url must be a URL, or an object with a url")]
pub enum ImageUrl {
    Bare(String),
    Wrapped { url: String },
}

#[derive(Deserialize, ToSchema)]
#[schema(as = ResentToolCall)]
struct ToolCall {
    #[serde(default)]
    id: String,
    function: Function,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = ResentFunction)]
struct Function {
    name: String,
    #[serde(default)]
    arguments: String,
}

/// The system text, and the rest.
pub fn convert(messages: Vec<Message>) -> Result<(Option<String>, Vec<turn::Message>)> {
    let mut conversation = Conversation::default();
    for (index, Message { role, content, tool_calls, tool_call_id }) in messages.into_iter().enumerate() {
        let invalid = |problem| ApiError::invalid_param(format!("messages[{index}].content"), problem);
        let parts = ContentPart::convert_all(content).map_err(invalid)?;
        let calls = tool_calls.into_iter().flatten();
        let calls = calls.map(|ToolCall { id, function: Function { name, arguments } }| FunctionCall {
            id,
            name,
            arguments,
        });
        conversation.messages.push(match (role, tool_call_id) {
            (Role::User, _) => turn::Message::new(turn::Role::User, parts),
            (Role::Assistant, _) => {
                turn::Message { calls: calls.collect(), ..turn::Message::new(turn::Role::Assistant, parts) }
            }
            (Role::Tool, Some(call)) => turn::Message::result(call, false, parts),
            (Role::Tool, None) => turn::Message::new(turn::Role::Tool, parts),
            (Role::System | Role::Developer, _) => {
                conversation.instruct(&parts).map_err(invalid)?;
                continue;
            }
        });
    }
    conversation.finish().map_err(|problem| ApiError::invalid_param("messages", problem))
}

impl ContentPart {
    pub fn convert_all(content: TextOr<Self>) -> std::result::Result<Vec<Part>, &'static str> {
        let convert = |part| match part {
            Self::Text { text } | Self::Refusal { refusal: text } => Ok(Part::Text(text)),
            Self::ImageUrl { image_url: ImageUrl::Bare(url) | ImageUrl::Wrapped { url } } => image(url, None),
            Self::Image { image: source, media_type } => image(source, media_type.as_deref()),
        };
        content.0.into_iter().map(convert).collect()
    }
}

impl From<String> for ContentPart {
    fn from(text: String) -> Self {
        Self::Text { text }
    }
}

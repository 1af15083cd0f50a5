//! OpenAI's messages, in the many forms that clients write them.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor, value::SeqAccessDeserializer};

use crate::http::error::{ApiError, Result};
use crate::turn::{self, Image, Part};

#[derive(Deserialize)]
#[serde(expecting = "a message such as {\"role\": \"user\", \"content\": \"hi\"}")]
pub struct Message {
    role: Role,
    content: Option<Content>,
    tool_calls: Option<Vec<ToolCall>>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Role {
    #[serde(alias = "developer")]
    System,
    User,
    Assistant,
    #[serde(alias = "function")]
    Tool,
}

/// A string, or a list of parts.
#[derive(Default)]
struct Content(Vec<ContentPart>);

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ContentPart {
    #[serde(alias = "input_text", alias = "output_text")]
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

#[derive(Deserialize)]
#[serde(untagged, expecting = "image_url must be a URL, or an object with a url")]
enum ImageUrl {
    Bare(String),
    Wrapped { url: String },
}

#[derive(Deserialize)]
struct ToolCall {
    function: Function,
}

#[derive(Deserialize)]
struct Function {
    name: String,
    #[serde(default)]
    arguments: String,
}

/// The system text, and the rest.
pub fn convert(messages: Vec<Message>) -> Result<(Option<String>, Vec<turn::Message>)> {
    let (mut system, mut rest) = (Vec::new(), Vec::new());
    for (index, Message { role, content, tool_calls }) in messages.into_iter().enumerate() {
        let invalid = |problem| ApiError::invalid_param(format!("messages[{index}].content"), problem);
        let parts = content.unwrap_or_default().0.into_iter().map(|part| part.convert().map_err(invalid));
        let calls =
            tool_calls.into_iter().flatten().map(|ToolCall { function: Function { name, arguments } }| {
                Ok(Part::Text(format!("[called {name} with {arguments}]")))
            });
        let parts = parts.chain(calls).collect::<Result<Vec<_>>>()?;
        let role = match role {
            Role::User => turn::Role::User,
            Role::Assistant => turn::Role::Assistant,
            Role::Tool => turn::Role::Tool,
            Role::System => {
                let texts: Option<Vec<&str>> = parts.iter().map(Part::as_text).collect();
                system
                    .push(texts.ok_or_else(|| invalid("a system message cannot hold an image"))?.join("\n"));
                continue;
            }
        };
        rest.push(turn::Message { role, parts });
    }
    // A CLI would not call the model for it, and would answer with nothing.
    let asked = rest.iter().rev().skip_while(|message| message.role == turn::Role::Assistant);
    if asked.take_while(|message| message.role != turn::Role::Assistant).all(turn::Message::is_blank) {
        return Err(ApiError::invalid_param(
            "messages",
            "there is no user message to answer, or it is blank",
        ));
    }
    system.retain(|text| !text.trim().is_empty());
    Ok((Some(system.join("\n\n")).filter(|text| !text.is_empty()), rest))
}

impl ContentPart {
    fn convert(self) -> std::result::Result<Part, &'static str> {
        let (source, media_type) = match self {
            Self::Text { text } | Self::Refusal { refusal: text } => return Ok(Part::Text(text)),
            Self::ImageUrl { image_url: ImageUrl::Bare(url) | ImageUrl::Wrapped { url } } => (url, None),
            Self::Image { image, media_type } => (image, media_type),
        };
        if source.starts_with("https://") || source.starts_with("http://") {
            return Ok(Part::Image(Image::Url(source)));
        }
        let inline = source.strip_prefix("data:").and_then(|url| url.split_once(";base64,"));
        let (media_type, data) = inline
            .or(media_type.as_deref().map(|media_type| (media_type, source.as_str())))
            .filter(|(media_type, _)| media_type.starts_with("image/"))
            .ok_or("an image must be an http(s) URL, or data:image/...;base64,...")?;
        // The `base64` command breaks its output into lines.
        let data: String = data.split_ascii_whitespace().collect();
        if !BASE64_STANDARD.decode(&data).is_ok_and(|bytes| !bytes.is_empty()) {
            return Err("an image's data is not valid base64");
        }
        Ok(Part::Image(Image::Base64 { media_type: media_type.to_owned(), data }))
    }
}

// By hand, because `untagged` would hide which part is wrong.
impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        struct TextOrParts;

        impl<'de> Visitor<'de> for TextOrParts {
            type Value = Vec<ContentPart>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list of parts")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> std::result::Result<Self::Value, E> {
                Ok(vec![ContentPart::Text { text: text.to_owned() }])
            }

            fn visit_seq<A: SeqAccess<'de>>(self, parts: A) -> std::result::Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(parts))
            }
        }

        deserializer.deserialize_any(TextOrParts).map(Self)
    }
}

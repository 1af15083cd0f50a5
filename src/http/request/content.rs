//! What the messages of every dialect have in common: roles, text and images.

use std::fmt;
use std::marker::PhantomData;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor, value::SeqAccessDeserializer};
use smart_default::SmartDefault;
use utoipa::openapi::{Array, Object, OneOfBuilder, Ref, Type};
use utoipa::{PartialSchema, ToSchema};

use crate::http::error::{Result, require};
use crate::model::{self, FunctionCall, Image, Message, Part};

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

/// A list, or a string that stands for one item.
#[derive(SmartDefault)]
pub struct TextOr<T>(pub Vec<T>);

#[derive(Default)]
pub struct ConversationBuilder {
    pub system: Vec<String>,
    pub messages: Vec<Message>,
}

impl ConversationBuilder {
    /// Adds a message in a dialect that has no role for a tool's result. Only an assistant's message has `calls`.
    pub fn add(&mut self, role: Role, parts: Vec<Part>, calls: Vec<FunctionCall>) -> anyhow::Result<()> {
        match role {
            Role::System | Role::Developer => self.add_system(&parts)?,
            Role::User | Role::Tool => self.messages.push(Message::new(model::Role::User, parts)),
            Role::Assistant => {
                self.extend_answer(Message { calls, ..Message::new(model::Role::Assistant, parts) })
            }
        }
        Ok(())
    }

    pub fn add_system(&mut self, parts: &[Part]) -> anyhow::Result<()> {
        let texts: Option<Vec<&str>> = parts.iter().map(Part::as_text).collect();
        let text = texts.context("a system message cannot hold an image")?.join("\n");
        self.system.extend(Some(text).filter(|text| !text.trim().is_empty()));
        Ok(())
    }

    /// Adds an assistant's message, or merges it with the one before, since a client may resend one answer in pieces.
    pub fn extend_answer(&mut self, more: Message) {
        match self.messages.last_mut().filter(|last| last.role == model::Role::Assistant) {
            Some(last) => {
                last.parts.extend(more.parts);
                last.calls.extend(more.calls);
            }
            None => self.messages.push(more),
        }
    }

    /// Returns the system prompt and the other messages. `field` is the dialect's name for the messages.
    pub fn finish(self, field: &str) -> Result<(Option<String>, Vec<Message>)> {
        // A CLI does not call the model for a blank prompt, and would answer with nothing.
        let is_answer = |message: &&Message| message.role == model::Role::Assistant;
        let mut prompt = self.messages.iter().rev().skip_while(is_answer).take_while(|it| !is_answer(it));
        require(!prompt.all(Message::is_blank), field, "there is no user message to answer, or it is blank")?;
        Ok((Some(self.system.join("\n\n")).filter(|text| !text.is_empty()), self.messages))
    }
}

/// `source` is a URL, or base64 of this `media_type`.
pub fn image(source: String, media_type: Option<&str>) -> anyhow::Result<Part> {
    if source.starts_with("https://") || source.starts_with("http://") {
        return Ok(Part::Image(Image::Url(source)));
    }
    let inline = source.strip_prefix("data:").and_then(|url| url.split_once(";base64,"));
    let (media_type, data) = inline
        .or(media_type.map(|media_type| (media_type, source.as_str())))
        .filter(|(media_type, _)| media_type.starts_with("image/"))
        .context("an image must be an http(s) URL, or data:image/...;base64,...")?;
    // The `base64` command breaks its output into lines.
    let data: String = data.split_ascii_whitespace().collect();
    let is_valid = BASE64_STANDARD.decode(&data).is_ok_and(|bytes| !bytes.is_empty());
    ensure!(is_valid, "an image's data is not valid base64");
    Ok(Part::Image(Image::Base64 { media_type: media_type.to_owned(), data }))
}

impl ContentPart {
    pub fn convert_all(content: TextOr<Self>) -> anyhow::Result<Vec<Part>> {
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

impl<T: ToSchema> TextOr<T> {
    /// Refers to `T` by name, so `T` must be listed in the dialects' `NamedSchemas`.
    pub fn schema() -> OneOfBuilder {
        OneOfBuilder::new().item(String::schema()).item(Array::new(Ref::from_schema_name(T::name())))
    }

    pub fn schema_or_null() -> OneOfBuilder {
        Self::schema().item(Object::with_type(Type::Null))
    }
}

// Not derived, because `untagged` would hide which item is wrong.
impl<'de, T: Deserialize<'de> + From<String>> Deserialize<'de> for TextOr<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct TextOrVisitor<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de> + From<String>> Visitor<'de> for TextOrVisitor<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(vec![text.to_owned().into()])
            }

            fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
                Ok(Vec::new())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }
        }

        deserializer.deserialize_any(TextOrVisitor(PhantomData)).map(Self)
    }
}

//! What the messages of every dialect have in common: roles, text, images and files.

use std::fmt;
use std::marker::PhantomData;

use anyhow::Context;
use serde::Deserialize;
use serde::de::{self, Deserializer, SeqAccess, Visitor, value::SeqAccessDeserializer};
use smart_default::SmartDefault;
use utoipa::openapi::{Array, Object, OneOfBuilder, Ref, Type};
use utoipa::{PartialSchema, ToSchema};

use super::attachment::{self, NO_FILES_API};
use crate::http::error::{Result, require};
use crate::model::{self, FunctionCall, Message, Part};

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
        image_url: Option<ImageUrl>,
    },
    Image {
        image: String,
        #[serde(rename = "mediaType", alias = "mimeType")]
        media_type: Option<String>,
    },
    File {
        file: File,
    },
    InputFile(File),
}

/// A PDF or a text file.
#[derive(Deserialize, ToSchema)]
#[schema(as = InputFile)]
pub struct File {
    filename: Option<String>,
    /// A `data:` URL, or base64.
    file_data: Option<String>,
    file_url: Option<String>,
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

    /// Only those before the first other message make up the system prompt. A later one keeps its place, since a
    /// changed system prompt would spoil the provider's cache, and end a turn that waits for results.
    pub fn add_system(&mut self, parts: &[Part]) -> anyhow::Result<()> {
        let texts: Option<Vec<&str>> = parts.iter().map(Part::as_text).collect();
        match texts.context("a system message cannot hold an image or a PDF")?.join("\n") {
            text if text.trim().is_empty() => {}
            text if self.messages.is_empty() => self.system.push(text),
            text => self.messages.push(Message::text(model::Role::System, text)),
        }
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
    pub fn finish(mut self, field: &str) -> Result<(Option<String>, Vec<Message>)> {
        // A CLI does not call the model for a blank prompt, and would answer with nothing.
        let is_answer = |message: &&Message| message.role == model::Role::Assistant;
        // Some chat apps send the empty message that the answer will fill.
        self.messages.pop_if(|last| is_answer(&&*last) && last.is_blank());
        let mut prompt = self.messages.iter().rev().skip_while(is_answer).take_while(|it| !is_answer(it));
        require(!prompt.all(Message::is_blank), field, "there is no user message to answer, or it is blank")?;
        Ok((Some(self.system.join("\n\n")).filter(|text| !text.is_empty()), self.messages))
    }
}

impl ContentPart {
    pub fn convert_all(content: TextOr<Self>) -> anyhow::Result<Vec<Part>> {
        let convert = |part| match part {
            Self::Text { text } | Self::Refusal { refusal: text } => Ok(Part::Text(text)),
            Self::ImageUrl { image_url } => {
                let (ImageUrl::Bare(url) | ImageUrl::Wrapped { url }) = image_url.context(NO_FILES_API)?;
                attachment::image(url, None)
            }
            Self::Image { image, media_type } => attachment::image(image, media_type.as_deref()),
            Self::File { file } | Self::InputFile(file) => {
                let source = file.file_data.or(file.file_url).context(NO_FILES_API)?;
                attachment::file(source, None, file.filename.as_deref())
            }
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

use serde::{Deserialize, Serialize};

/// One message of a conversation. System text travels apart, in [`super::Turn::system`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub role: Role,
    pub parts: Vec<Part>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    User,
    Assistant,
    Tool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    Image(Image),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Image {
    Base64 {
        media_type: String,
        data: String,
    },
    /// Fetched by the model's provider, never by the bridge.
    Url(String),
}

impl Message {
    pub fn text(role: Role, text: impl Into<String>) -> Self {
        Self { role, parts: vec![Part::Text(text.into())] }
    }

    /// The parts, one a line, with `[image]` standing for each image.
    pub fn to_text(&self) -> String {
        let lines: Vec<&str> = self.parts.iter().map(|part| part.as_text().unwrap_or("[image]")).collect();
        lines.join("\n")
    }

    pub fn is_blank(&self) -> bool {
        self.parts.iter().all(|part| part.as_text().is_some_and(|text| text.trim().is_empty()))
    }
}

impl Part {
    pub fn as_text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            Self::Image(_) => None,
        }
    }
}

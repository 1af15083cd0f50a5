//! One entry of `tools`, as any of the three dialects writes it.

use serde::Deserialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::http::error::{ApiError, Result};
use crate::http::request::dialect::Dialect;
use crate::model::{CallKind, WebSearch};

/// A tool that the client runs, a namespace of such tools, or a tool that a provider hosts.
#[derive(Default, Deserialize, ToSchema)]
#[serde(expecting = "a tool such as {\"type\": \"function\", …}")]
pub struct Tool {
    /// `function`, `custom`, `namespace`, `tool_search`, or the type of a hosted tool.
    #[serde(rename = "type")]
    pub(super) type_name: Option<String>,
    pub(super) name: Option<String>,
    pub(super) description: Option<String>,
    /// The JSON Schema of the arguments. In a Messages request it is `input_schema`.
    #[serde(alias = "input_schema")]
    #[schema(value_type = Option<Object>)]
    parameters: Option<Box<RawValue>>,
    pub(super) strict: Option<bool>,
    /// The model hears of the tool only once a search has found it.
    pub(super) defer_loading: Option<bool>,
    /// The grammar of a custom tool's input.
    pub(super) format: Option<Grammar>,
    /// The members of a namespace.
    #[schema(value_type = Option<Vec<Object>>)]
    pub(super) tools: Option<Vec<Tool>>,
    /// In a chat completion, the function's other fields are in here.
    #[schema(value_type = Option<Object>)]
    function: Option<Box<Tool>>,
    /// In a chat completion, the custom tool's other fields are in here.
    #[schema(value_type = Option<Object>)]
    custom: Option<Box<Tool>>,
    /// `client` for a `tool_search` that the client runs.
    execution: Option<String>,

    external_web_access: Option<bool>,
    allowed_domains: Option<Vec<String>>,
    blocked_domains: Option<Vec<String>>,
    /// In a Responses request, the lists of domains are in here.
    filters: Option<Domains>,
}

#[derive(Default, Deserialize, ToSchema)]
pub(super) struct Grammar {
    syntax: Option<String>,
    definition: Option<String>,
    /// In a chat completion, the other fields are in here.
    #[schema(value_type = Option<Object>)]
    grammar: Option<Box<Grammar>>,
}

#[derive(Default, Deserialize, ToSchema)]
struct Domains {
    allowed_domains: Option<Vec<String>>,
    blocked_domains: Option<Vec<String>>,
}

/// A tool that a `tool_choice` names.
#[derive(Deserialize, ToSchema)]
pub struct ChosenTool {
    #[serde(rename = "type")]
    type_name: Option<String>,
    name: Option<String>,
    /// In a chat completion, the name is in here, or in `custom`.
    #[serde(alias = "custom")]
    function: Option<Named>,
}

#[derive(Deserialize, ToSchema)]
#[schema(as = ChosenName)]
struct Named {
    name: String,
}

impl ChosenTool {
    /// A hosted tool goes by its type.
    pub(super) fn into_name(self) -> String {
        let hosted = self.type_name.filter(|kind| kind != "function" && kind != "custom");
        self.function.map(|function| function.name).or(self.name).or(hosted).unwrap_or_default()
    }
}

pub(super) enum ToolType {
    /// The client runs it.
    Client(CallKind),
    Namespace,
    WebSearch,
    /// A provider's search among the deferred tools.
    HostedToolSearch,
    /// Any other tool that only a provider can run, or whose schema only a provider knows.
    Hosted,
}

impl Tool {
    /// Reads a list from the body's own text, so that each schema keeps its order. `param` names the list in an error.
    pub fn read_list(json: Option<&str>, param: &str) -> Result<Vec<Self>> {
        let Some(json) = json.filter(|json| !["null", r#""""#].contains(json)) else { return Ok(Vec::new()) };
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json)).map_err(|error| {
            let path = format!("{param}{}", error.path());
            ApiError::invalid_param(path.trim_end_matches('.'), format!("{:.500}", error.inner().to_string()))
        })
    }

    pub(super) fn schema(&self) -> &str {
        self.parameters.as_deref().map_or("{}", RawValue::get)
    }

    /// The same tool, with the fields that a chat completion nests moved to the top.
    pub(super) fn unwrapped(mut self) -> Self {
        match (self.function.take(), self.custom.take()) {
            (Some(function), _) => Self { type_name: None, ..*function },
            (None, Some(custom)) => Self { type_name: Some("custom".into()), ..*custom },
            (None, None) => self,
        }
    }

    pub(super) fn tool_type(&self, dialect: Dialect) -> ToolType {
        match self.type_name.as_deref().unwrap_or("function") {
            "function" => ToolType::Client(CallKind::Function),
            "custom" if dialect == Dialect::Messages => ToolType::Client(CallKind::Function),
            "custom" => ToolType::Client(CallKind::Custom),
            "namespace" if dialect == Dialect::Responses => ToolType::Namespace,
            "tool_search" if dialect == Dialect::Responses && self.execution.as_deref() == Some("client") => {
                ToolType::Client(CallKind::ToolSearch)
            }
            // A hosted tool's type ends in its version.
            hosted if hosted.starts_with("tool_search") => ToolType::HostedToolSearch,
            hosted if hosted.starts_with("web_search") => ToolType::WebSearch,
            _ => ToolType::Hosted,
        }
    }

    pub(super) fn into_web_search(self) -> WebSearch {
        let filters = self.filters.unwrap_or_default();
        WebSearch {
            is_cache_only: self.external_web_access == Some(false),
            allowed_domains: self.allowed_domains.or(filters.allowed_domains).unwrap_or_default(),
            blocked_domains: self.blocked_domains.or(filters.blocked_domains).unwrap_or_default(),
        }
    }
}

impl Grammar {
    /// A sentence for the tool's description, since no CLI can hold a model to a grammar.
    pub(super) fn to_instruction(&self) -> Option<String> {
        let Self { syntax, definition, .. } = self.grammar.as_deref().unwrap_or(self);
        let syntax = syntax.as_deref().unwrap_or("formal");
        Some(format!("The text must match this {syntax} grammar:\n{}", definition.as_ref()?))
    }
}

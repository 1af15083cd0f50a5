//! One entry of `tools`, as any of the three dialects writes it.

use serde::Deserialize;
use utoipa::ToSchema;

use crate::http::error::{ApiError, Result};
use crate::http::request::dialect::Dialect;
use crate::http::request::schema::Schema;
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
    pub(super) parameters: Option<Schema>,
    pub(super) strict: Option<bool>,
    /// The model hears of the tool only once a search has found it.
    pub(super) defer_loading: Option<bool>,
    /// The grammar of a custom tool's input.
    pub(super) format: Option<Grammar>,
    /// The members of a namespace.
    #[schema(no_recursion)]
    pub(super) tools: Option<Vec<Tool>>,
    /// In a chat completion, the function's other fields are in here.
    #[schema(no_recursion)]
    function: Option<Box<Tool>>,
    /// In a chat completion, the custom tool's other fields are in here.
    #[schema(no_recursion)]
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
    #[schema(no_recursion)]
    grammar: Option<Box<Grammar>>,
}

#[derive(Default, Deserialize, ToSchema)]
struct Domains {
    allowed_domains: Option<Vec<String>>,
    blocked_domains: Option<Vec<String>>,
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

    /// The name by which a `tool_choice` refers to the tool.
    pub(super) fn into_name(self) -> Option<String> {
        let Self { name, type_name, .. } = self.unwrapped();
        name.or(type_name.filter(|kind| kind != "function" && kind != "custom"))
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

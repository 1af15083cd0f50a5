//! A chat request's own fields.

use axum::http::HeaderMap;
use serde::Deserialize;
use serde::de::IgnoredAny;
use utoipa::ToSchema;

use super::messages::{self, Message};
use crate::http::ask::options::{self, Choice, Declaration, FormatKind};
use crate::http::ask::{Ask, Backends, Dialect, Prompt, refuse_unsupported};
use crate::http::error::Result;
use crate::http::extract;

#[derive(Deserialize, ToSchema)]
#[schema(as = ChatRequest)]
pub struct Body {
    messages: Vec<Message>,
    stop: Option<Stop>,
    max_tokens: Option<f64>,
    max_completion_tokens: Option<f64>,
    response_format: Option<ResponseFormat>,
    #[serde(default)]
    tools: Vec<Tool>,
    tool_choice: Option<ToolChoice>,
    parallel_tool_calls: Option<bool>,

    n: Option<u64>,
    #[serde(default)]
    #[schema(ignore, value_type = Option<Object>)]
    functions: Vec<IgnoredAny>,
    #[schema(ignore, value_type = Option<Object>)]
    web_search_options: Option<IgnoredAny>,
    #[serde(default)]
    modalities: Vec<String>,
    #[serde(default)]
    logprobs: bool,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "must be a string, or a list of them")]
enum Stop {
    One(String),
    Many(Vec<String>),
}

#[derive(Deserialize, ToSchema)]
#[schema(as = ChatTool)]
struct Tool {
    function: Declaration,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "must be auto, none or required, or name a function or the allowed tools")]
#[schema(as = ChatToolChoice)]
enum ToolChoice {
    Mode(String),
    Named(Tool),
    Allowed { allowed_tools: AllowedTools },
}

#[derive(Deserialize, ToSchema)]
struct AllowedTools {
    mode: String,
    tools: Vec<Tool>,
}

#[derive(Deserialize, ToSchema)]
struct ResponseFormat {
    #[serde(rename = "type")]
    kind: FormatKind,
    #[serde(default)]
    json_schema: SchemaOptions,
}

#[derive(Default, Deserialize, ToSchema)]
struct SchemaOptions {
    strict: Option<bool>,
}

/// Blocks.
pub fn parse(backends: &Backends, headers: &HeaderMap, bytes: &[u8]) -> Result<Ask> {
    Ask::parse(Dialect::Chat, backends, headers, bytes, |fields| {
        extract::typed::<Body>(fields)?.into_prompt(bytes)
    })
}

impl Body {
    fn into_prompt(self, bytes: &[u8]) -> Result<Prompt> {
        refuse_unsupported(&[
            ("n", self.n.is_some_and(|n| n != 1), "more than one choice"),
            ("functions", !self.functions.is_empty(), "this older form of `tools`"),
            ("web_search_options", self.web_search_options.is_some(), "a web search by request"),
            ("modalities", self.modalities.iter().any(|kind| kind != "text"), "output other than text"),
            ("logprobs", self.logprobs, "log probabilities"),
        ])?;
        let format = match self.response_format {
            Some(ResponseFormat { kind, json_schema }) => options::format(
                kind,
                json_schema.strict == Some(true),
                bytes,
                &["response_format", "json_schema", "schema"],
            )?,
            None => None,
        };
        let stop = match self.stop {
            None => Vec::new(),
            Some(Stop::One(stop)) => vec![stop],
            Some(Stop::Many(stops)) => stops,
        };
        let cutoff =
            options::cutoff("stop", stop, &[self.max_tokens, self.max_completion_tokens], format.as_ref())?;
        let choice = match self.tool_choice {
            None => Choice::default(),
            Some(ToolChoice::Mode(mode)) => Choice::of_mode(&mode)?,
            Some(ToolChoice::Named(tool)) => Choice::of_name(tool.function.name),
            Some(ToolChoice::Allowed { allowed_tools: AllowedTools { mode, tools } }) => {
                Choice::of_mode(&mode)?.among(tools.into_iter().map(|tool| tool.function))
            }
        };
        let declared = self.tools.into_iter().map(|tool| tool.function).collect();
        let offer = options::offer(
            declared,
            bytes,
            &["function", "parameters"],
            choice.in_parallel(self.parallel_tool_calls),
        )?;
        let (system, messages) = messages::convert(self.messages)?;
        Ok(Prompt { system, messages, effort: None, cutoff, format, offer, inherited: Default::default() })
    }
}

//! Collects the tools that a request declares, and picks those that the model is offered.

use std::collections::{BTreeSet, HashSet};

use anyhow::ensure;
use indexmap::IndexMap;

use super::declaration::{ChosenTool, Tool, ToolType};
use super::function::Declared;
use super::loaded;
use crate::http::error::{ApiError, Result, require};
use crate::http::json::text_at;
use crate::http::request::dialect::Dialect;
use crate::model::{CallKind, CallRules, ClientTool, Function, WebSearch};

const MAX_FUNCTIONS: usize = 512;
const UNKNOWN_MODE: &str = "must be auto, none or required, or name a function";
/// Bounds the text that a request can make by referring to one large tool many times.
const MAX_ANNOUNCED_MIB: usize = 16;

pub struct Toolbox {
    dialect: Dialect,
    /// By namespace and name.
    declared: IndexMap<(Option<String>, String), Declared>,
    /// With the name by which a `tool_choice` refers to it.
    web_search: Option<(String, WebSearch)>,
    /// The type and name of each hosted tool that no CLI has.
    hosted: Vec<(String, Option<String>)>,
    /// The provider is to search the deferred tools. No CLI can have it do that, so all of them are offered.
    has_hosted_tool_search: bool,
    announced_bytes: usize,
    has_tools: bool,
}

/// Any dialect's `tool_choice`.
pub struct ToolSelection {
    /// `auto`, `none`, or `required`, which Anthropic calls `any`.
    pub mode: String,
    /// The names of the tools that may be called. `None` allows all.
    pub only: Option<Vec<String>>,
    pub one_at_a_time: bool,
}

impl ToolSelection {
    /// From the fields of OpenAI's dialects.
    pub fn new(mode: String, only: Option<Vec<ChosenTool>>, parallel_tool_calls: Option<bool>) -> Self {
        let only = only.map(|tools| tools.into_iter().map(ChosenTool::into_name).collect());
        Self { mode, only, one_at_a_time: parallel_tool_calls == Some(false) }
    }
}

pub struct OfferedTools {
    /// Whether the request has `tools`, even if `tool_choice` rules them all out.
    pub has_tools: bool,
    /// Whether `tool_choice` is `none`.
    pub forbids_calls: bool,
    pub functions: Vec<Function>,
    pub calling: CallRules,
    pub web_search: Option<WebSearch>,
    /// Whether `tool_choice` requires a call, and the web search is the only tool that it allows.
    pub requires_search: bool,
    /// The types of the hosted tools that are left out.
    pub omitted: BTreeSet<String>,
}

impl Toolbox {
    /// Starts with the `tools` of `body`.
    pub fn of_body(dialect: Dialect, body: &[u8]) -> Result<Self> {
        let mut toolbox = Self {
            dialect,
            declared: IndexMap::new(),
            web_search: None,
            hosted: Vec::new(),
            has_hosted_tool_search: false,
            announced_bytes: 0,
            has_tools: false,
        };
        for declared in toolbox.sort(Tool::read_list(text_at(body, &["tools"]), "tools")?, "tools")? {
            let param = declared.param.clone();
            require(toolbox.insert(declared).is_none(), &param, "has the name of an earlier tool")?;
        }
        Ok(toolbox)
    }

    /// Adds tools that come with the input. Each replaces an earlier one of its name.
    pub fn add(&mut self, tools: Vec<Tool>, param: &str) -> Result<()> {
        self.sort(tools, param)?.into_iter().for_each(|declared| drop(self.insert(declared)));
        Ok(())
    }

    /// Adds the tools that a search has found, and returns what the model is told of them.
    pub fn load(&mut self, tools: Vec<Tool>, param: &str) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        for mut declared in self.sort(tools, param)? {
            declared.tool.defer_loading = Some(true);
            let key = key(&declared);
            self.declared.entry(key.clone()).or_insert(declared);
            texts.push(self.announce(&key).map_err(|problem| ApiError::invalid_param(param, problem))?);
        }
        Ok(texts)
    }

    /// What the model is told when a message refers to one of the declared tools.
    pub fn refer_to(&mut self, name: &str) -> anyhow::Result<String> {
        self.announce(&(None, name.to_owned()))
    }

    pub fn set_web_search(&mut self, search: WebSearch) {
        self.web_search = Some(("web_search".into(), search));
    }

    pub fn offer(self, ToolSelection { mode, only, one_at_a_time }: ToolSelection) -> Result<OfferedTools> {
        let (only, is_required) = match mode.as_str() {
            "auto" => (only, false),
            "none" => (Some(Vec::new()), false),
            "required" | "any" => (only, true),
            _ => return Err(ApiError::invalid_param("tool_choice", UNKNOWN_MODE)),
        };
        let too_many = format_args!("holds more than the limit of {MAX_FUNCTIONS}");
        require(only.as_ref().is_none_or(|only| only.len() <= MAX_FUNCTIONS), "tool_choice", too_many)?;
        only.iter().flatten().try_for_each(|name| self.check_choice(name))?;
        let only = only.map(HashSet::<String>::from_iter);
        let loads_tools = only.is_none()
            && self.declared.values().any(|it| self.is_deferred(it) || it.id.kind == CallKind::ToolSearch);
        let is_offered = |it: &Declared| match &only {
            None => !self.is_deferred(it),
            Some(only) => {
                only.contains(&it.id.name) || it.id.namespace.as_ref().is_some_and(|it| only.contains(it))
            }
        };
        let offered = Vec::from_iter(self.declared.values().map(is_offered));
        require(offered.iter().filter(|it| **it).count() <= MAX_FUNCTIONS, "tools", too_many)?;

        let mut functions = Vec::from_iter(loads_tools.then(loaded::function));
        for (declared, _) in self.declared.into_values().zip(offered).filter(|(_, is_offered)| *is_offered) {
            let param = declared.param.clone();
            let function = declared.into_function(|name| functions.iter().any(|it| it.name == name));
            functions.push(function.map_err(|problem| ApiError::invalid_param(param, problem))?);
        }
        let is_chosen =
            |name: &String| only.as_ref().is_none_or(|only| only.iter().any(|it| is_same_hosted(it, name)));
        let web_search = self.web_search.filter(|(name, _)| is_chosen(name)).map(|(_, search)| search);
        let lacks_tool = is_required && functions.is_empty() && web_search.is_none();
        require(!lacks_tool, "tool_choice", "requires a call, but there is no tool that a CLI can call")?;
        Ok(OfferedTools {
            has_tools: self.has_tools,
            forbids_calls: only.is_some_and(|only| only.is_empty()),
            calling: CallRules { is_required: is_required && !functions.is_empty(), one_at_a_time },
            requires_search: is_required && functions.is_empty(),
            functions,
            web_search,
            omitted: self.hosted.into_iter().map(|(kind, _)| kind).collect(),
        })
    }

    /// Records the hosted ones among `tools`, and returns those that the client runs.
    fn sort(&mut self, tools: Vec<Tool>, param: &str) -> Result<Vec<Declared>> {
        self.has_tools |= !tools.is_empty();
        let mut found = Vec::new();
        for (index, tool) in tools.into_iter().enumerate() {
            let (mut tool, param) = (tool.unwrapped(), format!("{param}[{index}]"));
            match tool.tool_type(self.dialect) {
                ToolType::Client(kind) => {
                    let name =
                        tool.name.take().or((kind == CallKind::ToolSearch).then(|| "tool_search".into()));
                    let id = ClientTool { name: name.unwrap_or_default(), namespace: None, kind };
                    found.push(Declared { id, tool, namespace_description: None, param });
                }
                ToolType::Namespace => {
                    for mut member in
                        self.sort(tool.tools.take().unwrap_or_default(), &format!("{param}.tools"))?
                    {
                        require(member.id.namespace.is_none(), &param, "cannot hold another namespace")?;
                        member.id.namespace =
                            Some(format!("{:.200}", tool.name.as_deref().unwrap_or_default()));
                        // Each member repeats it, so it is kept short.
                        member.namespace_description =
                            tool.description.as_ref().map(|text| format!("{text:.1000}"));
                        found.push(member);
                    }
                }
                ToolType::WebSearch => {
                    let name = tool.name.take().unwrap_or_else(|| "web_search".into());
                    self.web_search = Some((name, tool.into_web_search()));
                }
                hosted @ (ToolType::HostedToolSearch | ToolType::Hosted) => {
                    self.has_hosted_tool_search |= matches!(hosted, ToolType::HostedToolSearch);
                    self.hosted.push((tool.type_name.unwrap_or_default(), tool.name));
                }
            }
        }
        for declared in &found {
            declared.check_name().map_err(|problem| ApiError::invalid_param(&declared.param, problem))?;
        }
        Ok(found)
    }

    fn insert(&mut self, declared: Declared) -> Option<Declared> {
        self.declared.insert(key(&declared), declared)
    }

    /// Only a function can be called through [`loaded::function`].
    fn is_deferred(&self, declared: &Declared) -> bool {
        declared.tool.defer_loading == Some(true)
            && declared.id.kind.is_function()
            && !self.has_hosted_tool_search
    }

    fn announce(&mut self, key @ (_, name): &(Option<String>, String)) -> anyhow::Result<String> {
        let text = match self.declared.get(key) {
            Some(declared) if self.is_deferred(declared) => loaded::announcement(declared),
            Some(declared) => format!("The tool `{}` is among your tools.", declared.full_name()),
            None => format!("The tool `{name}` is no longer available."),
        };
        self.announced_bytes += text.len();
        ensure!(
            self.announced_bytes <= MAX_ANNOUNCED_MIB << 20,
            "loads more than the limit of {MAX_ANNOUNCED_MIB} MiB of tools"
        );
        Ok(text)
    }

    fn check_choice(&self, name: &str) -> Result<()> {
        let is_known = self.declared.contains_key(&(None, name.to_owned()))
            || self.declared.keys().any(|(namespace, own)| own == name || namespace.as_deref() == Some(name))
            || self.web_search.as_ref().is_some_and(|(own, _)| is_same_hosted(name, own))
            || self.hosted.iter().any(|(kind, own)| kind == name || own.as_deref() == Some(name));
        require(is_known, "tool_choice", format_args!("none of the tools is named {name:.130}"))
    }
}

fn key(declared: &Declared) -> (Option<String>, String) {
    (declared.id.namespace.clone(), declared.id.name.clone())
}

/// A `tool_choice` may name the web search by a type, such as `web_search_preview`.
fn is_same_hosted(chosen: &str, name: &str) -> bool {
    chosen == name || chosen.starts_with("web_search_preview")
}

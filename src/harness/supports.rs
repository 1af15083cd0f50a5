//! What a CLI can do, in the terms that `/health` and the manual publish.

use serde::Serialize;
use utoipa::ToSchema;

use crate::model::{Transport, WebSearch};

/// What a CLI can do. The table in `docs/harnesses.md` is checked against this, and the conformance tests follow it.
#[derive(Serialize, ToSchema)]
pub struct Supports {
    /// Whether text streams by token. Otherwise it comes a message at a time.
    pub token_stream: bool,
    pub limits: Limits,
    pub images: Images,
    /// Whether it takes PDFs, in the ways in which it takes images.
    pub pdfs: bool,
    /// Whether the reasoning effort is passed on. Otherwise it is ignored, like a sampling option.
    pub effort: bool,
    pub usage: UsageSource,
    pub mcp: &'static [Transport],
    pub mcp_timeout: bool,
    /// Whether the CLI can keep a request's MCP servers while its own tools are limited.
    pub mcp_with_limits: bool,
    pub functions: Functions,
    pub web_search: Search,
    /// Whether it can ask a person before it uses a tool.
    pub asks: bool,
    /// Whether it takes more text in the middle of a turn.
    pub steering: bool,
}

/// Whether a CLI's own search can stand in for a provider's hosted one.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = WebSearchSupport)]
pub enum Search {
    None,
    /// Of the whole, live web.
    Plain,
    /// It can also be kept to the provider's cache, and to some domains.
    WithLimits,
}

impl Search {
    pub fn can_serve(self, search: &WebSearch) -> bool {
        match self {
            Self::None => false,
            Self::Plain => *search == WebSearch::default(),
            Self::WithLimits => search.blocked_domains.is_empty(),
        }
    }
}

/// How a CLI is given a client's functions.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Functions {
    None,
    /// Through an MCP server that relays to the worker. The CLI cannot say which calls belong to one message.
    ByRelay,
    /// In the CLI's own protocol, which cannot say which calls belong to one message.
    OneByOne,
    InBand,
}

/// How finely a CLI's tools can be taken away, whatever its own settings say.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limits {
    None,
    /// Only by denying the CLI's requests for permission. The settings may rely on that; a request may not.
    ByRefusal,
    ByLevel,
    ByTool,
}

/// Which images a CLI can be given.
#[derive(Clone, Copy, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Images {
    None,
    Inline,
    InlineAndByUrl,
}

/// Where a turn's usage comes from.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[schema(as = Counting)]
pub enum UsageSource {
    Reported,
    /// The CLI reports only its last model call, so a turn with tools is estimated.
    ReportedWithoutTools,
    Estimated,
}

impl Supports {
    /// What most CLIs with a full protocol can do.
    pub(super) const EVERYTHING: Self = Self {
        token_stream: true,
        limits: Limits::ByTool,
        images: Images::InlineAndByUrl,
        pdfs: false,
        web_search: Search::None,
        effort: true,
        usage: UsageSource::Reported,
        mcp: Transport::ALL,
        mcp_timeout: true,
        mcp_with_limits: true,
        functions: Functions::InBand,
        asks: false,
        steering: false,
    };

    pub(super) const TEXT_ONLY: Self = Self {
        token_stream: false,
        limits: Limits::None,
        images: Images::None,
        pdfs: false,
        web_search: Search::None,
        effort: false,
        usage: UsageSource::Estimated,
        mcp: &[],
        mcp_timeout: false,
        mcp_with_limits: false,
        functions: Functions::None,
        asks: false,
        steering: false,
    };
}

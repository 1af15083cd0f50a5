//! Tests that cover every CLI.

mod permissions;
mod properties;
pub mod replay;

pub use permissions::tool_sets;

use crate::harness::{CLIS, Functions, Images, Limits, Search, UsageSource};
use crate::model::Effort;

#[test]
fn the_manuals_table_says_what_each_description_declares() {
    let manual = include_str!("../../../docs/harnesses.md");
    let yes = |it: bool| if it { "yes" } else { "no" };
    for description in CLIS {
        let (name, supports) = (description.kind.name, &description.supports);
        let transports = Vec::from_iter(supports.mcp.iter().map(|transport| transport.into_str())).join(", ");
        let cells = [
            if supports.token_stream { "tokens" } else { "messages" },
            match supports.limits {
                Limits::None => "no",
                Limits::ByRefusal => "by refusal",
                Limits::ByLevel => "by level",
                Limits::ByTool => "by tool",
            },
            match supports.images {
                Images::None => "no",
                Images::Inline => "inline",
                Images::InlineAndByUrl => "inline, URL",
            },
            yes(supports.pdfs),
            match supports.web_search {
                Search::None => "no",
                Search::Plain => "yes",
                Search::WithLimits => "with limits",
            },
            yes(supports.effort),
            match supports.usage {
                UsageSource::Reported => "reported",
                UsageSource::ReportedWithoutTools => "estimated with tools",
                UsageSource::Estimated => "estimated",
            },
            if description.resumes_elsewhere { "resumed" } else { "rebuilt" },
            if transports.is_empty() { "no" } else { &transports },
            yes(supports.mcp_timeout),
            yes(supports.mcp_with_limits),
            match supports.functions {
                Functions::None => "no",
                Functions::ByRelay => "by relay",
                Functions::OneByOne => "one by one",
                Functions::InBand => "yes",
            },
            yes(supports.asks),
            yes(supports.steering),
        ];
        let row = format!("| `{name}` | {} |", cells.join(" | "));
        assert!(manual.lines().any(|line| line == row), "docs/harnesses.md lacks the row\n{row}");
    }
}

#[test]
fn an_effort_becomes_the_nearest_level_on_offer() {
    for (effort, levels, nearest) in [
        (Effort::Medium, &["off", "low", "high"][..], Some("high")),
        (Effort::None, &["default", "low", "high"], Some("low")),
        (Effort::Ultracode, &["low", "xhigh", "max", "ultra"], Some("max")),
        (Effort::High, &["off", "on"], Some("on")),
        (Effort::High, &["dynamic"], None),
    ] {
        assert_eq!(effort.nearest(levels), nearest, "{effort:?} of {levels:?}");
    }
}

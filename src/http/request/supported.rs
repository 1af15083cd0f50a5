//! Refuses a request that asks a harness for something that its CLI cannot do.

use super::options::is_tool_name;
use crate::harness::{Functions, Harness, Images, Limits};
use crate::http::error::{ApiError, Result};
use crate::keys::ApiKey;
use crate::model::{Image, Part, Pdf, Permissions, Request, Role, ToolAccess};
use crate::sessions::may_search;

pub fn check(harness: &Harness, request: &Request) -> Result<()> {
    let (name, supports) = (harness.name(), &harness.description.supports);
    let refusal = match supports.functions {
        Functions::None => Some("cannot call a client's functions"),
        Functions::ByRelay if harness.settings.pool.is_some() => {
            Some("cannot call a client's functions from a pool")
        }
        Functions::ByRelay | Functions::OneByOne | Functions::InBand => None,
    };
    if let Some(why) = refusal.filter(|_| !request.functions.is_empty()) {
        return Err(ApiError::invalid_param("tools", format!("{name} {why}")));
    }
    if supports.limits < Limits::ByLevel {
        check_allows_all_tools(harness, request.access)?;
    }
    let refusal = |(is_with_result, part): (bool, &Part)| match (part, supports.images) {
        (Part::Pdf(_), _) if !supports.pdfs => {
            (!is_with_result).then_some("takes no PDFs; send the text instead")
        }
        (Part::Pdf(Pdf::Url(_)), Images::Inline) => Some("takes a PDF only as base64"),
        (Part::Image(_), Images::None) => Some("takes no images"),
        (Part::Image(Image::Url(_)), Images::Inline) => Some("takes an image only as a base64 data: URL"),
        _ => None,
    };
    let refusal = parts(request).find_map(refusal);
    refusal.map_or(Ok(()), |why| Err(ApiError::invalid_param("messages", format!("{name} {why}"))))
}

/// What the model will not get, although the request is served: the types of hosted tools, and `pdf`.
pub fn omitted(harness: &Harness, request: &Request, key: Option<&ApiKey>) -> Vec<String> {
    let lacks_search = request
        .web_search
        .as_ref()
        .is_some_and(|search| !may_search(search, harness, &request.options(), key));
    let lacks_pdf =
        !harness.description.supports.pdfs && parts(request).any(|(_, part)| matches!(part, Part::Pdf(_)));
    // The list goes in a header.
    let tools =
        request.omitted_tools.iter().map(|kind| if is_tool_name(kind, 64) { kind } else { "unknown" });
    let others = [lacks_search.then_some("web_search"), lacks_pdf.then_some("pdf")];
    tools.take(32).chain(others.into_iter().flatten()).map(String::from).collect()
}

/// Each with whether it comes with a function's result. A chat's tool message holds only text, so clients send a tool's
/// file in a user's message after it.
fn parts(request: &Request) -> impl Iterator<Item = (bool, &Part)> {
    let mut has_result = false;
    request.messages.iter().flat_map(move |message| {
        has_result = message.role == Role::Tool || has_result && message.role != Role::Assistant;
        message.parts.iter().map(move |part| (has_result, part))
    })
}

/// Refuses a request that limits the tools, on a harness whose tools cannot be taken away.
fn check_allows_all_tools(harness: &Harness, access: ToolAccess) -> Result<()> {
    let name = harness.name();
    let problem = format!("the tools of {name} cannot be taken away");
    match access.permission_limit(harness.settings.builtin_tools) {
        // Whether a CLI can ask is checked with the rest of its tools.
        Permissions::Full | Permissions::Ask => Ok(()),
        _ if access.permissions.is_some_and(|level| level < Permissions::Ask) => {
            Err(ApiError::invalid_param("permissions", problem))
        }
        Permissions::ReadOnly => Err(ApiError::invalid_param("mode", problem)),
        Permissions::None => Err(ApiError::invalid_param(
            "builtin_tools",
            format!(
                "{problem}, and this request asks for no agent. To get one, send \"builtin_tools\": true, or set \
                 harnesses.{name}.builtin_tools = true"
            ),
        )),
    }
}

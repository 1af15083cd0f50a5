//! Refuses a request that asks a harness for something that its CLI cannot do.

use crate::harness::{Functions, Harness, Images, Limits};
use crate::http::error::{ApiError, Result};
use crate::model::{Image, Part, Permissions, Request, ToolAccess};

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
    let refusal = |part: &Part| match (part, supports.images) {
        (Part::Image(_), Images::None) => Some("takes no images"),
        (Part::Image(Image::Url(_)), Images::Inline) => Some("takes an image only as a base64 data: URL"),
        _ => None,
    };
    let refusal = request.messages.iter().flat_map(|message| &message.parts).find_map(refusal);
    refusal.map_or(Ok(()), |why| Err(ApiError::invalid_param("messages", format!("{name} {why}"))))
}

/// Refuses a request that limits the tools, on a harness whose tools cannot be taken away.
fn check_allows_all_tools(harness: &Harness, access: ToolAccess) -> Result<()> {
    let name = harness.name();
    let problem = format!("the tools of {name} cannot be taken away");
    match access.permission_limit(harness.settings.builtin_tools) {
        Permissions::Full => Ok(()),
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

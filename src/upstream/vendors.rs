//! The routes that an upstream can have, and what is known of the vendors' own services. Any other address is taken
//! to have every route under its `base_url`, until it answers otherwise.

use reqwest::Url;

use super::reply::failure;
use crate::config::Upstream;
use crate::model::{Failure, FailureKind};

const ANTHROPIC: &str = "api.anthropic.com";
const OPENAI: &str = "api.openai.com";

/// The hosts that serve Messages under another path than their chats.
const MESSAGES_PATHS: [(&str, &str); 5] = [
    ("api.deepseek.com", "/anthropic/v1"),
    ("api.moonshot.ai", "/anthropic/v1"),
    ("api.moonshot.cn", "/anthropic/v1"),
    ("api.z.ai", "/api/anthropic/v1"),
    ("open.bigmodel.cn", "/api/anthropic/v1"),
];

/// What a run asks of an upstream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Chat,
    Responses,
    Messages,
    Embeddings,
    SandboxTask,
}

impl Route {
    pub(super) fn path(self) -> &'static [&'static str] {
        match self {
            Self::Chat => &["chat", "completions"],
            Self::Responses => &["responses"],
            Self::Messages => &["messages"],
            Self::Embeddings => &["embeddings"],
            Self::SandboxTask => &["batch", "run"],
        }
    }

    /// Refuses a route that the vendor is known to lack, so that nothing is sent.
    pub fn check(self, upstream: &Upstream) -> Result<(), Failure> {
        match (upstream.base_url.host_str(), self) {
            (Some(OPENAI), Self::Messages) | (Some(ANTHROPIC), Self::Responses | Self::Embeddings) => {
                Err(self.missing())
            }
            _ => Ok(()),
        }
    }

    pub(super) fn missing(self) -> Failure {
        let fix = match self {
            Self::Embeddings => "name a model of a provider that does",
            _ => "ask for its models at /v1/chat/completions",
        };
        let message =
            format!("does not serve /v1/{}, and the bridge does not translate; {fix}", self.path().join("/"));
        Failure { kind: FailureKind::InvalidRequest, ..failure(message) }
    }
}

pub(super) fn is_anthropic(upstream: &Upstream) -> bool {
    upstream.name == "anthropic" || upstream.base_url.host_str() == Some(ANTHROPIC)
}

pub(super) fn url(upstream: &Upstream, path: &[&str]) -> Url {
    let mut url = upstream.base_url.clone();
    let elsewhere = MESSAGES_PATHS.iter().find(|(host, _)| url.host_str() == Some(host));
    if let Some((_, base)) = elsewhere.filter(|_| path.starts_with(Route::Messages.path())) {
        url.set_path(base);
    }
    let _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
    url
}

#[cfg(test)]
#[test]
fn each_built_in_provider_has_its_own_routes() {
    let routes = |(name, base_url): &(&str, &str)| {
        let (name, base_url) = (name.to_string(), base_url.parse().unwrap());
        let upstream = Upstream { name, base_url, key: None, models: None, timeout: None };
        [Route::Responses, Route::Messages].map(|route| {
            route.check(&upstream).map_or("none".into(), |()| url(&upstream, route.path()).to_string())
        })
    };
    assert_eq!(
        Vec::from_iter(crate::config::PROVIDERS.iter().map(routes)),
        [
            ["none", "https://api.anthropic.com/v1/messages"],
            ["https://api.moonshot.ai/v1/responses", "https://api.moonshot.ai/anthropic/v1/messages"],
            ["https://api.openai.com/v1/responses", "none"],
            ["https://api.z.ai/api/paas/v4/responses", "https://api.z.ai/api/anthropic/v1/messages"],
        ]
    );
}

//! Model ids: who serves each, and `/v1/models`.

use std::sync::Arc;

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use super::State;
use super::error::{ApiError, Result};
use super::extract::{Id, Query};
use super::health::Freshness;
use super::list::{Page, Paging};
use crate::config::{PROVIDERS, ROUTER_PREFIX, SANDBOX, Upstream, backend_name, key_variable};
use crate::harness::{Catalog, Harness};
use crate::upstream::Upstreams;

pub enum Target<'a> {
    Harness(&'a Arc<Harness>),
    Provider(&'a Arc<Upstream>),
    Sandbox,
}

impl<'a> Target<'a> {
    /// Splits `[bridge/]name[/model]`. No model, or a harness's `default`, leaves the choice to the CLI.
    pub fn of<'i>(
        catalog: &'a Catalog,
        upstreams: &'a Upstreams,
        id: &'i str,
    ) -> Result<(Self, Option<&'i str>)> {
        let rest = match id.trim().split_once('/') {
            Some((first, rest)) if first.eq_ignore_ascii_case(ROUTER_PREFIX) => rest,
            _ => id.trim(),
        };
        let (name, model) = rest.split_once('/').unwrap_or((rest, ""));
        let model = Some(model).filter(|model| !model.is_empty());
        if let Some(harness) = catalog.get(name) {
            return Ok((Self::Harness(harness), model.filter(|model| *model != "default")));
        }
        if let Some(provider) = upstreams.provider(name) {
            return Ok((Self::Provider(provider), model));
        }
        let fix = match name.to_lowercase().as_str() {
            SANDBOX if upstreams.sandbox.is_some() => return Ok((Self::Sandbox, model)),
            SANDBOX => {
                "it needs SANDBOX_API_URL and SANDBOX_API_KEY, and a place in `backends` if that is set"
                    .into()
            }
            name if PROVIDERS.iter().any(|(provider, _)| *provider == name) => {
                format!("it needs {}, and a place in `backends` if that is set", key_variable(name))
            }
            _ => {
                let names = catalog.all().iter().map(|harness| harness.name()).chain(upstreams.names());
                format!(
                    "a model is <harness>/<model>, and the harnesses are: {}",
                    Vec::from_iter(names).join(", ")
                )
            }
        };
        Err(ApiError::not_found(format!("no backend matches model {id:?}; {fix}")))
    }
}

#[derive(Serialize, ToSchema)]
pub struct Model {
    id: String,
    object: &'static str,
    /// Required by OpenAI's SDKs; no CLI tells it.
    created: u8,
    owned_by: String,
    backend: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

impl Model {
    fn new(id: String, owner: &str) -> Self {
        Self {
            id,
            object: "model",
            created: 0,
            owned_by: owner.into(),
            backend: backend_name(owner).into(),
            note: None,
        }
    }

    fn of_harness(id: String, harness: &Harness) -> Self {
        Self { note: harness.description.diagnostic_note, ..Self::new(id, harness.name()) }
    }
}

/// List the models
#[utoipa::path(get, path = "/v1/models", params(Freshness, Paging), responses((status = 200, body = Page<Model>)))]
pub async fn list(
    api: State,
    Query(freshness): Query<Freshness>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Model>>> {
    let (verdicts, listings) = freshness.findings(&api).await;
    let usable = verdicts.iter().filter(|verdict| verdict.is_worth_trying());
    let of_harnesses = usable.flat_map(|verdict| {
        verdict.model_ids().into_iter().map(|id| Model::of_harness(id, &verdict.harness))
    });
    let of_upstreams = listings.iter().flat_map(|listing| {
        listing.models.iter().map(|model| Model::new(format!("{}/{model}", listing.name), &listing.name))
    });
    paging.page(of_harnesses.chain(of_upstreams), |model| model.id.clone()).map(Json)
}

/// Show a model
///
/// Any id that would be routed, listed or not: only the CLI or provider knows which models it takes.
#[utoipa::path(
    get, path = "/v1/models/{id}", params(("id" = String, Path)),
    responses((status = 200, body = Model), (status = 404)),
)]
pub async fn show(api: State, Id(id): Id) -> Result<Json<Model>> {
    Ok(Json(match Target::of(&api.catalog, &api.upstreams, &id)?.0 {
        Target::Harness(harness) => Model::of_harness(id, harness),
        Target::Provider(provider) => Model::new(id, &provider.name),
        Target::Sandbox => Model::new(id, SANDBOX),
    }))
}

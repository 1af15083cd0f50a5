//! `/v1/models`: the models of the usable harnesses and upstreams.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;

use crate::config::SANDBOX;
use crate::harness::{Harness, backend_name};
use crate::http::admin::ProbeQuery;
use crate::http::api::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{Id, Query};
use crate::http::list::{Page, Paging};
use crate::http::request::{Backends, Target};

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
        let (owned_by, backend) = (owner.into(), backend_name(owner).into());
        Self { id, object: "model", created: 0, owned_by, backend, note: None }
    }

    fn of_harness(id: String, harness: &Harness) -> Self {
        Self { note: harness.description.diagnostic_note, ..Self::new(id, harness.name()) }
    }
}

/// List the models
#[utoipa::path(get, path = "/v1/models", tag = "models", params(ProbeQuery, Paging), responses((status = 200, body = Page<Model>)))]
pub async fn list(
    caller: Caller,
    Query(query): Query<ProbeQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Model>>> {
    let (harnesses, listings) = query.probe(&caller.principal, &caller.api).await?;
    let usable = harnesses.iter().filter(|readiness| readiness.is_worth_trying());
    let of_harnesses = usable.flat_map(|readiness| {
        readiness.model_ids().into_iter().map(|id| Model::of_harness(id, &readiness.harness))
    });
    let of_upstreams = listings.iter().flat_map(|listing| {
        listing.models.iter().map(|model| Model::new(format!("{}/{model}", listing.name), &listing.name))
    });
    let backends = caller.backends();
    paging
        .page(of_harnesses.chain(of_upstreams).filter(|model| backends.allows(&model.id)), |model| {
            model.id.clone()
        })
        .map(Json)
}

/// Show a model
///
/// Any id that would be routed, listed or not: only the CLI or provider knows which models it takes.
#[utoipa::path(
    get, path = "/v1/models/{*id}", tag = "models", params(("id" = String, Path)),
    responses((status = 200, body = Model), (status = 404)),
)]
pub async fn show(caller: Caller, Id(id): Id) -> Result<Json<Model>> {
    let backends = caller.backends();
    tokio::task::spawn_blocking(move || describe(&backends, id)).await?.map(Json)
}

/// Blocks.
fn describe(backends: &Backends, id: String) -> Result<Model> {
    let full_id = backends.expand_vendor_name(&id)?;
    let (target, model) = backends.resolve(full_id.as_deref().unwrap_or(&id))?;
    backends.check_listed(&target, model).map_err(|why| ApiError::not_found(why.message))?;
    Ok(match target {
        Target::Harness(harness) => Model::of_harness(id, harness),
        Target::Provider(provider) => Model::new(id, &provider.name),
        Target::Sandbox => Model::new(id, SANDBOX),
    })
}

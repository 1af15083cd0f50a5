//! `/v1/models`: the aliases, and the models of the usable harnesses and upstreams.

use axum::Json;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::config::{Alias, SANDBOX};
use crate::harness::{Harness, backend_name};
use crate::http::admin::ProbeQuery;
use crate::http::api::Caller;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{Id, Query};
use crate::http::list::{Page, Paging};
use crate::http::request::{Backends, Target, usable_targets};
use crate::readiness::Readiness;
use crate::upstream::Listing;

/// The short list has at most this many rows for a harness, unless the settings name its models.
const MAX_HARNESS_ROWS: usize = 5;
/// A provider lists its models in no useful order. So the short list has them all, or with more than this, none.
const MAX_PROVIDER_ROWS: usize = 12;

/// Has the fields of both OpenAI's and Anthropic's model object.
#[derive(Serialize, ToSchema)]
pub struct Model {
    id: String,
    object: &'static str,
    r#type: &'static str,
    display_name: String,
    /// The SDKs require this and `created_at`. No CLI tells them, so both are the Unix epoch.
    created: u8,
    created_at: &'static str,
    owned_by: String,
    backend: String,
    /// For an alias: its target, then its fallbacks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    targets: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<&'static str>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct ListQuery {
    /// `1` lists every model, and not only the main ones.
    all: Option<String>,
    /// Codex sends this.
    client_version: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct ModelList {
    #[serde(flatten)]
    page: Page<Model>,
    /// Only for Codex, and empty. Without it Codex logs an error, and with it Codex keeps the models that it ships with.
    #[serde(skip_serializing_if = "Option::is_none")]
    models: Option<Vec<String>>,
}

impl Model {
    fn new(id: String, owner: &str) -> Self {
        Self {
            display_name: id.clone(),
            id,
            object: "model",
            r#type: "model",
            created: 0,
            created_at: "1970-01-01T00:00:00Z",
            owned_by: owner.into(),
            backend: backend_name(owner).into(),
            targets: Vec::new(),
            note: None,
        }
    }

    fn of_harness(id: String, harness: &Harness) -> Self {
        Self { note: harness.description.diagnostic_note, ..Self::new(id, harness.name()) }
    }

    /// Shows only the targets that the caller may use.
    fn of_alias(backends: &Backends, alias: &Alias) -> Result<Self> {
        let mut targets = usable_targets(backends, alias)?;
        targets.retain(|target| backends.allows(&target.to_string()));
        let first =
            targets.first().ok_or_else(|| ApiError::not_found("this key may use none of its targets"))?;
        let model = Self::new(alias.name.clone(), &first.backend);
        Ok(Self { targets: targets.iter().map(ToString::to_string).collect(), ..model })
    }
}

/// List the models
#[utoipa::path(
    get, path = "/v1/models", tag = "models", params(ListQuery, ProbeQuery, Paging),
    responses((status = 200, body = ModelList)),
)]
pub async fn list(
    caller: Caller,
    Query(ListQuery { all, client_version }): Query<ListQuery>,
    Query(query): Query<ProbeQuery>,
    Query(paging): Query<Paging>,
) -> Result<Json<ModelList>> {
    let (harnesses, listings) = query.probe(&caller.principal, &caller.api).await?;
    let wants_all = !matches!(all.as_deref(), None | Some("0" | "false"));
    let models = listed(&caller.backends(), &harnesses, &listings, wants_all);
    let page = paging.page(models, |model| model.id.clone())?;
    Ok(Json(ModelList { page, models: client_version.map(|_| Vec::new()) }))
}

/// The ids of the short list.
pub async fn main_ids(caller @ Caller { api, .. }: &Caller) -> Vec<String> {
    let (harnesses, listings) = tokio::join!(api.readiness.current(), api.upstreams.listings(false));
    listed(&caller.backends(), &harnesses, &listings, false).into_iter().map(|model| model.id).collect()
}

fn listed(backends: &Backends, harnesses: &[Readiness], listings: &[Listing], wants_all: bool) -> Vec<Model> {
    let aliases = backends.catalog.aliases().iter().filter_map(|alias| Model::of_alias(backends, alias).ok());
    let usable = harnesses.iter().filter(|readiness| readiness.is_worth_trying());
    aliases
        .chain(usable.flat_map(|readiness| of_harness(backends, readiness, wants_all)))
        .chain(listings.iter().flat_map(|listing| of_upstream(backends, listing, wants_all)))
        .collect()
}

/// A CLI lists its models in the order of its own picker, so the first are the main ones. A list that is too long
/// begins with the harness's name alone, which stands for the model that the user has chosen in the CLI.
fn of_harness(backends: &Backends, readiness: &Readiness, wants_all: bool) -> Vec<Model> {
    let (harness @ Harness { settings, description }, mut ids) = (&*readiness.harness, readiness.model_ids());
    ids.retain(|id| backends.allows(id));
    // A harness that runs the same models in another way would fill the list with repeats.
    let is_a_repeat = description.kind.parent.is_some_and(|parent| {
        parent.shares_models && backends.catalog.get(parent.name).is_some() && backends.shows(parent.name)
    });
    let rows = if is_a_repeat { 1 } else { MAX_HARNESS_ROWS };
    if settings.models.is_none() && ids.len() > rows {
        let is_known =
            |id: &str| id.split_once('/').is_some_and(|(_, model)| description.models.contains(&model));
        ids.sort_by_key(|id| !is_known(id));
        ids.splice(..0, backends.allows(harness.name()).then(|| harness.name().to_owned()));
        ids.truncate(if wants_all { usize::MAX } else { rows });
    }
    ids.into_iter().map(|id| Model::of_harness(id, harness)).collect()
}

fn of_upstream(backends: &Backends, Listing { name, models, .. }: &Listing, wants_all: bool) -> Vec<Model> {
    let ids =
        Vec::from_iter(models.iter().map(|model| format!("{name}/{model}")).filter(|id| backends.allows(id)));
    let is_users_choice = backends.upstreams.provider(name).is_none_or(|provider| provider.models.is_some());
    let is_shown = wants_all || is_users_choice || ids.len() <= MAX_PROVIDER_ROWS;
    ids.into_iter().filter(|_| is_shown).map(|id| Model::new(id, name)).collect()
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
    if let Some(alias) = backends.catalog.alias(&id) {
        return Model::of_alias(backends, alias).map_err(|why| ApiError::not_found(why.body.message));
    }
    let full_id = backends.expand_vendor_name(&id)?;
    let (target, model) = backends.resolve(full_id.as_deref().unwrap_or(&id))?;
    backends.check_listed(&target, model).map_err(|why| ApiError::not_found(why.message))?;
    Ok(match target {
        Target::Harness(harness) => Model::of_harness(id, harness),
        Target::Provider(provider) => Model::new(id, &provider.name),
        Target::Sandbox => Model::new(id, SANDBOX),
    })
}

//! Applies an alias to a request: its defaults, and the targets that can serve it.

use std::sync::Arc;

use serde_json::json;

use super::bridge_fields::BridgeFields;
use super::sandbox::find_profile;
use super::target::{Backends, Target};
use crate::config::Alias;
use crate::harness::Harness;
use crate::http::error::{ApiError, Result};
use crate::model::{Effort, Failure, FailureKind, HistoryHashes, ModelId};
use crate::store::{Route, RouteTarget};

/// The targets that are served and that the caller may use, in order, and at least one.
pub fn usable_targets<'a>(backends: &Backends, alias: &'a Alias) -> Result<Vec<&'a ModelId>> {
    backends.key.iter().try_for_each(|key| key.check_alias(alias))?;
    let check = |id: &'a ModelId| {
        let written = id.to_string();
        let (target, model) = backends.resolve(&written)?;
        Ok(backends.check_allowed(&target, model).map(|()| id)?)
    };
    any_ok(alias.targets.iter().map(check))
}

/// Sets the fields that the request leaves out. Returns the default effort. Blocks.
pub fn apply_defaults(
    backends: &Backends,
    alias: &Alias,
    target: &Target<'_>,
    bridge: &mut BridgeFields,
) -> Result<Option<Effort>> {
    let own_effort = bridge.profile()?.and_then(|profile| profile.effort);
    let effort = alias.effort.filter(|_| own_effort.is_none());
    if let (None, Some(cwd)) = (&bridge.cwd, &alias.cwd) {
        (bridge.cwd, bridge.from_alias.cwd) = (Some(cwd.clone()), true);
    }
    if let Some(id) =
        alias.profile.as_ref().filter(|_| bridge.agent_profile.as_ref().is_none_or(|it| it.is_empty()))
    {
        bridge.agent_profile = Some(find_profile(&backends.upstreams.profiles, id)?);
        bridge.from_alias.profile = true;
    }
    // A provider's call is made from the body as it came, and takes a default effort only from the profile.
    if let (Target::Provider(_), Some(effort)) = (target, effort)
        && let Some(model) =
            bridge.agent_profile.get_or_insert_default().entry("model").or_insert(json!({})).as_object_mut()
    {
        model.insert("reasoningEffort".into(), json!(effort));
    }
    Ok(effort)
}

/// Those of the targets that are harnesses.
pub fn harnesses<'a>(
    backends: &'a Backends,
    targets: &[&'a ModelId],
) -> Vec<(&'a ModelId, &'a Arc<Harness>)> {
    targets.iter().filter_map(|id| Some((*id, backends.catalog.get(&id.backend)?))).collect()
}

/// The route through the harnesses that `prepare` finds able to serve the request. It gives the request's hashes there.
pub fn route(
    alias: &Alias,
    harnesses: &[(&ModelId, &Arc<Harness>)],
    prepare: impl Fn(&Harness) -> Result<Option<HistoryHashes>>,
) -> Result<Route> {
    let mut route = Route {
        alias: alias.name.clone(),
        listed: alias.targets.clone(),
        passed: Vec::new(),
        remaining: Default::default(),
        usable: Default::default(),
        previous_session: None,
    };
    let targets = harnesses.iter().map(|(id, harness)| match prepare(harness) {
        Ok(history_hashes) => Ok(RouteTarget { id: ModelId::clone(id), history_hashes }),
        Err(refusal) => {
            route.pass(id, Failure::new(FailureKind::InvalidRequest, &refusal.body.message));
            Err(refusal)
        }
    });
    route.remaining = any_ok(targets)?.into();
    Ok(route)
}

/// The values among `results`, or the first error if there are none.
fn any_ok<T>(results: impl Iterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut first_error = None;
    let values = Vec::from_iter(
        results.filter_map(|result| result.map_err(|error| _ = first_error.get_or_insert(error)).ok()),
    );
    match values.is_empty() {
        true => Err(first_error.unwrap_or_else(|| ApiError::internal("the alias has no target"))),
        false => Ok(values),
    }
}

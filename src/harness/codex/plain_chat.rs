//! What keeps the user's own set-up out of a plain chat.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::DESCRIPTION;
use crate::harness::{Launch, Startup, Step};
use crate::turn::FailureKind;

/// In its home. No setting keeps these from the model.
const INSTRUCTION_FILES: [&str; 2] = ["AGENTS.md", "AGENTS.override.md"];

/// The answer to `skills/list`.
#[derive(Default, Deserialize)]
pub struct Skills {
    data: Vec<Found>,
}

#[derive(Deserialize)]
struct Found {
    skills: Vec<Skill>,
}

#[derive(Deserialize)]
struct Skill {
    path: PathBuf,
}

pub fn files_to_hide(launch: &Launch) -> Vec<PathBuf> {
    let homes = DESCRIPTION.state_dirs_in(&launch.env);
    homes.iter().flat_map(|home| INSTRUCTION_FILES.map(|name| home.join(name))).collect()
}

/// Adds to the `params` of a thread with no tools.
pub fn restrict(params: &mut Value, skills: &Skills) {
    // A skill that the model is not told of would still be loaded by `$name` in a prompt.
    let skills = skills.data.iter().flat_map(|found| &found.skills);
    let disabled = Vec::from_iter(skills.map(|skill| json!({ "path": skill.path, "enabled": false })));
    for (key, value) in [
        ("include_apps_instructions", json!(false)),
        ("include_collaboration_mode_instructions", json!(false)),
        ("include_environment_context", json!(false)),
        ("include_permissions_instructions", json!(false)),
        ("project_doc_max_bytes", json!(0)),
        ("skills.config", disabled.into()),
        ("skills.include_instructions", json!(false)),
        ("tools.update_plan.enabled", json!(false)),
    ] {
        params["config"][key] = value;
    }
    params["developerInstructions"] = "".into();
    params["environments"] = json!([]);
}

/// For a thread that has loaded `file` although it should have been hidden.
pub fn refusal(file: &str) -> Step {
    Step::failed(FailureKind::InvalidRequest, Startup::cannot_hide(file.as_ref()))
}

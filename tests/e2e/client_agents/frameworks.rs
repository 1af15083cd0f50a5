use super::Client;
use crate::support::{installed, passes, test_tool};

/// In each of three dialects: a call, its result, and a next turn.
const THREE_JOBS: &str = "+--+--+--";

pub fn vercel(it: &mut Client) {
    let (Some(node), Some(modules)) = (installed("bin/node"), installed("vercel/node_modules")) else {
        return;
    };
    std::os::unix::fs::symlink(&modules, it.path("node_modules")).unwrap();
    let mut job = it.command(&node);
    job.arg(test_tool("clients/vercel_agent.cjs")).env("NODE_PATH", modules);
    passes(job.env("BRIDGE", &it.bridge.url).env("MODEL", it.model_id()));
    assert_eq!(it.runs(&mut 0), THREE_JOBS);
    assert_eq!(
        passes(it.command(node).arg(it.write("recipe.mjs", it.recipe("vercel", Some(it.model_id()))))),
        "ok\n"
    );
    it.check_that_the_cli_was_a_bare_model();
}

pub fn pydantic_ai(it: &mut Client) {
    let Some(python) = installed("pydantic/bin/python") else { return };
    let mut job = it.command(&python);
    passes(
        job.arg(test_tool("clients/pydantic_agent.py"))
            .env("BRIDGE", &it.bridge.url)
            .env("MODEL", it.model_id()),
    );
    assert_eq!(it.runs(&mut 0), THREE_JOBS);
    assert_eq!(passes(it.command(python).arg(it.write("recipe.py", it.recipe("pydantic-ai", None)))), "ok\n");
    it.check_that_the_cli_was_a_bare_model();
}

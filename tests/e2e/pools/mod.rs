//! Container pools, on a real dockerd and a real Podman.

mod claude;
mod slots;
mod upkeep;

use std::fs;

use rustix::fs::{CWD, Mode};
use serde_json::Value;

use crate::support::{Bridge, Call, Engine, POOL, Setup, test_tool};

/// Each test as one on Docker and one on Podman.
macro_rules! on_both_engines {
    ($($test:ident),*) => {$(
        mod $test {
            #[test]
            fn on_docker() {
                crate::support::Engine::docker().map(super::$test);
            }

            #[test]
            fn on_podman() {
                crate::support::Engine::podman().map(super::$test);
            }
        }
    )*};
}
use on_both_engines;

/// Waits at the gate in the workspace root.
const HOLD: &str = "say held; read -r _ <gate; say through";

/// The `sh` agent in a pool. `settings` continues its table.
fn shell_pool(engine: &Engine, settings: &str) -> Setup {
    engine.import(&[test_tool("shell_agent.sh")]);
    let setup = engine.serve(Setup::new(&format!("{POOL}\npool.workspace_root = '~/work'\n{settings}")));
    fs::create_dir(setup.path("work")).unwrap();
    rustix::fs::mkfifoat(CWD, setup.path("work/gate"), Mode::RWXU).unwrap();
    setup.env("BRIDGE_BACKENDS", "sh,echo")
}

impl Bridge {
    fn in_root(&self, code: &str) -> Call {
        self.chat("sh", code).with("cwd", self.setup.path("work").to_str())
    }

    fn open_pools_gate(&self) {
        fs::write(self.setup.path("work/gate"), "\n").unwrap();
    }

    /// After the pool has been brought up to date.
    fn health_of(&self, harness: &str) -> Value {
        let mut backends = self.get("/health?force=1").body["backends"].take();
        backends
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .find(|backend| backend["harness"] == harness)
            .unwrap()
            .take()
    }

    fn slot_of(&self, run: &str) -> Value {
        self.get(&format!("/v1/runs/{run}")).body["slot"].take()
    }
}

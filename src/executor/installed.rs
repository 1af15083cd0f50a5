//! Which version of a harness's CLI is installed. Asking takes up to seconds, so the answer is kept until the program changes.

use std::sync::Arc;
use std::time::Duration;

use super::State;
use super::site::{Site, Trouble};
use crate::cached::Cached;
use crate::harness::{Findings, Probe, Version};
use crate::worker::Stamp;

/// A launcher such as `npx` can start another version with no change to itself.
const ANSWER_LIFE: Duration = Duration::from_secs(60);

/// As the CLI prints it, if it does.
type Answer = Result<Option<String>, Trouble>;

pub struct Installed(Cached<Option<Arc<Known>>>);

struct Known {
    build: Build,
    answer: Answer,
}

/// What is replaced when the CLI is.
#[derive(PartialEq, Eq)]
enum Build {
    Program(Stamp),
    Image(String),
}

impl Installed {
    pub fn new() -> Self {
        Self(Cached::new(None))
    }

    /// For a turn, which waits only if the CLI has been replaced, was too old, or failed to answer.
    pub async fn version(&self, site: &Site) -> Result<Option<Version>, Trouble> {
        let number = |answer: Option<String>| Version::find_in(&answer?);
        let build = Build::of(site).await;
        let known =
            self.0.get().filter(|known| known.build == build).map(|known| known.answer.clone().map(number));
        match known {
            Some(Ok(version)) if site.harness.too_old(version).is_none() => {
                // In a container it would run beside the turn, which kills what it does not know.
                if site.container.is_none() {
                    self.0.renew(false, ask(site.clone()));
                }
                Ok(version)
            }
            _ => self.ask_afresh(site).await.map(number),
        }
    }

    pub async fn ask_afresh(&self, site: &Site) -> Answer {
        let build = Build::of(site).await;
        // A question that is under way may have been put to the program that has since been replaced.
        for _ in 0..2 {
            self.0.renew(true, ask(site.clone()));
            if let Some(known) = self.0.get_within(Duration::MAX).await.filter(|known| known.build == build) {
                return known.answer.clone();
            }
        }
        Err(Trouble {
            state: State::Broken,
            detail: "it is being replaced".into(),
            last_words: String::new(),
        })
    }

    /// The next turn asks again.
    pub fn forget(&self) {
        self.0.guess(None);
    }
}

impl Build {
    async fn of(site: &Site) -> Self {
        if let Some((_, image)) = &site.container {
            return Self::Image(image.clone());
        }
        let command = site.command.clone();
        Self::Program(
            tokio::task::spawn_blocking(move || Stamp::of_command(&command)).await.unwrap_or_default(),
        )
    }
}

async fn ask(site: Site) -> (Option<Arc<Known>>, Duration) {
    let (build, mut findings) = (Build::of(&site).await, Findings::default());
    let asked = site.ask(&Probe::VERSION, &mut findings).await;
    // Older releases of pi print it on standard error.
    let answer = asked.map(|last_words| {
        findings.version.or_else(|| Some(Version::find_in(last_words.lines().last()?)?.to_string()))
    });
    (Some(Arc::new(Known { build, answer })), ANSWER_LIFE)
}

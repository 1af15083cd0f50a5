//! Works out one run's tokens from what the CLI says of its whole turn, which may span several runs.

use crate::model::Usage;

#[derive(Default)]
pub struct TurnUsage {
    /// What the CLI says that the whole turn has used so far.
    total: Option<Usage>,
    /// The input of the latest model call, if the CLI has reported one during this run.
    context_tokens: Option<u64>,
    /// What the turn's earlier runs have reported, if it has called functions.
    reported: Usage,
}

impl TurnUsage {
    /// For a run that goes on with a turn whose earlier runs have `reported` this much.
    pub fn after(reported: Usage) -> Self {
        Self { reported, ..Self::default() }
    }

    /// A CLI's total for a turn that it broke off can lack the last call, so the larger count is kept.
    pub fn record(&mut self, total: Option<Usage>) {
        let Some(total) = total else { return };
        self.context_tokens = total.context_tokens.filter(|tokens| *tokens > 0).or(self.context_tokens);
        if total.total_tokens() > 0 || total.context_tokens.is_none() {
            self.total = self.total.take().into_iter().chain([total]).max_by_key(Usage::total_tokens);
        }
    }

    /// The turn's total so far, if the CLI has counted any of this run.
    pub fn total(&self) -> Option<Usage> {
        self.total.clone().filter(|total| total.total_tokens() > self.reported.total_tokens())
    }

    /// What the CLI has counted of this run.
    pub fn so_far(&self) -> Option<Usage> {
        self.total.clone().map(|total| total.minus(&self.reported))
    }

    /// This run's share of the turn's `total`. Without one, an estimate that is no less than what was counted so far.
    pub fn of_run(&self, total: Option<Usage>, estimate: impl FnOnce() -> Usage) -> Usage {
        let usage = match total {
            Some(total) => total.minus(&self.reported),
            None => Usage { estimated: true, ..estimate().at_least(self.so_far()) },
        };
        Usage { context_tokens: self.context_tokens, ..usage }
    }

    /// Corrects the `usage` of a run that was one model call. A client takes its input for the size of the context, so
    /// it must not also make up for the errors in the estimates of earlier runs.
    pub fn of_one_call(&self, usage: Usage) -> Usage {
        match self.context_tokens.filter(|_| usage.estimated || self.reported.estimated) {
            Some(tokens) => Usage { estimated: true, ..usage.with_input(tokens) },
            None => usage,
        }
    }

    /// What the turn's runs have reported, once this one has reported `usage`.
    pub fn reported_with(&self, usage: &Usage) -> Usage {
        let mut reported = self.reported.clone();
        reported.add(usage);
        Usage { estimated: reported.estimated || usage.estimated, ..reported }
    }
}

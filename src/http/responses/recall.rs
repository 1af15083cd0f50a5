//! What a request refers to in earlier responses.

use std::collections::HashMap;
use std::sync::Arc;

use serde::Deserialize;

use super::object::ItemId;
use super::request::Item;
use super::{find, missing};
use crate::http::Api;
use crate::http::ask::TextOr;
use crate::http::error::{ApiError, Result};
use crate::http::extract::{self, JsonBytes, MAX_BODY_MIB};
use crate::runs::{Reading, Run};
use crate::store::ResponseInput;
use crate::turn::Message;

#[derive(Default)]
pub struct Recalled {
    /// Up to the end of the previous response.
    pub history: ResponseInput,
    /// With a previous response. Empty if that had none, so that no other can stand in for it.
    pub implicit_session: Option<String>,
    /// By run id.
    answers: HashMap<String, Message>,
    bytes: usize,
}

#[derive(Deserialize)]
struct References {
    previous_response_id: Option<String>,
    #[serde(default)]
    input: TextOr<Item>,
}

impl Recalled {
    pub async fn load(api: &Api, body: JsonBytes) -> Result<Self> {
        let References { previous_response_id, input } =
            body.parse_with(|bytes| extract::typed(&extract::object(bytes)?)).await?;
        let mut recalled = Self::default();
        if let Some(id) = previous_response_id.filter(|id| !id.is_empty()) {
            let (run, answer) = ended(api, &id, "previous_response_id").await?;
            let input = api.sessions.store.response_input(run.num).await?;
            recalled.history = input.ok_or_else(|| missing(&id).about("previous_response_id"))?;
            recalled.history.messages.extend(Some(answer).filter(|answer| !answer.is_blank()));
            recalled.implicit_session = Some(run.head.implicit_session.clone().unwrap_or_default());
            recalled.bytes = recalled.history.messages.iter().map(Message::bytes).sum::<usize>()
                + recalled.history.system.iter().map(String::len).sum::<usize>();
            recalled.check_size("previous_response_id")?;
        }
        for run_id in input.0.iter().filter_map(Item::reference).filter_map(|id| Some(ItemId::parse(id)?.1)) {
            if !recalled.answers.contains_key(run_id) {
                let (_, answer) = ended(api, &format!("resp_{run_id}"), "input").await?;
                recalled.answers.insert(run_id.to_owned(), answer);
            }
            recalled.bytes += recalled.answers[run_id].bytes();
            recalled.check_size("input")?;
        }
        Ok(recalled)
    }

    /// The part of an answer that an item stands for.
    pub fn item(&self, id: &str) -> Option<Message> {
        let (item, run_id) = ItemId::parse(id)?;
        let answer = self.answers.get(run_id)?;
        Some(match item {
            ItemId::Reasoning(_) => Message::answer(String::new(), Vec::new()),
            ItemId::Message => Message::new(answer.role, answer.parts.clone()),
            ItemId::Call(index) => Message::answer(String::new(), vec![answer.calls.get(index)?.clone()]),
        })
    }

    fn check_size(&self, field: &str) -> Result<()> {
        if self.bytes > MAX_BODY_MIB << 20 {
            return Err(ApiError::invalid_param(
                field,
                format!("stands for more than the limit of {MAX_BODY_MIB} MiB"),
            ));
        }
        Ok(())
    }
}

async fn ended(api: &Api, id: &str, field: &str) -> Result<(Arc<Run>, Message)> {
    let (run, _) = find(api, id).await.map_err(|error| error.about(field))?;
    if run.snapshot().progress.end.is_none() {
        return Err(ApiError::invalid_param(field, format!("{id} has not ended yet")));
    }
    let answer = api.runs.attach(Arc::clone(&run), Reading::Answer)?.answer().await?;
    Ok((run, Message::answer(answer.text, answer.calls)))
}

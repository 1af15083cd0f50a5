//! A call of one of the client's tools, as a chat completion or its chunks have it.

use serde::Serialize;
use utoipa::ToSchema;

use crate::model::{CallKind, FunctionCall, pieces};

#[derive(Serialize, ToSchema)]
pub struct ToolCall<'a> {
    /// In a stream.
    #[serde(skip_serializing_if = "Option::is_none")]
    index: Option<usize>,
    /// In a stream, only a call's first chunk has its id, type and name.
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    r#type: Option<&'static str>,
    #[serde(flatten)]
    invocation: Invocation<'a>,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
enum Invocation<'a> {
    Function {
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<&'a str>,
        arguments: &'a str,
    },
    Custom {
        #[serde(skip_serializing_if = "Option::is_none")]
        name: Option<&'a str>,
        input: &'a str,
    },
}

impl<'a> ToolCall<'a> {
    pub fn whole(call: &'a FunctionCall) -> Self {
        Self::new(None, call, true, &call.arguments)
    }

    /// The deltas of the call with this `index`.
    pub fn deltas(index: usize, call: &'a FunctionCall) -> impl Iterator<Item = Self> {
        pieces(&call.arguments)
            .enumerate()
            .map(move |(number, piece)| Self::new(Some(index), call, number == 0, piece))
    }

    fn new(index: Option<usize>, call: &'a FunctionCall, is_start: bool, text: &'a str) -> Self {
        let name = is_start.then_some(call.name.as_str());
        let (kind, invocation) = match call.kind {
            CallKind::Custom => ("custom", Invocation::Custom { name, input: text }),
            CallKind::Function | CallKind::ToolSearch => {
                ("function", Invocation::Function { name, arguments: text })
            }
        };
        Self { index, id: is_start.then_some(&call.id), r#type: is_start.then_some(kind), invocation }
    }
}

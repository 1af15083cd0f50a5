//! Lists the tools to an MCP client, and calls them for it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use rmcp::model::{
    self, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, JsonObject,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;

use super::bounds::clip;
use super::tools::{CancelRun, ListModels, ReadDiff, ReadResult, SendInput, StartRun, Tool, WaitForRun};
use crate::http::api::Caller;
use crate::http::error::Result;
use crate::http::extract;

const INSTRUCTIONS: &str = "Hands work to another coding agent, which works in the background. Call start_run, then \
                            wait_for_run until the run has ended, then read_result and read_diff. Only a person can \
                            answer a run's approval or question: tell the user when one waits.";

/// There is no tool that answers an interaction, because an agent must never approve.
const TOOLS: &[Entry] = &[
    Entry::of::<ListModels>(),
    Entry::of::<StartRun>(),
    Entry::of::<WaitForRun>(),
    Entry::of::<ReadResult>(),
    Entry::of::<ReadDiff>(),
    Entry::of::<SendInput>(),
    Entry::of::<CancelRun>(),
];

#[derive(Clone)]
pub struct Server(pub Arc<Caller>);

struct Entry {
    name: &'static str,
    describe: fn() -> model::Tool,
    call: fn(&Caller, JsonObject) -> BoxFuture<'_, Result<Value>>,
}

impl Entry {
    const fn of<T: Tool>() -> Self {
        Self {
            name: T::NAME,
            describe: || {
                let tool = model::Tool::new(T::NAME, T::DESCRIPTION, JsonObject::new());
                tool.with_input_schema::<T>().annotate(ToolAnnotations::new().read_only(T::IS_READ_ONLY))
            },
            call: |caller, arguments| {
                Box::pin(async move { extract::typed::<T>(&arguments)?.call(caller).await })
            },
        }
    }
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(env!("CARGO_PKG_NAME"), env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(TOOLS.iter().map(|tool| (tool.describe)()).collect()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let unknown = || ErrorData::invalid_params(format!("there is no tool {:.100}", request.name), None);
        let tool = TOOLS.iter().find(|tool| tool.name == request.name).ok_or_else(unknown)?;
        // rmcp runs this in a task of its own, which would go on after the client has left or its key has ended.
        let call = (tool.call)(&self.0, request.arguments.unwrap_or_default());
        let result = match context.ct.run_until_cancelled(call).await {
            Some(Ok(value)) => CallToolResult::structured(value),
            Some(Err(error)) => CallToolResult::error(vec![ContentBlock::text(clip(&error.body.message))]),
            None => return Err(ErrorData::internal_error("the client has left", None)),
        };
        Ok(result.into())
    }
}

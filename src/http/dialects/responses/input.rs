//! The items of a Responses request's `input`.

use anyhow::{Context, bail};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use crate::http::json::text_at;
use crate::http::request::{ContentPart, ConversationBuilder, Role, TextOr};
use crate::model::{CallKind, Effort, FunctionCall, Message, Part};
use crate::store::InputTools;

/// Any item of the input. A message need not say its type, so no tag can tell them apart.
#[derive(Default, Deserialize, ToSchema)]
pub struct InputItem {
    #[serde(rename = "type")]
    kind: Option<ItemKind>,
    id: Option<String>,
    role: Option<Role>,
    #[serde(default, alias = "output")]
    #[schema(schema_with = TextOr::<ContentPart>::schema_or_null)]
    content: TextOr<ContentPart>,
    call_id: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    /// A function's are JSON text, and a tool search's are an object.
    arguments: Option<Value>,
    /// A custom tool's text.
    input: Option<String>,
    /// The agent that wrote an `agent_message`.
    author: Option<String>,
    reasoning: Option<ReasoningOptions>,
}

#[derive(Default, Deserialize, ToSchema)]
pub struct ReasoningOptions {
    #[serde(default, deserialize_with = "effort")]
    pub effort: Option<Effort>,
}

/// Codex sends its highest level, `persistent`, as `disabled`.
fn effort<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Effort>, D::Error> {
    let read = |level: String| {
        if level == "disabled" { Ok(Effort::Max) } else { Effort::deserialize(level.into_deserializer()) }
    };
    Option::deserialize(deserializer)?.map(read).transpose()
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ItemKind {
    Message,
    FunctionCall,
    FunctionCallOutput,
    CustomToolCall,
    CustomToolCallOutput,
    ToolSearchCall,
    ToolSearchOutput,
    AdditionalTools,
    AgentMessage,
    ConfigurationUpdate,
    Reasoning,
    WebSearchCall,
    ItemReference,
    /// Refused.
    #[serde(alias = "compaction_trigger", alias = "context_compaction")]
    Compaction,
}

impl InputItem {
    /// The id of the earlier response's item that this one stands for, if it is only a reference.
    pub fn reference(&self) -> Option<&str> {
        let is_reference =
            matches!((self.kind, self.role), (Some(ItemKind::ItemReference), _) | (None, None));
        self.id.as_deref().filter(|_| is_reference)
    }

    /// The effort from here on, if the item changes it.
    pub fn effort(&self) -> Option<Effort> {
        self.reasoning.as_ref()?.effort
    }

    /// The tools that the item brings. `written` is the item as the body has it, with its schemas in their order.
    pub fn tools(&self, written: Option<&RawValue>) -> Option<InputTools> {
        let are_found = match self.kind? {
            ItemKind::AdditionalTools => false,
            ItemKind::ToolSearchOutput => true,
            _ => return None,
        };
        let list = written.and_then(|it| text_at(it.get().as_bytes(), &["tools"])).unwrap_or("[]").into();
        Some(InputTools { list, are_found })
    }

    /// Makes a search's output tell the model of the tools that it has found.
    pub fn describe_found(&mut self, descriptions: Vec<String>) {
        let text =
            if descriptions.is_empty() { "No tool was found.".into() } else { descriptions.join("\n\n") };
        self.content = TextOr(vec![text.into()]);
    }

    /// Adds an item that is not a reference.
    pub fn add_to(self, conversation: &mut ConversationBuilder) -> anyhow::Result<()> {
        let mut parts = ContentPart::convert_all(self.content)?;
        let mut add_call = |kind, name: Option<String>, arguments: Option<String>| {
            let (id, name) =
                (self.call_id.clone().context("needs a call_id")?, name.context("needs a name")?);
            let (arguments, namespace) = (arguments.unwrap_or_default(), self.namespace.clone());
            let call = FunctionCall { id, name, arguments, namespace, kind };
            conversation.extend_answer(Message::answer(String::new(), vec![call]));
            anyhow::Ok(())
        };
        let arguments =
            self.arguments.map(|it| if let Value::String(text) = it { text } else { it.to_string() });
        match self.kind.unwrap_or(ItemKind::Message) {
            // A search with no call_id was run by OpenAI.
            ItemKind::ToolSearchCall | ItemKind::ToolSearchOutput if self.call_id.is_none() => {}
            ItemKind::Reasoning
            | ItemKind::WebSearchCall
            | ItemKind::AdditionalTools
            | ItemKind::ConfigurationUpdate => {}
            ItemKind::FunctionCall => add_call(CallKind::Function, self.name, arguments)?,
            ItemKind::CustomToolCall => add_call(CallKind::Custom, self.name, self.input)?,
            ItemKind::ToolSearchCall => {
                add_call(CallKind::ToolSearch, Some("tool_search".into()), arguments)?
            }
            ItemKind::FunctionCallOutput | ItemKind::CustomToolCallOutput | ItemKind::ToolSearchOutput => {
                match self.call_id {
                    Some(call) => conversation.messages.push(Message::result(call, false, parts)),
                    // Codex reports so what a tool says unasked.
                    None => {
                        parts.insert(
                            0,
                            Part::Text(format!("[from the tool {}]", self.name.context("needs a call_id")?)),
                        );
                        conversation.add(Role::User, parts, Vec::new())?
                    }
                }
            }
            ItemKind::AgentMessage => {
                parts.splice(..0, self.author.map(|author| Part::Text(format!("[from the agent {author}]"))));
                conversation.add(Role::User, parts, Vec::new())?
            }
            ItemKind::Compaction => {
                bail!("only OpenAI can make or read a compaction item; compact with a prompt")
            }
            ItemKind::ItemReference => bail!("needs an id"),
            ItemKind::Message => match self.role {
                Some(Role::Tool) | None => bail!("needs the role user, assistant, system or developer"),
                Some(role) => conversation.add(role, parts, Vec::new())?,
            },
        }
        Ok(())
    }
}

impl From<String> for InputItem {
    fn from(text: String) -> Self {
        Self { role: Some(Role::User), content: TextOr(vec![text.into()]), ..Self::default() }
    }
}

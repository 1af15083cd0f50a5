//! The items of a Responses request's `input`.

use anyhow::{Context, bail};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::http::request::{ContentPart, ConversationBuilder, Role, TextOr};
use crate::model::{FunctionCall, Message};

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
    arguments: Option<String>,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ItemKind {
    Message,
    FunctionCall,
    FunctionCallOutput,
    Reasoning,
    ItemReference,
}

impl InputItem {
    /// The id of the earlier response's item that this one stands for, if it is only a reference.
    pub fn reference(&self) -> Option<&str> {
        let is_reference =
            matches!((self.kind, self.role), (Some(ItemKind::ItemReference), _) | (None, None));
        self.id.as_deref().filter(|_| is_reference)
    }

    /// Adds an item that is not a reference.
    pub fn add_to(self, conversation: &mut ConversationBuilder) -> anyhow::Result<()> {
        let parts = ContentPart::convert_all(self.content)?;
        let call_id = || self.call_id.context("needs a call_id");
        match self.kind.unwrap_or(ItemKind::Message) {
            ItemKind::Reasoning => {}
            ItemKind::FunctionCall => {
                let (id, name) = (call_id()?, self.name.context("needs a name")?);
                let call = FunctionCall { id, name, arguments: self.arguments.unwrap_or_default() };
                conversation.extend_answer(Message::answer(String::new(), vec![call]));
            }
            ItemKind::FunctionCallOutput => {
                conversation.messages.push(Message::result(call_id()?, false, parts))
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

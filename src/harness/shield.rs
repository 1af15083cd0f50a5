//! Some CLIs expand `${NAME}` in an MCP server's settings, with no way to escape it. They do so only once,
//! so such a value can be passed by the name of a variable that holds it.

use crate::config::Env;

#[derive(Default)]
pub struct Shield {
    /// For the CLI's environment.
    pub env: Env,
}

impl Shield {
    pub fn cover(&mut self, values: &Env) -> Env {
        let mut values = values.clone();
        for value in values.values_mut().filter(|value| value.contains("${")) {
            let variable = format!("CLI_BRIDGE_LITERAL_{}", self.env.len());
            let literal = std::mem::replace(value, format!("${{{variable}}}"));
            self.env.insert(variable, literal);
        }
        values
    }
}

//! The `#[test]` of `tests/e2e`, whose runner can count a test as skipped once it has begun.

use proc_macro::TokenStream;

/// Registers a test. `#[test(long)]` puts it in the long tier.
#[proc_macro_attribute]
pub fn test(tier: TokenStream, mut function: TokenStream) -> TokenStream {
    let is_long = match tier.to_string().as_str() {
        "" => false,
        "long" => true,
        other => panic!("there is no tier `{other}`"),
    };
    let mut words = function.clone().into_iter().map(|token| token.to_string());
    let name = words.find(|word| word == "fn").and(words.next()).expect("a test is a function");
    let path = format!("concat!(module_path!(), \"::{name}\")");
    let entry = format!(
        "inventory::submit!(crate::runner::Test {{ path: {path}, run: {name}, is_long: {is_long} }});"
    );
    function.extend(entry.parse::<TokenStream>());
    function
}

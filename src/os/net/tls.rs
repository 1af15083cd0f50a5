//! HTTP clients with TLS from `ring`, which builds much faster than reqwest's default provider.

use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder};

/// reqwest's own `Client::builder` panics until a provider is installed.
pub fn client_builder() -> ClientBuilder {
    // This fails only if the provider is already installed.
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, which no provider requires")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    Client::builder()
}

/// A client for the services that the settings name. Blocks, to read the system's certificates.
pub fn service_client(with_timeouts: fn(ClientBuilder) -> ClientBuilder) -> std::io::Result<Client> {
    let user_agent = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
    // A redirect would turn a POST into a GET, or take its body somewhere that nobody chose.
    let builder = || with_timeouts(client_builder().redirect(Policy::none()).user_agent(user_agent));
    // A machine with no CA certificates can still use a service over plain HTTP.
    let built = builder().build().or_else(|_| builder().tls_certs_only([]).build());
    built.map_err(|error| std::io::Error::other(describe(error)))
}

/// The error with all its causes, but without the URL, which can hold a secret.
pub fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::from(error.without_url()))
}

//! HTTP clients with TLS from `ring`, which builds much faster than reqwest's default provider.

/// reqwest's own `Client::builder` panics until a provider is installed.
pub fn client_builder() -> reqwest::ClientBuilder {
    // This fails only if the provider is already installed.
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, which no provider requires")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
}

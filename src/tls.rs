//! TLS by `ring`, which builds in a fraction of the time that reqwest's default takes.

/// reqwest's own `Client::builder` panics until a provider is installed.
pub fn client_builder() -> reqwest::ClientBuilder {
    // Fails only when it is installed already.
    #[expect(deprecated, reason = "it lacks post-quantum key exchange, which no provider requires")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder()
}

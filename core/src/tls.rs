/// Gives rustls a process-wide provider unless the application chose one. Without it, the Redis
/// client panics on its first TLS connection in a program that links two providers.
pub fn install_crypto_provider() {
    // The only possible error is that a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

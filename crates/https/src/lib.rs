//! The TLS of Rushlight's downloads. It is not a stable interface.
//!
//! On x86-64 and Apple's processors the ciphers are Graviola's, which build without a C compiler.
//! Elsewhere, or with the feature `ring`, they are ring's.

use std::io;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use ureq::tls::{RootCerts, TlsConfig};

/// Settings that trust what the system trusts, and so honour `SSL_CERT_FILE` on Linux.
pub fn tls() -> io::Result<TlsConfig> {
    let ciphers = match CryptoProvider::get_default() {
        Some(chosen_by_the_program) => chosen_by_the_program.clone(),
        None => Arc::new(ciphers()?),
    };
    let config = TlsConfig::builder().root_certs(RootCerts::PlatformVerifier);
    Ok(config.unversioned_rustls_crypto_provider(ciphers).build())
}

#[cfg(all(not(feature = "ring"), target_arch = "x86_64"))]
fn ciphers() -> io::Result<CryptoProvider> {
    // Graviola would panic without them.
    let present = [
        is_x86_feature_detected!("adx"),
        is_x86_feature_detected!("aes"),
        is_x86_feature_detected!("avx2"),
        is_x86_feature_detected!("bmi1"),
        is_x86_feature_detected!("bmi2"),
        is_x86_feature_detected!("pclmulqdq"),
    ];
    if present.contains(&false) {
        let why = "on a processor without AES, AVX2 and ADX, downloads need the feature `ring`";
        return Err(io::Error::new(io::ErrorKind::Unsupported, why));
    }
    Ok(rustls_graviola::default_provider())
}

#[cfg(all(not(feature = "ring"), target_arch = "aarch64", target_vendor = "apple"))]
fn ciphers() -> io::Result<CryptoProvider> {
    Ok(rustls_graviola::default_provider())
}

#[cfg(any(
    feature = "ring",
    not(any(target_arch = "x86_64", all(target_arch = "aarch64", target_vendor = "apple")))
))]
fn ciphers() -> io::Result<CryptoProvider> {
    Ok(rustls::crypto::ring::default_provider())
}

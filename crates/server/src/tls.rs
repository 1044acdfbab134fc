//! Certificates and keys, from PEM files.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

const HAS_VERSIONS: &str = "the provider has TLS 1.2 and 1.3";

#[expect(
    deprecated,
    reason = "it lacks only post-quantum key exchange, and the S3 client has it too"
)]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// The server's certificate comes first in its file, and then any that it is signed with.
pub fn server_config(certificate: &Path, key: &Path) -> Result<Arc<ServerConfig>, String> {
    let chain = certificates(certificate)?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| {
        format!("Could not read an unencrypted PEM key from '{}': {error}", key.display())
    })?;
    let builder = ServerConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().expect(HAS_VERSIONS);
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    config
        .map(Arc::new)
        .map_err(|error| format!("Could not use '{}' with its key: {error}", certificate.display()))
}

/// It trusts the authorities in the file, or else those of the system.
pub fn client_config(authorities: Option<&Path>) -> Result<Arc<ClientConfig>, String> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match authorities {
        Some(path) => certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    let builder = ClientConfig::builder_with_provider(provider());
    let builder = builder.with_safe_default_protocol_versions().expect(HAS_VERSIONS);
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let problem = |cause: &dyn std::fmt::Display| {
        format!("Could not read PEM certificates from '{}': {cause}", path.display())
    };
    let text = std::fs::read(path).map_err(|error| problem(&error))?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    match CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err(problem(&"it has none")),
        found => found.map_err(|error| problem(&error)),
    }
}

//! Reading a PostgreSQL URL, with libpq's `sslmode` and `sslrootcert`, which the driver lacks.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::jobs::Error;

const MODES: &str = "disable, allow, prefer, require, verify-ca or verify-full";

/// No error quotes the URL, any part of which may be a mistyped password.
pub(super) fn configure(url: &str) -> Result<(Config, MakeRustlsConnect), Error> {
    let invalid = |reason: &str| Error::Invalid(format!("the PostgreSQL URL {reason}"));
    let url = url.trim();
    if !url.starts_with("postgres://") && !url.starts_with("postgresql://") {
        return Err(invalid("must start with postgres:// or postgresql://"));
    }
    if url.matches('@').count() > 1 {
        return Err(invalid("has more than one `@`; write those in the password as %40"));
    }
    let host = url.find('@').unwrap_or(0);
    let (base, query) = url.split_at(url[host..].find('?').map_or(url.len(), |at| host + at));
    let (mut mode, mut root_file, mut others) = (None, None, Vec::new());
    for option in query.trim_start_matches('?').split('&').filter(|option| !option.is_empty()) {
        match option.split_once('=').map(|(key, value)| (key, percent_decode_str(value).decode_utf8_lossy())) {
            Some(("sslmode", value)) => mode = Some(value.to_ascii_lowercase()),
            Some(("sslrootcert", value)) => root_file = Some(value),
            _ => others.push(option),
        }
    }
    let mut config: Config = format!("{base}?{}", others.join("&")).parse().map_err(|error| {
        if others.iter().rev().skip(1).any(|option| option.starts_with("password=")) {
            // The driver would name the option, which may be the rest of the password.
            return invalid("is wrong; check its options, and write any `&` in the password as %26");
        }
        invalid(&format!("is wrong: {}", std::error::Error::source(&error).unwrap_or(&error)))
    })?;

    let root_file = root_file.as_deref();
    let mode = mode.as_deref().unwrap_or(if root_file == Some("system") { "verify-full" } else { "prefer" });
    let (encryption, checks_issuer) = match mode {
        "disable" => (SslMode::Disable, false),
        "allow" | "prefer" => (SslMode::Prefer, root_file.is_some()),
        "require" => (SslMode::Require, root_file.is_some()),
        "verify-ca" | "verify-full" => (SslMode::Require, true),
        _ => return Err(invalid(&format!("has an unknown sslmode; it must be {MODES}"))),
    };
    config.ssl_mode(encryption);

    let provider = crypto::aws_lc_rs::default_provider();
    let root_file = root_file.filter(|&file| file != "system");
    let verifier = Verifier {
        roots: checks_issuer.then(|| roots(root_file)).transpose()?,
        // Anybody can have a certificate from a public authority, so with those only the name proves anything.
        checks_name: mode == "verify-full" || root_file.is_none(),
        algorithms: provider.signature_verification_algorithms,
    };
    let tls = ClientConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions();
    let tls = tls.map_err(Error::database)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    Ok((config, MakeRustlsConnect::new(tls.with_no_client_auth())))
}

/// The authorities in a PEM file, or else the system's.
fn roots(file: Option<&str>) -> Result<RootCertStore, Error> {
    let certificates = match file {
        None => rustls_native_certs::load_native_certs().certs,
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|cause| Error::Invalid(format!("cannot read sslrootcert {file}: {cause}")))?,
    };
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(certificates) {
        (0, _) => Err(Error::Invalid(format!("sslrootcert {} has no certificate", file.unwrap_or("system")))),
        _ => Ok(roots),
    }
}

/// Checks as much as the `sslmode` asks.
#[derive(Debug)]
struct Verifier {
    /// With none, the connection is encrypted but the server is not identified.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(&certificate, roots, intermediates, now, self.algorithms.all)?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

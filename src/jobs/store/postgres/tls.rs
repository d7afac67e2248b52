//! libpq's TLS settings, on the library that libpq uses, so that the same certificates are accepted.

use std::fs;
use std::path::Path;

use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslFiletype, SslMethod, SslVerifyMode, SslVersion};
use openssl::x509::store::{X509Lookup, X509Store, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::SslMode;

use super::conninfo::{Conninfo, Reason};

#[derive(Clone)]
pub(super) struct Tls {
    /// The ways in which to try each server, in order.
    pub(super) modes: &'static [SslMode],
    /// Absent if no mode needs it.
    pub(super) connector: Option<MakeTlsConnector>,
}

impl Tls {
    /// Reads the files that the settings name.
    pub(super) fn load(info: &Conninfo) -> Result<Tls, Reason> {
        let system_roots = info.get("sslrootcert") == Some("system");
        let mode = info.choice("sslmode", &["disable", "allow", "prefer", "require", "verify-ca", "verify-full"])?;
        let mode = mode.unwrap_or(if system_roots { "verify-full" } else { "prefer" });
        let modes: &[_] = match mode {
            "disable" => return Ok(Tls { modes: &[SslMode::Disable], connector: None }),
            "allow" => &[SslMode::Disable, SslMode::Require],
            "prefer" => &[SslMode::Prefer, SslMode::Disable],
            _ => &[SslMode::Require],
        };

        let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(cannot("start OpenSSL"))?;
        let root_file = info.file("sslrootcert", ".postgresql/root.crt").filter(|_| !system_roots);
        let checks_issuer = root_file.is_some() || system_roots || mode.starts_with("verify");
        // Anybody can have a certificate from a public authority, so with those only the name proves anything.
        let checks_name = checks_issuer && (mode == "verify-full" || root_file.is_none());
        if checks_issuer {
            builder.set_cert_store(authorities(info, root_file.as_deref())?);
        } else {
            builder.set_verify(SslVerifyMode::NONE);
        }
        identify_client(info, &mut builder)?;
        let oldest = version(info, "ssl_min_protocol_version")?.unwrap_or(SslVersion::TLS1_2);
        let newest = version(info, "ssl_max_protocol_version")?;
        builder
            .set_min_proto_version(Some(oldest))
            .and_then(|()| builder.set_max_proto_version(newest))
            .and_then(|()| postgres_openssl::set_postgresql_alpn(&mut builder))
            .map_err(cannot("set the TLS protocol"))?;

        let sends_name = info.choice("sslsni", &["0", "1"])? != Some("0");
        let mut connector = MakeTlsConnector::new(builder.build());
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_name);
            connection.set_use_server_name_indication(sends_name);
            Ok(())
        });
        Ok(Tls { modes, connector: Some(connector) })
    }
}

/// The authorities in a file, or else the system's, and the certificates that they have revoked.
fn authorities(info: &Conninfo, root_file: Option<&Path>) -> Result<X509Store, Reason> {
    let mut store = X509StoreBuilder::new().map_err(cannot("start OpenSSL"))?;
    match root_file {
        Some(file) => store
            .add_lookup(X509Lookup::file())
            .and_then(|lookup| lookup.load_cert_file(file, SslFiletype::PEM))
            .map_err(cannot(&format!("read sslrootcert {}", file.display())))?,
        None => store.set_default_paths().map_err(cannot("read the system's authorities"))?,
    }
    let (list, folder) = (info.file("sslcrl", ".postgresql/root.crl"), info.get("sslcrldir"));
    if let Some(file) = &list {
        let loaded =
            store.add_lookup(X509Lookup::file()).and_then(|lookup| lookup.load_crl_file(file, SslFiletype::PEM));
        loaded.map_err(cannot(&format!("read sslcrl {}", file.display())))?;
    }
    if let Some(folder) = folder {
        let added =
            store.add_lookup(X509Lookup::hash_dir()).and_then(|lookup| lookup.add_dir(folder, SslFiletype::PEM));
        added.map_err(cannot(&format!("read sslcrldir {folder}")))?;
    }
    if list.is_some() || folder.is_some() {
        let whole_chain = X509VerifyFlags::CRL_CHECK | X509VerifyFlags::CRL_CHECK_ALL;
        store.set_flags(whole_chain).map_err(cannot("check for revoked certificates"))?;
    }
    Ok(store.build())
}

fn identify_client(info: &Conninfo, builder: &mut SslConnectorBuilder) -> Result<(), Reason> {
    // The driver cannot tell whether the server asked for a certificate, which `require` would need.
    let allowed = info.choice("sslcertmode", &["disable", "allow"])? != Some("disable");
    let Some(chain) = info.file("sslcert", ".postgresql/postgresql.crt").filter(|_| allowed) else { return Ok(()) };
    builder.set_certificate_chain_file(&chain).map_err(cannot(&format!("read sslcert {}", chain.display())))?;

    let file = info.file("sslkey", ".postgresql/postgresql.key").ok_or("sslcert needs an sslkey")?;
    let key = fs::read(&file).map_err(|cause| format!("cannot read sslkey {}: {cause}", file.display()))?;
    // With no passphrase at all, OpenSSL would ask for one on the terminal.
    PKey::private_key_from_pem_passphrase(&key, info.get("sslpassword").unwrap_or_default().as_bytes())
        .or_else(|not_pem| PKey::private_key_from_der(&key).map_err(|_| not_pem))
        .and_then(|key| builder.set_private_key(&key))
        .and_then(|()| builder.check_private_key())
        .map_err(cannot(&format!("use sslkey {}", file.display())))
}

fn version(info: &Conninfo, key: &str) -> Result<Option<SslVersion>, Reason> {
    Ok(info.choice(key, &["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"])?.map(|name| match name {
        "TLSv1" => SslVersion::TLS1,
        "TLSv1.1" => SslVersion::TLS1_1,
        "TLSv1.2" => SslVersion::TLS1_2,
        _ => SslVersion::TLS1_3,
    }))
}

fn cannot(action: &str) -> impl Fn(ErrorStack) -> Reason {
    move |cause| format!("cannot {action}: {cause}")
}

//! Turns Redis's `tls-*` settings into rustls configurations.
//!
//! Invariant: the configurations in use are whole and checked. CONFIG SET reads the files into new
//! ones and swaps those in, so a bad certificate changes nothing, and open connections keep the one they began with.

mod chain;

use std::fmt::Display;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::RwLock;
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::{
    NoServerSessionStorage, ParsedCertificate, ServerSessionMemoryCache, WebPkiClientVerifier,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection,
    SupportedProtocolVersion,
};

use crate::settings::{Refused, Setting, Settings, TlsAuthClients};

const MAX_SESSIONS: usize = 100_000;

pub struct Tls(RwLock<Configs>);

struct Configs {
    /// For connections to `tls-port`, if it is set.
    server: Option<Arc<ServerConfig>>,
    /// For the link to a primary and for MIGRATE, under `tls-replication`.
    client: Option<Arc<ClientConfig>>,
}

impl Tls {
    pub fn new(settings: &Settings) -> Result<Self, Refused> {
        let server = (settings.tls_port != 0).then(|| server_config(settings)).transpose()?;
        let client = settings.tls_replication.then(|| client_config(settings)).transpose()?;
        Ok(Self(Configs { server, client }.into()))
    }

    /// Reads the files again even if no setting differs, which is how a renewed certificate gets
    /// in. Bad files then refuse nothing, since the CONFIG SET may be about something else.
    pub fn reconfigure(&self, old: &Settings, new: &Settings) -> Result<(), Refused> {
        let mut own = Setting::all().iter().filter(|setting| setting.name.starts_with("tls-"));
        match Self::new(new) {
            Ok(fresh) => *self.0.write() = fresh.0.into_inner(),
            Err(refused) if own.any(|it| it.get(old) != it.get(new)) => return Err(refused),
            Err((name, cause)) => log::warn!("Keeping the loaded TLS files. {name}: {cause}"),
        }
        Ok(())
    }

    pub fn accept(&self) -> io::Result<ServerConnection> {
        let config = self.0.read().server.clone().ok_or(io::ErrorKind::Unsupported)?;
        ServerConnection::new(config).map_err(io::Error::other)
    }

    /// Our side of a link to another server, unless such links are plain.
    pub fn connect(&self, host: &str) -> io::Result<Option<ClientConnection>> {
        let Some(config) = self.0.read().client.clone() else { return Ok(None) };
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        ClientConnection::new(config, name).map(Some).map_err(io::Error::other)
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds with only cc")]
fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn server_config(settings: &Settings) -> Result<Arc<ServerConfig>, Refused> {
    let identity = own_identity(settings)?;
    let verifier = match settings.tls_auth_clients {
        TlsAuthClients::No => WebPkiClientVerifier::no_client_auth(),
        wanted => {
            let mut builder = WebPkiClientVerifier::builder_with_provider(
                authorities(settings)?.into(),
                provider(),
            );
            if wanted == TlsAuthClients::Optional {
                builder = builder.allow_unauthenticated();
            }
            builder.build().map_err(fault("tls-ca-cert-file"))?
        }
    };
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_protocol_versions(&versions(settings)?)
        .map_err(fault("tls-protocols"))?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(identity);
    config.ignore_client_order = settings.tls_prefer_server_ciphers;
    config.session_storage = match settings.tls_session_cache_size {
        _ if !settings.tls_session_caching => Arc::new(NoServerSessionStorage {}),
        // The cache is allocated whole, so Redis's "0 for no limit" needs one too.
        0 => ServerSessionMemoryCache::new(MAX_SESSIONS),
        size => ServerSessionMemoryCache::new(size.min(MAX_SESSIONS)),
    };
    Ok(config.into())
}

fn client_config(settings: &Settings) -> Result<Arc<ClientConfig>, Refused> {
    let identity = match &settings.tls_client_cert_file {
        None => own_identity(settings)?,
        certificate => identity(
            ("tls-client-cert-file", certificate),
            ("tls-client-key-file", &settings.tls_client_key_file),
        )?,
    };
    let verifier = chain::ChainVerifier {
        authorities: authorities(settings)?,
        algorithms: provider().signature_verification_algorithms,
    };
    let mut config = ClientConfig::builder_with_provider(provider())
        .with_protocol_versions(&versions(settings)?)
        .map_err(fault("tls-protocols"))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        .with_client_cert_resolver(identity);
    config.resumption = Resumption::disabled();
    Ok(config.into())
}

fn fault<E: Display>(setting: &'static str) -> impl Fn(E) -> Refused {
    move |cause| (setting, cause.to_string())
}

fn unreadable(setting: &'static str, path: &Path, cause: impl Display) -> Refused {
    (setting, format!("cannot use {}: {cause}", path.display()))
}

fn versions(settings: &Settings) -> Result<Vec<&'static SupportedProtocolVersion>, Refused> {
    let mut names = settings.tls_protocols.split_whitespace().peekable();
    if names.peek().is_none() {
        return Ok(vec![&TLS13, &TLS12]);
    }
    let mut versions = Vec::new();
    for name in names {
        match name.to_ascii_lowercase().as_str() {
            "tlsv1.3" => versions.push(&TLS13),
            "tlsv1.2" => versions.push(&TLS12),
            "tlsv1" | "tlsv1.1" => {}
            _ => return Err(("tls-protocols", format!("{name} is not TLSv1.2 or TLSv1.3"))),
        }
    }
    if versions.is_empty() {
        return Err(("tls-protocols", "only TLSv1.2 and TLSv1.3 are supported".into()));
    }
    Ok(versions)
}

/// A setting's name and value.
type File<'a> = (&'static str, &'a Option<PathBuf>);

fn own_identity(settings: &Settings) -> Result<Arc<SingleCertAndKey>, Refused> {
    identity(("tls-cert-file", &settings.tls_cert_file), ("tls-key-file", &settings.tls_key_file))
}

fn identity(certificate: File, key: File) -> Result<Arc<SingleCertAndKey>, Refused> {
    let [certificate_path, key_path] = [certificate, key].map(|(setting, path)| {
        path.as_deref().ok_or_else(|| (setting, format!("TLS needs {setting}, which is not set")))
    });
    let (chain, key_path) = (certificates(certificate.0, certificate_path?)?, key_path?);
    let private_key = PrivateKeyDer::from_pem_file(key_path).map_err(|error| match error {
        pem::Error::Io(cause) => unreadable(key.0, key_path, cause),
        _ => unreadable(key.0, key_path, "it holds no PEM private key without a passphrase"),
    })?;
    let signer = provider().key_provider.load_private_key(private_key);
    let signer = signer.map_err(|cause| unreadable(key.0, key_path, cause))?;
    // rustls's own check refuses X.509 v1, which is what `openssl x509 -req` long made by default.
    let is_in_certificate = |public: &[u8]| chain[0].windows(public.len()).any(|it| it == public);
    if !signer.public_key().is_none_or(|public| is_in_certificate(&public)) {
        return Err(unreadable(key.0, key_path, format!("it is not the key of {}", certificate.0)));
    }
    if ParsedCertificate::try_from(&chain[0]).is_err() {
        log::warn!(
            "{} is not X.509 v3. It can be presented, but a client or primary that presents one \
             like it will be refused.",
            certificate.0
        );
    }
    Ok(Arc::new(CertifiedKey::new(chain, signer).into()))
}

fn certificates(
    setting: &'static str,
    path: &Path,
) -> Result<Vec<CertificateDer<'static>>, Refused> {
    match CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>) {
        Ok(found) if found.is_empty() => {
            Err(unreadable(setting, path, "it holds no PEM certificate"))
        }
        found => found.map_err(|cause| unreadable(setting, path, cause)),
    }
}

fn authorities(settings: &Settings) -> Result<RootCertStore, Refused> {
    let mut found = Vec::new();
    if let Some(path) = &settings.tls_ca_cert_file {
        found = certificates("tls-ca-cert-file", path)?;
    }
    if let Some(dir) = &settings.tls_ca_cert_dir {
        // OpenSSL trusts only what `openssl rehash` has linked, as eight hex digits and a number.
        let is_linked = |path: &PathBuf| {
            let name = path.file_name().and_then(|name| name.to_str()?.split_once('.'));
            name.is_some_and(|(hash, number)| {
                hash.len() == 8
                    && u32::from_str_radix(hash, 16).is_ok()
                    && number.parse::<u32>().is_ok()
            })
        };
        let entries = dir.read_dir().map_err(|cause| unreadable("tls-ca-cert-dir", dir, cause))?;
        for path in entries.flatten().map(|entry| entry.path()).filter(is_linked) {
            found.extend(certificates("tls-ca-cert-dir", &path)?);
        }
    }
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(found);
    if store.is_empty() {
        let cause = "tls-auth-clients and tls-replication need a CA certificate, in \
                     tls-ca-cert-file or in a tls-ca-cert-dir prepared with `openssl rehash`";
        return Err(("tls-ca-cert-file", cause.into()));
    }
    Ok(store)
}

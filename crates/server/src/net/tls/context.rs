//! Turns the `tls-*` settings into OpenSSL contexts.
//!
//! Invariant: a refusal names the setting and its file. Nothing here asks a terminal for a
//! passphrase.

use std::ffi::c_long;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use openssl::dh::Dh;
use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{
    SslContext, SslContextBuilder, SslMethod, SslMode, SslOptions, SslSessionCacheMode,
    SslVerifyMode,
};

use super::stream::describe;
use crate::settings::{Refused, Settings, TlsAuthClients, read_text};

/// A setting's name and value.
type Named<'a> = (&'static str, &'a Option<PathBuf>);

/// What one side presents.
struct Identity<'a> {
    certificate: Named<'a>,
    key: Named<'a>,
    passphrase: &'a [u8],
}

impl<'a> Identity<'a> {
    fn as_server(settings: &'a Settings) -> Self {
        Self {
            certificate: ("tls-cert-file", &settings.tls_cert_file),
            key: ("tls-key-file", &settings.tls_key_file),
            passphrase: &settings.tls_key_file_pass,
        }
    }

    fn as_client(settings: &'a Settings) -> Self {
        if settings.tls_client_cert_file.is_none() || settings.tls_client_key_file.is_none() {
            return Self::as_server(settings);
        }
        Self {
            certificate: ("tls-client-cert-file", &settings.tls_client_cert_file),
            key: ("tls-client-key-file", &settings.tls_client_key_file),
            passphrase: &settings.tls_client_key_file_pass,
        }
    }

    fn add_to(&self, context: &mut SslContextBuilder) -> Result<(), Refused> {
        let (certificate, key) = (required(self.certificate)?, required(self.key)?);
        context.set_certificate_chain_file(certificate.path).map_err(certificate.fault())?;
        let give = |mut room: &mut [u8]| Ok(room.write(self.passphrase).unwrap_or(0));
        let private = PKey::private_key_from_pem_callback(&key.read()?, give).map_err(|_| {
            key.refusal(&format!("it holds no PEM private key, or needs another {}-pass", key.name))
        })?;
        let paired = context.set_private_key(&private).and_then(|()| context.check_private_key());
        paired.map_err(|_| key.refusal(&format!("it is not the key of {}", certificate.name)))
    }
}

/// For connections that others open.
pub fn accepting(settings: &Settings, auth: TlsAuthClients) -> Result<SslContext, Refused> {
    let mut context = common(settings, Identity::as_server(settings), auth)?;
    if settings.tls_prefer_server_ciphers {
        context.set_options(SslOptions::CIPHER_SERVER_PREFERENCE);
    }
    if settings.tls_session_caching {
        context.set_session_cache_mode(SslSessionCacheMode::SERVER);
        context.set_session_cache_size(settings.tls_session_cache_size as i32);
        context.set_session_id_context(b"shardwell").map_err(fault("tls-session-caching"))?;
        set_session_timeout(&mut context, settings.tls_session_cache_timeout);
    } else {
        context.set_session_cache_mode(SslSessionCacheMode::OFF);
        context.set_options(SslOptions::NO_TICKET);
        context.set_num_tickets(0).map_err(fault("tls-session-caching"))?;
    }
    match given(("tls-dh-params-file", &settings.tls_dh_params_file))? {
        Some(file) => Dh::params_from_pem(&file.read()?)
            .and_then(|parameters| context.set_tmp_dh(&parameters))
            .map_err(file.fault())?,
        None => choose_dh_by_key_size(&mut context),
    }
    Ok(context.build())
}

/// For connections to other servers.
pub fn connecting(settings: &Settings) -> Result<SslContext, Refused> {
    Ok(common(settings, Identity::as_client(settings), TlsAuthClients::Yes)?.build())
}

fn common(
    settings: &Settings,
    identity: Identity,
    auth: TlsAuthClients,
) -> Result<SslContextBuilder, Refused> {
    let mut context = SslContext::builder(SslMethod::tls()).map_err(fault("tls-port"))?;
    context.set_options(
        excluded_versions(settings)? | SslOptions::NO_COMPRESSION | SslOptions::NO_RENEGOTIATION,
    );
    // One system call reads a record's header and its body, and an idle connection has no buffer.
    context.set_read_ahead(true);
    context.set_mode(SslMode::RELEASE_BUFFERS);
    // The lists come first, since one may lower the security level that a certificate must meet.
    if let Some(list) = cipher_list("tls-ciphers", &settings.tls_ciphers)? {
        context.set_cipher_list(list).map_err(fault("tls-ciphers"))?;
    }
    if let Some(list) = cipher_list("tls-ciphersuites", &settings.tls_ciphersuites)? {
        context.set_ciphersuites(list).map_err(fault("tls-ciphersuites"))?;
    }
    identity.add_to(&mut context)?;

    // These also complete our own chain, so they are loaded even if no peer is checked.
    let file = given(("tls-ca-cert-file", &settings.tls_ca_cert_file))?;
    let dir = given(("tls-ca-cert-dir", &settings.tls_ca_cert_dir))?;
    if let Some(file) = &file {
        context.load_verify_locations(Some(file.path), None).map_err(file.fault())?;
    }
    if let Some(dir) = &dir {
        context.load_verify_locations(None, Some(dir.path)).map_err(dir.fault())?;
    }
    if auth != TlsAuthClients::No && file.is_none() && dir.is_none() {
        let cause = "checking the certificates of clients or servers needs a CA certificate, in \
                     tls-ca-cert-file or in a tls-ca-cert-dir prepared with `openssl rehash`";
        return Err(("tls-ca-cert-file", cause.into()));
    }
    context.set_verify(match auth {
        TlsAuthClients::No => SslVerifyMode::NONE,
        TlsAuthClients::Optional => SslVerifyMode::PEER,
        TlsAuthClients::Yes => SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT,
    });
    Ok(context)
}

fn excluded_versions(settings: &Settings) -> Result<SslOptions, Refused> {
    let listed = settings.tls_protocols.trim();
    let mut excluded = SslOptions::NO_SSL_MASK;
    for name in if listed.is_empty() { "TLSv1.2 TLSv1.3" } else { listed }.split_whitespace() {
        excluded.remove(match name.to_ascii_lowercase().as_str() {
            "tlsv1" => SslOptions::NO_TLSV1,
            "tlsv1.1" => SslOptions::NO_TLSV1_1,
            "tlsv1.2" => SslOptions::NO_TLSV1_2,
            "tlsv1.3" => SslOptions::NO_TLSV1_3,
            _ => {
                let cause = format!("{name} is not TLSv1, TLSv1.1, TLSv1.2 or TLSv1.3");
                return Err(("tls-protocols", cause));
            }
        });
    }
    Ok(excluded)
}

/// The bindings panic at a NUL.
fn cipher_list<'a>(
    name: &'static str,
    list: &'a Option<String>,
) -> Result<Option<&'a str>, Refused> {
    match list.as_deref() {
        Some(list) if list.contains('\0') => Err((name, "the list holds a NUL byte".into())),
        list => Ok(list),
    }
}

fn fault(name: &'static str) -> impl Fn(ErrorStack) -> Refused {
    move |errors| (name, describe(&errors))
}

/// A file or directory that exists, under a path that the bindings can pass on.
struct Given<'a> {
    name: &'static str,
    path: &'a Path,
}

fn given((name, path): Named) -> Result<Option<Given>, Refused> {
    let Some(path) = path else { return Ok(None) };
    let given = Given { name, path };
    let kind = path.metadata().map_err(|error| given.refusal(&error.to_string()))?;
    match (name.ends_with("-dir"), path.to_str()) {
        (_, None) => Err(given.refusal("the path is not UTF-8")),
        (true, _) if !kind.is_dir() => Err(given.refusal("it is not a directory")),
        (false, _) if !kind.is_file() => Err(given.refusal("it is not a file")),
        _ => Ok(Some(given)),
    }
}

fn required(named: Named) -> Result<Given, Refused> {
    given(named)?.ok_or_else(|| (named.0, format!("TLS needs {}, which is not set", named.0)))
}

impl Given<'_> {
    fn refusal(&self, cause: &str) -> Refused {
        (self.name, format!("cannot use {}: {cause}", self.path.display()))
    }

    fn fault(&self) -> impl Fn(ErrorStack) -> Refused {
        |errors| self.refusal(&describe(&errors))
    }

    fn read(&self) -> Result<Vec<u8>, Refused> {
        File::open(self.path).and_then(read_text).map_err(|error| self.refusal(&error.to_string()))
    }
}

#[allow(unsafe_code)]
fn set_session_timeout(context: &mut SslContextBuilder, seconds: u32) {
    unsafe extern "C" {
        fn SSL_CTX_set_timeout(context: *mut openssl_sys::SSL_CTX, seconds: c_long) -> c_long;
    }
    // SAFETY: the context is live, and no one else has it yet.
    unsafe { SSL_CTX_set_timeout(context.as_ptr(), seconds.into()) };
}

#[allow(unsafe_code)]
fn choose_dh_by_key_size(context: &mut SslContextBuilder) {
    // SAFETY: the context is live, and no one else has it yet.
    unsafe { openssl_sys::SSL_CTX_set_dh_auto(context.as_ptr(), 1) };
}

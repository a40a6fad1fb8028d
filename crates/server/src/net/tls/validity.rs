//! How long the certificates in use remain valid.

use openssl::asn1::Asn1Time;
use openssl::ssl::SslContext;
use openssl::x509::{X509, X509Ref};
use std::fs::File;

use crate::settings::{Settings, read_text};

#[derive(Clone)]
pub struct Validity {
    /// In hexadecimal.
    pub serial: String,
    /// In Unix seconds.
    pub ends_at: i64,
}

impl Validity {
    fn of(certificate: &X509Ref) -> Option<Self> {
        let serial = certificate.serial_number().to_bn().ok()?.to_hex_str().ok()?.to_string();
        let span = Asn1Time::from_unix(0).ok()?.diff(certificate.not_after()).ok()?;
        Some(Self { serial, ends_at: i64::from(span.days) * 24 * 60 * 60 + i64::from(span.secs) })
    }

    pub(super) fn of_own(context: &SslContext) -> Option<Self> {
        Self::of(context.certificate()?)
    }

    /// That of the authority which expires first. OpenSSL reads a directory only on demand, so this
    /// reads the files.
    pub(super) fn of_authorities(settings: &Settings) -> Option<Self> {
        let entries = settings.tls_ca_cert_dir.iter().flat_map(|dir| dir.read_dir()).flatten();
        let paths = entries.flatten().map(|it| it.path()).chain(settings.tls_ca_cert_file.clone());
        let texts =
            paths.filter(|it| it.is_file()).flat_map(|it| File::open(it).and_then(read_text));
        let certificates = texts.flat_map(|text| X509::stack_from_pem(&text)).flatten();
        certificates.filter_map(|it| Self::of(&it)).min_by_key(|it| it.ends_at)
    }
}

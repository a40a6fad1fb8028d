//! TLS, through OpenSSL, so that the certificates and cipher lists that Redis takes work here too.
//!
//! Invariant: the contexts in use are whole and checked. A change reads the files into new ones and
//! swaps those in, so a bad certificate changes nothing, and open connections keep the one they
//! began with.

mod context;
mod stream;
mod validity;

use std::io;
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Instant;

use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslContext};
use parking_lot::{Mutex, RwLock};

use crate::settings::{Refused, Setting, Settings, TlsAuthClients};

pub use stream::TlsStream;
pub use validity::Validity;

pub struct Tls {
    contexts: RwLock<Contexts>,
    /// Held while files are read, which `contexts` never is.
    source: Mutex<Source>,
}

struct Contexts {
    /// For connections to `tls-port`, if it is set.
    clients: Option<SslContext>,
    /// For connections to the cluster bus. A session from `tls-port` must not resume here, where a
    /// certificate is required.
    bus: Option<SslContext>,
    /// For connections to other servers, if any of them use TLS.
    outgoing: Option<SslContext>,
    authority: Option<Validity>,
}

impl Contexts {
    fn new(settings: &Settings) -> Result<Self, Refused> {
        let clients = (settings.tls_port != 0)
            .then(|| context::accepting(settings, settings.tls_auth_clients));
        let bus = settings.tls_cluster.then(|| context::accepting(settings, TlsAuthClients::Yes));
        let outgoing = (settings.tls_replication || settings.tls_cluster)
            .then(|| context::connecting(settings));
        let is_used = clients.is_some() || outgoing.is_some();
        let authority = is_used.then(|| Validity::of_authorities(settings)).flatten();
        // OpenSSL would blame what is left in this thread's queue on its next connection.
        drop(ErrorStack::get());
        Ok(Self {
            clients: clients.transpose()?,
            bus: bus.transpose()?,
            outgoing: outgoing.transpose()?,
            authority,
        })
    }
}

/// What the contexts were made from.
struct Source {
    settings: Settings,
    files: Vec<FileVersion>,
    looked_at: Instant,
}

/// A file's inode, length and time of change, if it exists.
type FileVersion = Option<(u64, u64, i64, i64)>;

impl Source {
    fn of(settings: &Settings) -> Self {
        let version = |path: &Option<PathBuf>| {
            let file = path.as_ref()?.metadata().ok()?;
            Some((file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
        };
        let named = [
            &settings.tls_cert_file,
            &settings.tls_key_file,
            &settings.tls_client_cert_file,
            &settings.tls_client_key_file,
            &settings.tls_ca_cert_file,
            &settings.tls_dh_params_file,
        ];
        let entries = settings.tls_ca_cert_dir.iter().flat_map(|dir| dir.read_dir()).flatten();
        let in_ca_dir = entries.map(|entry| version(&entry.ok().map(|entry| entry.path())));
        let files = named.into_iter().map(version).chain(in_ca_dir).collect();
        Self { settings: settings.clone(), files, looked_at: Instant::now() }
    }
}

impl Tls {
    pub fn new(settings: &Settings) -> Result<Self, Refused> {
        let source = Source::of(settings).into();
        Ok(Self { contexts: Contexts::new(settings)?.into(), source })
    }

    /// Also takes up renewed files when no setting differs. Bad files then refuse nothing, since
    /// the CONFIG SET may be about something else.
    pub fn reconfigure(&self, settings: &Settings) -> Result<(), Refused> {
        let (mut source, fresh) = (self.source.lock(), Source::of(settings));
        let mut own = Setting::all().iter().filter(|setting| setting.name.starts_with("tls-"));
        if own.any(|setting| setting.get(settings) != setting.get(&source.settings)) {
            let contexts = Contexts::new(settings)?;
            (*self.contexts.write(), *source) = (contexts, fresh);
        } else {
            self.renew(&mut source, fresh);
        }
        Ok(())
    }

    /// Takes up renewed files, once in each `tls-auto-reload-interval`.
    pub fn reload_if_due(&self) {
        let mut source = self.source.lock();
        let seconds = source.settings.tls_auto_reload_interval;
        if seconds > 0 && source.looked_at.elapsed().as_secs() >= seconds {
            let fresh = Source::of(&source.settings);
            self.renew(&mut source, fresh);
        }
    }

    fn renew(&self, source: &mut Source, fresh: Source) {
        source.looked_at = fresh.looked_at;
        if fresh.files == source.files {
            return;
        }
        match Contexts::new(&fresh.settings) {
            Ok(contexts) => {
                (*self.contexts.write(), *source) = (contexts, fresh);
                log::info!("Reloaded the TLS files");
            }
            Err((name, cause)) => log::warn!("Keeping the loaded TLS files. {name}: {cause}"),
        }
    }

    /// For the certificates of the server, of its outgoing connections, and of the authorities.
    pub fn validities(&self) -> [Option<Validity>; 3] {
        let contexts = self.contexts.read();
        let server = contexts.clients.as_ref().or(contexts.bus.as_ref());
        let client = contexts.outgoing.as_ref();
        let authority = contexts.authority.clone();
        [server.and_then(Validity::of_own), client.and_then(Validity::of_own), authority]
    }

    /// Our side of a connection to `tls-port`.
    pub fn accept(&self) -> io::Result<Ssl> {
        let context = self.contexts.read().clients.clone().ok_or(io::ErrorKind::Unsupported)?;
        let mut ssl = Ssl::new(&context)?;
        ssl.set_accept_state();
        Ok(ssl)
    }

    /// Our side of a connection to the cluster bus, if that uses TLS.
    pub fn accept_on_bus(&self) -> io::Result<Option<Ssl>> {
        let ssl = self.contexts.read().bus.as_deref().map(Ssl::new).transpose()?;
        Ok(ssl.map(|mut ssl| {
            ssl.set_accept_state();
            ssl
        }))
    }

    /// Our side of a connection to another server. As in Redis, its certificate must come from a
    /// configured authority and may carry any name, since Sentinel hands out bare addresses.
    pub fn connect(&self, host: &str) -> io::Result<Ssl> {
        let context = self.contexts.read().outgoing.clone().ok_or(io::ErrorKind::Unsupported)?;
        let mut ssl = Ssl::new(&context)?;
        ssl.set_connect_state();
        // A proxy in front of the server may route by this name.
        if host.parse::<IpAddr>().is_err() && !host.contains('\0') {
            ssl.set_hostname(host)?;
        }
        Ok(ssl)
    }
}

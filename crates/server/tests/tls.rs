//! TLS for clients and for replication.

use std::fs;
use std::io::{self, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use shardwell_rig::{Launch, Peer, Server, Value, encode, free_port, wait_until};
use tempfile::TempDir;

const SHARDWELL: &str = env!("CARGO_BIN_EXE_shardwell");

/// A folder with `ca.crt`, and `leaf.crt` and `leaf.key` for the name `localhost`.
struct Authority(TempDir);

impl Authority {
    fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
        let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let leaf = CertificateParams::new(["localhost".into()]).unwrap().signed_by(&key, &ca);
        let authority = Self(TempDir::new().unwrap());
        let files = [ca.pem(), leaf.unwrap().pem(), key.serialize_pem()];
        for (name, pem) in ["ca.crt", "leaf.crt", "leaf.key"].into_iter().zip(files) {
            fs::write(authority.path(name), pem).unwrap();
        }
        authority
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// The settings for its files, each name after `dashes`.
    fn settings(&self, dashes: &str) -> String {
        let files = [("cert", "leaf.crt"), ("key", "leaf.key"), ("ca-cert", "ca.crt")];
        files.map(|(kind, name)| format!("{dashes}tls-{kind}-file {}", self.path(name))).join(" ")
    }

    /// Starts a server, and returns it with its TLS port.
    fn serve(&self, program: impl AsRef<std::path::Path>, flags: &str) -> (Server, u16) {
        let port = free_port();
        (
            Server::start(program, &format!("--tls-port {port} {} {flags}", self.settings("--"))),
            port,
        )
    }

    /// Connects to a server that this authority vouches for.
    fn connect(&self, port: u16, identity: Option<&Self>) -> Session {
        let certificate = |path| CertificateDer::from_pem_file(path).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(certificate(self.path("ca.crt"))).unwrap();
        #[expect(deprecated, reason = "the only provider in this build is ring")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let config = match identity {
            None => builder.with_no_client_auth(),
            Some(own) => {
                let key = PrivateKeyDer::from_pem_file(own.path("leaf.key")).unwrap();
                builder.with_client_auth_cert(vec![certificate(own.path("leaf.crt"))], key).unwrap()
            }
        };
        let tls = ClientConnection::new(config.into(), "localhost".try_into().unwrap()).unwrap();
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        Session(BufReader::new(StreamOwned::new(tls, socket)))
    }
}

struct Session(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl Session {
    fn call(&mut self, args: &[&str]) -> io::Result<Value> {
        self.0.get_mut().write_all(&encode(args))?;
        Value::read(&mut self.0)
    }

    fn gets_served(mut self) -> bool {
        self.call(&["PING"]).is_ok_and(|reply| reply == "PONG")
    }
}

#[test]
fn large_values_and_messages_cross_a_tls_connection() {
    let ca = Authority::new();
    let (server, port) = ca.serve(SHARDWELL, "--shards 4 --spread-connections yes");
    let (mut session, value) = (ca.connect(port, Some(&ca)), "0123456789".repeat(800_000));
    assert_eq!(session.call(&["SET", "big", &value]).unwrap(), "OK");
    assert!(session.call(&["GET", "big"]).unwrap() == value);
    session.call(&["SUBSCRIBE", "news"]).unwrap();
    assert_eq!(server.client().call("PUBLISH news hello"), 1);
    assert_eq!(Value::read(&mut session.0).unwrap(), ["message", "news", "hello"]);
}

#[test]
fn tls_auth_clients_decides_who_needs_a_certificate() {
    let (ca, other) = (Authority::new(), Authority::new());
    let (server, port) = ca.serve(SHARDWELL, "--shards 2");
    for (setting, expected) in
        [("yes", [true, false, false]), ("optional", [true, true, false]), ("no", [true; 3])]
    {
        server.client().must(format!("CONFIG SET tls-auth-clients {setting}"));
        let served = [Some(&ca), None, Some(&other)].map(|own| ca.connect(port, own).gets_served());
        assert_eq!(served, expected, "{setting}");
    }
    assert!(shardwell_rig::Client::connect(port).try_call("PING").is_err());
}

#[test]
fn config_set_swaps_certificates_unless_they_are_bad() {
    let (old, new) = (Authority::new(), Authority::new());
    let (server, port) = old.serve(SHARDWELL, "--shards 2");
    let (mut admin, mut open) = (server.client(), old.connect(port, Some(&old)));
    open.call(&["PING"]).unwrap();
    for bad in [new.path("leaf.key"), new.path("ca.crt"), new.path("missing")] {
        let refusal = admin.call(format!("CONFIG SET tls-key-file {bad}"));
        assert!(refusal.is_error("ERR") && format!("{refusal:?}").contains(&bad), "{refusal:?}");
    }
    assert!(old.connect(port, Some(&old)).gets_served());

    admin.must(format!("CONFIG SET {}", new.settings("")));
    assert!(new.connect(port, Some(&new)).gets_served());
    assert!(!old.connect(port, Some(&old)).gets_served());
    assert!(open.gets_served());

    // A renewal overwrites the files, and then sets one of them to the same path.
    for name in ["ca.crt", "leaf.crt", "leaf.key"] {
        fs::copy(old.path(name), new.path(name)).unwrap();
    }
    admin.must(format!("CONFIG SET tls-cert-file {}", new.path("leaf.crt")));
    assert!(old.connect(port, Some(&old)).gets_served());
}

#[test]
fn a_start_without_a_certificate_names_the_setting() {
    let flags = format!("--tls-port {}", free_port());
    let log = Launch::new(SHARDWELL).flags(&flags).try_start().err().expect("it started");
    assert!(log.contains("tls-cert-file"), "{log}");
}

fn replicate(ca: &Authority, (primary, port): (Server, u16), replica: impl AsRef<std::path::Path>) {
    primary.client().must("SET before 1");
    let (replica, _) =
        ca.serve(replica, &format!("--tls-replication yes --replicaof 127.0.0.1 {port}"));
    let mut reader = replica.client();
    wait_until("the snapshot arrives", || reader.call("GET before") == "1");
    primary.client().must("SET after 2");
    wait_until("the stream arrives", || reader.call("GET after") == "2");
}

#[test]
fn a_replica_syncs_over_tls() {
    let ca = Authority::new();
    replicate(&ca, ca.serve(SHARDWELL, "--shards 3"), SHARDWELL);
}

#[test]
fn a_replica_refuses_a_primary_of_another_authority() {
    let (ca, other) = (Authority::new(), Authority::new());
    let (_primary, port) = other.serve(SHARDWELL, "--tls-auth-clients no");
    let flags = format!("--tls-replication yes --replicaof 127.0.0.1 {port}");
    let (replica, _) = ca.serve(SHARDWELL, &flags);
    wait_until("the log names the cause", || replica.log().contains("invalid peer certificate"));
    assert_eq!(replica.client().info("master_link_status").unwrap(), "down");
}

#[test]
#[ignore = "needs a peer"]
fn redis_links_both_ways_and_redis_cli_connects() {
    let (ca, redis) = (Authority::new(), Peer::Redis74.binary());
    replicate(&ca, ca.serve(&redis, "--repl-diskless-sync-delay 0"), SHARDWELL);
    replicate(&ca, ca.serve(SHARDWELL, "--shards 3"), &redis);

    let (_server, port) = ca.serve(SHARDWELL, "--shards 2");
    let mut cli = Command::new(Peer::Redis74.program("redis-cli"));
    cli.args(["--tls", "-p", &port.to_string(), "--cacert", &ca.path("ca.crt")]);
    cli.args(["--cert", &ca.path("leaf.crt"), "--key", &ca.path("leaf.key"), "PING"]);
    assert_eq!(cli.output().unwrap().stdout, b"PONG\n");
}

/// Without extensions, OpenSSL before 3.2 issues X.509 v1. It also writes RSA keys as PKCS #1.
#[test]
#[ignore = "needs a peer"]
fn a_certificate_from_the_usual_openssl_recipe_gets_served() {
    let (ca, cli) = (Authority(TempDir::new().unwrap()), Peer::Redis74.program("redis-cli"));
    for line in [
        "req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -subj /CN=authority",
        "genrsa -traditional -out leaf.key 2048",
        "req -new -key leaf.key -subj /CN=server -out leaf.csr",
        "x509 -req -in leaf.csr -CA ca.crt -CAkey ca.key -out leaf.crt",
    ] {
        let done = Command::new("openssl").args(line.split(' ')).current_dir(&ca.0).output();
        assert!(done.unwrap().status.success(), "openssl {line}");
    }
    let (_server, port) = ca.serve(SHARDWELL, "--shards 1 --tls-auth-clients no");
    let args = ["--tls", "-p", &port.to_string(), "--cacert", &ca.path("ca.crt"), "PING"];
    assert_eq!(Command::new(cli).args(args).output().unwrap().stdout, b"PONG\n");
}

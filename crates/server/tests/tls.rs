//! TLS for clients and for replication.

use std::fs;
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Command;

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::ssl::{
    Ssl, SslContext, SslContextBuilder, SslFiletype, SslMethod, SslStream, SslVerifyMode,
    SslVersion,
};
use openssl::symm::Cipher;
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};
use shardwell_rig::{
    Launch, Node, Peer, Server, Value, cluster_flags, encode, free_port, wait_until,
};
use tempfile::TempDir;

const SHARDWELL: &str = env!("CARGO_BIN_EXE_shardwell");

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Authority,
    ExpiredAuthority,
    Leaf,
    /// X.509 version 1, which has no extensions, with a P-521 key.
    OldLeaf,
}

struct Certified(X509, PKey<Private>);

/// A certificate for the common name `name` and the URI `urn:name`. Self-signed without an issuer.
fn issue(name: &str, kind: Kind, issuer: Option<&Certified>) -> Certified {
    let attempt = || -> Result<_, openssl::error::ErrorStack> {
        let curve = if kind == Kind::OldLeaf { Nid::SECP521R1 } else { Nid::X9_62_PRIME256V1 };
        let key = PKey::from_ec_key(EcKey::generate(&*EcGroup::from_curve_name(curve)?)?)?;
        let (mut subject, mut draft) = (X509Name::builder()?, X509::builder()?);
        subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
        let subject = subject.build();
        draft.set_subject_name(&subject)?;
        draft.set_issuer_name(issuer.map_or(&subject, |issuer| issuer.0.subject_name()))?;
        draft.set_pubkey(&key)?;
        draft.set_not_before(&*Asn1Time::from_unix(0)?)?;
        let end = if kind == Kind::ExpiredAuthority { 1 } else { 1 << 33 };
        draft.set_not_after(&*Asn1Time::from_unix(end)?)?;
        if kind != Kind::OldLeaf {
            draft.set_version(2)?;
            let uri = SubjectAlternativeName::new()
                .uri(&format!("urn:{name}"))
                .build(&draft.x509v3_context(None, None))?;
            draft.append_extension(uri)?;
        }
        if matches!(kind, Kind::Authority | Kind::ExpiredAuthority) {
            draft.append_extension(BasicConstraints::new().critical().ca().build()?)?;
        }
        draft.sign(issuer.map_or(&key, |issuer| &issuer.1), MessageDigest::sha256())?;
        Ok(Certified(draft.build(), key))
    };
    attempt().unwrap()
}

/// A folder with `ca.crt`, `leaf.crt` and `leaf.key`.
struct Authority(TempDir);

impl Authority {
    fn new() -> Self {
        Self::of_kinds(Kind::Authority, Kind::Leaf)
    }

    fn of_kinds(ca: Kind, leaf: Kind) -> Self {
        let ca = issue("authority", ca, None);
        Self::with(&[&ca], &issue("alice", leaf, Some(&ca)))
    }

    fn with(trusted: &[&Certified], leaf: &Certified) -> Self {
        let authority = Self(TempDir::new().unwrap());
        let trusted = trusted.iter().flat_map(|ca| ca.0.to_pem().unwrap()).collect();
        let files = [trusted, leaf.0.to_pem().unwrap(), leaf.1.private_key_to_pem_pkcs8().unwrap()];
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
        self.connect_with(port, identity, |_| {})
    }

    fn connect_with(
        &self,
        port: u16,
        identity: Option<&Self>,
        adjust: impl FnOnce(&mut SslContextBuilder),
    ) -> Session {
        let mut context = SslContext::builder(SslMethod::tls()).unwrap();
        context.set_ca_file(self.path("ca.crt")).unwrap();
        context.set_verify(SslVerifyMode::PEER);
        if let Some(own) = identity {
            context.set_certificate_chain_file(own.path("leaf.crt")).unwrap();
            context.set_private_key_file(own.path("leaf.key"), SslFiletype::PEM).unwrap();
        }
        adjust(&mut context);
        let mut ssl = Ssl::new(&context.build()).unwrap();
        ssl.set_connect_state();
        let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
        socket.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
        Session(BufReader::new(SslStream::new(ssl, socket).unwrap()))
    }
}

struct Session(BufReader<SslStream<TcpStream>>);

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
fn info_says_when_the_certificates_expire() {
    let (ca, old) =
        (issue("new", Kind::Authority, None), issue("old", Kind::ExpiredAuthority, None));
    let authority = Authority::with(&[&ca, &old], &issue("alice", Kind::Leaf, Some(&ca)));
    let (server, _) = authority.serve(SHARDWELL, "");
    let mut client = server.client();
    let now = client.info_int("server_time_usec") / 1_000_000;
    let left = client.info_int("tls_server_cert_expires_in_seconds");
    assert!((0..1000).contains(&((1 << 33) - now - left)), "{left}");
    assert_eq!(client.info_int("tls_ca_cert_expires_in_seconds"), 0);
    assert_ne!(client.info("tls_ca_cert_serial").unwrap(), "none");
    assert_eq!(client.info("tls_client_cert_serial").unwrap(), "none");
}

#[test]
fn renewed_files_are_taken_up_without_a_command() {
    let (old, new) = (Authority::new(), Authority::new());
    let (_server, port) = old.serve(SHARDWELL, "--shards 1 --tls-auto-reload-interval 1");
    for name in ["ca.crt", "leaf.crt", "leaf.key"] {
        fs::copy(new.path(name), old.path(name)).unwrap();
    }
    wait_until("the new certificate is served", || new.connect(port, Some(&new)).gets_served());
}

#[test]
fn certificates_are_judged_by_the_rules_of_openssl() {
    let is_served = |server: &Authority, client: &Authority| {
        let (_server, port) = server.serve(SHARDWELL, "--shards 1");
        client.connect(port, Some(client)).gets_served()
    };
    let old = Authority::of_kinds(Kind::Authority, Kind::OldLeaf);
    assert!(is_served(&old, &old));
    let root = issue("root", Kind::Authority, None);
    let self_signed = Authority::with(&[&root], &root);
    assert!(is_served(&self_signed, &self_signed));

    // The client knows only the root, and the server has the intermediate in its CA file.
    let middle = issue("middle", Kind::Authority, Some(&root));
    let server = Authority::with(&[&middle, &root], &issue("server", Kind::Leaf, Some(&middle)));
    assert!(is_served(&server, &self_signed));

    let expired = issue("expired", Kind::ExpiredAuthority, None);
    let client = Authority::with(&[&root], &issue("client", Kind::Leaf, Some(&expired)));
    assert!(!is_served(&Authority::with(&[&expired, &root], &root), &client));
}

#[test]
fn an_encrypted_key_needs_its_passphrase() {
    let ca = Authority::new();
    let key = PKey::private_key_from_pem(&fs::read(ca.path("leaf.key")).unwrap()).unwrap();
    let locked = key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_256_cbc(), b"phrase");
    fs::write(ca.path("locked.key"), locked.unwrap()).unwrap();
    let (server, port) = ca.serve(SHARDWELL, "--shards 1");
    let change = format!("CONFIG SET tls-key-file {}", ca.path("locked.key"));
    for wrong in ["", "tls-key-file-pass other"] {
        let refusal = server.client().call(format!("{change} {wrong}"));
        assert!(format!("{refusal:?}").contains("tls-key-file-pass"), "{refusal:?}");
    }
    server.client().must(format!("{change} tls-key-file-pass phrase"));
    assert!(ca.connect(port, Some(&ca)).gets_served());
}

#[test]
fn only_the_listed_ciphers_and_versions_are_served() {
    let ca = Authority::new();
    let (cipher, suite) = ("ECDHE-ECDSA-AES256-GCM-SHA384", "TLS_AES_256_GCM_SHA384");
    let flags = format!("--shards 1 --tls-ciphers {cipher} --tls-ciphersuites {suite}");
    let (server, port) = ca.serve(SHARDWELL, &flags);
    let serves = |name: &str| {
        let offer = |context: &mut SslContextBuilder| match name.starts_with("TLS_") {
            true => context.set_ciphersuites(name).unwrap(),
            false => {
                context.set_max_proto_version(Some(SslVersion::TLS1_2)).unwrap();
                context.set_cipher_list(name).unwrap();
            }
        };
        ca.connect_with(port, Some(&ca), offer).gets_served()
    };
    let offers = [cipher, suite, "ECDHE-ECDSA-AES128-GCM-SHA256", "TLS_AES_128_GCM_SHA256"];
    assert_eq!(offers.map(serves), [true, true, false, false]);
    server.client().must("CONFIG SET tls-protocols TLSv1.3");
    assert_eq!([cipher, suite].map(serves), [false, true]);

    let mut admin = server.client();
    for name in ["tls-ciphers", "tls-ciphersuites", "tls-protocols", "tls-cert-file"] {
        for bad in ["nonsense", r#""a\x00b""#, r#""\xff""#] {
            assert!(admin.call(format!("CONFIG SET {name} {bad}")).is_error("ERR"), "{name} {bad}");
        }
    }
    assert!(serves(suite));
}

#[test]
fn a_certificate_can_name_the_user() {
    let ca = Authority::new();
    let (server, port) = ca.serve(SHARDWELL, "--shards 2 --tls-auth-clients optional");
    let mut admin = server.client();
    admin.must("ACL SETUSER alice on +@all");
    admin.must("ACL SETUSER urn:alice on +@all");
    admin.must("CONFIG SET requirepass secret");
    let user = |identity| ca.connect(port, identity).call(&["ACL", "WHOAMI"]).unwrap();
    assert!(user(Some(&ca)).is_error("NOAUTH"));
    for (field, name) in [("URI", "urn:alice"), ("CN", "alice")] {
        admin.must(format!("CONFIG SET tls-auth-clients-user {field}"));
        assert_eq!(user(Some(&ca)), name);
        assert!(user(None).is_error("NOAUTH"));
    }
    admin.must("ACL SETUSER alice off");
    assert!(user(Some(&ca)).is_error("NOAUTH"));
    assert!(format!("{:?}", admin.call("ACL LOG")).contains("tls-cert"));
}

#[test]
fn a_bare_fin_gets_the_last_replies_and_frees_the_connection() {
    let ca = Authority::new();
    let (server, port) = ca.serve(SHARDWELL, "--shards 1 --tls-auth-clients no");
    for request in ["", "PING\r\n"].repeat(5) {
        let mut stream = ca.connect(port, None).0.into_inner();
        stream.do_handshake().unwrap();
        stream.write_all(request.as_bytes()).unwrap();
        stream.get_ref().shutdown(Shutdown::Write).unwrap();
        let mut replies = String::new();
        stream.read_to_string(&mut replies).unwrap();
        assert_eq!(replies, request.replace("PING", "+PONG"));
    }
    let mut admin = server.client();
    wait_until("the connections are freed", || admin.info_int("connected_clients") == 1);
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
    let ca = Authority::of_kinds(Kind::Authority, Kind::OldLeaf);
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

#[test]
fn a_cluster_keeps_its_bus_and_its_migrations_to_tls() {
    let authority = Authority::new();
    let serve = || authority.serve(SHARDWELL, &format!("{} --tls-cluster yes", cluster_flags()));
    let (servers, tls_ports): (Vec<_>, Vec<_>) = (0..2).map(|_| serve()).unzip();
    let mut nodes = Node::form(&servers, 2);
    let [source, target] = &mut nodes[..] else { unreachable!() };
    source.client.must("SET b 1");
    target.port = tls_ports[1];
    source.move_slot(3300, target, 10);
    assert_eq!(target.client.call("GET b"), "1");

    let moved = |port| format!("MOVED 3300 127.0.0.1:{port}");
    assert!(source.client.call("GET b").is_error(&moved(servers[1].port())));
    let mut encrypted = authority.connect(tls_ports[0], Some(&authority));
    assert!(encrypted.call(&["GET", "b"]).unwrap().is_error(&moved(tls_ports[1])));

    let mut plain = TcpStream::connect(("127.0.0.1", source.bus_port())).unwrap();
    plain.write_all(b"RCmb\0\0\x08\xd0\0\x01\0\0\0\0\0\0").unwrap();
    let mut answer = Vec::new();
    assert!(plain.read_to_end(&mut answer).is_err() || !answer.starts_with(b"RCmb"));
}

//! Starting the server, and changing its settings while it runs.

use std::collections::BTreeSet;
use std::fs;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{SocketAddr, UnixDatagram, UnixListener, UnixStream};
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use shardwell_rig::{Client, Launch, Peer, Server, free_port, wait_until};

const BINARY: &str = env!("CARGO_BIN_EXE_shardwell");

fn get(client: &mut Client, name: &str) -> String {
    client.call(format!("CONFIG GET {name}"))[1].text().to_string()
}

#[test]
fn a_set_of_several_settings_happens_whole_or_not_at_all() {
    let server = Server::start(BINARY, "--shards 2");
    let mut client = server.client();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let busy_port = format!("port {}", taken.local_addr().unwrap().port());
    for bad in
        ["timeout x", "nope 1", "daemonize yes", "dir /", "shards 3", "maxmemory 2", &busy_port]
    {
        let reply = client.call(format!("CONFIG SET maxmemory 1gb requirepass x {bad}"));
        assert!(reply.is_error("ERR"), "{bad}");
        assert_eq!(get(&mut server.client(), "maxmemory"), "0");
    }
    client.must("CONFIG SET maxmemory 1gb shards 2 SLAVE-priority 7");
    assert_eq!(get(&mut client, "maxmemory"), "1073741824");
    assert_eq!(get(&mut client, "replica-priority"), "7");
}

#[test]
fn a_setting_applies_from_its_place_in_a_pipeline() {
    let server = Server::start(BINARY, "--shards 3");
    let replies = server.client().pipeline([
        "HSET a f 1",
        "CONFIG SET hash-max-listpack-entries 0",
        "HSET b f 1",
        "OBJECT ENCODING a",
        "OBJECT ENCODING b",
    ]);
    assert_eq!(replies[3], "listpack");
    assert_eq!(replies[4], "hashtable");
}

#[test]
fn the_port_can_change_while_clients_stay() {
    let server = Server::start(BINARY, "");
    let mut client = server.client();
    let port = free_port();
    client.must(format!("CONFIG SET port {port}"));
    assert_eq!(Client::connect(port).call("PING"), "PONG");
    assert_eq!(client.call("PING"), "PONG");
}

#[test]
fn a_rewrite_keeps_comments_permissions_and_links() {
    let dir = tempfile::tempdir().unwrap();
    let (file, link) = (dir.path().join("real.conf"), dir.path().join("link.conf"));
    fs::write(&file, "# Ours\nmaxmemory 1gb\n").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink(&file, &link).unwrap();

    let mut server = Launch::new(BINARY).config(&link).start();
    server.client().must("CONFIG SET maxmemory 2gb masterauth 'a\nport 1'");
    server.client().must("CONFIG REWRITE");
    let text = fs::read_to_string(&file).unwrap();
    assert!(text.starts_with("# Ours\nmaxmemory 2147483648\n"), "{text}");
    assert!(!text.contains("shards"), "the core count was fixed in the file: {text}");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
    server.restart();
    assert_eq!(get(&mut server.client(), "masterauth"), "a\nport 1");
}

#[test]
fn dangerous_features_are_off_until_enabled() {
    let server = Server::start(BINARY, "");
    assert!(server.client().call("DEBUG SLEEP 0").is_error("ERR DEBUG command not allowed"));
    assert!(server.client().call("CONFIG SET dbfilename x").is_error("ERR CONFIG SET failed"));

    let server =
        Server::start(BINARY, "--enable-debug-command local --enable-protected-configs local");
    server.client().must("DEBUG SLEEP 0");
    server.client().must("CONFIG SET dbfilename x");
}

#[test]
fn a_renamed_command_answers_only_to_its_new_name() {
    let renames = ["FLUSHALL ''", "config c0nf", "PING PING", "echo away", "away echo"];
    let server =
        Server::start(BINARY, &renames.map(|it| format!("--rename-command {it}")).join(" "));
    let mut client = server.client();
    assert_eq!(client.pipeline(["PING", "ECHO PONG"]), ["PONG", "PONG"]);
    for gone in ["FLUSHALL", "CONFIG GET timeout", "AWAY x"] {
        assert!(client.call(gone).is_error("ERR unknown command"));
    }
    assert_eq!(client.call("C0NF GET timeout"), ["timeout", "0"]);
}

#[test]
fn a_setting_without_effect_is_named_once() {
    let server = Server::start(BINARY, "--io-threads 4 --hz 20");
    server.client().pipeline(["CONFIG SET hz 30 dynamic-hz no", "CONFIG SET dynamic-hz yes"]);
    let log = server.log();
    let named: Vec<_> =
        log.lines().filter_map(|line| line.split_once("effect in Shardwell: ")).collect();
    assert_eq!(
        named.iter().map(|(_, names)| *names).collect::<Vec<_>>(),
        ["hz, io-threads", "dynamic-hz"]
    );
}

#[test]
fn a_bad_file_stops_the_start_with_its_line() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("a.conf");
    for (line, cause) in [("cluster-port x", "integer"), ("user a +nope", "'+nope'")] {
        fs::write(&file, format!("timeout 1\n{line}\n")).unwrap();
        let log = Launch::new(BINARY).config(&file).try_start().err().unwrap();
        assert!(log.contains("a.conf, line 2: ") && log.contains(cause), "{log}");
    }
}

#[test]
fn the_shipped_profiles_start() {
    let configs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../configs");
    for (profile, name, value) in [
        ("shardwell.conf", "maxmemory-policy", "noeviction"),
        ("cache.conf", "maxmemory-policy", "allkeys-s3fifo"),
        ("durable.conf", "appendfsync", "always"),
    ] {
        let server = Launch::new(BINARY).config(configs.join(profile)).start();
        assert_eq!(get(&mut server.client(), name), value);
        assert!(!server.log().contains("without effect"), "{}", server.log());
    }
}

#[test]
fn systemd_hears_of_readiness_and_keeps_the_process_it_started() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("notify").display().to_string();
    for (name, address) in [
        (path.clone(), SocketAddr::from_pathname(&path)),
        (format!("@{path}"), SocketAddr::from_abstract_name(&path)),
    ] {
        let systemd = UnixDatagram::bind_addr(&address.unwrap()).unwrap();
        systemd.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let launch = Launch::new(BINARY).wrapper(&format!("env NOTIFY_SOCKET={name}"));
        let mut server = launch.flags("--supervised auto --daemonize yes").start();

        let mut message = [0; 256];
        let len = systemd.recv(&mut message).unwrap();
        assert!(String::from_utf8_lossy(&message[..len]).contains("READY=1"));
        assert_eq!(server.client().info_int("process_id"), i64::from(server.pid()));
        assert!(server.terminate().success());
    }
}

#[test]
fn a_daemon_reports_its_start_and_writes_its_pid_and_log_files() {
    let dir = tempfile::tempdir().unwrap();
    let port = free_port();
    let flags = format!("--port {port} --daemonize yes --pidfile pid --logfile log --save");
    let start = || Command::new(BINARY).args(flags.split(' ')).current_dir(&dir).output().unwrap();
    let read = |name| fs::read_to_string(dir.path().join(name)).unwrap_or_default();
    fs::write(dir.path().join("dump.rdb"), "REDIS0009").unwrap();
    let failed = start();
    assert!(
        !failed.status.success() && String::from_utf8_lossy(&failed.stderr).contains("dump.rdb")
    );
    ["dump.rdb", "log"].iter().for_each(|name| fs::remove_file(dir.path().join(name)).unwrap());

    assert!(start().status.success());
    assert!(read("log").contains(" * Ready to accept connections tcp\n"));
    assert!(read("log").contains(&format!("Listening on 127.0.0.1:{port}")));
    assert!(!start().status.success(), "the port is taken");

    let pid = read("pid");
    Client::connect(port).send("SHUTDOWN");
    assert!(read("log").starts_with(&format!("{}:M ", pid.trim_end())));
    wait_until("the pid file is gone", || !dir.path().join("pid").exists());
}

#[test]
fn a_unix_socket_is_taken_over_only_from_a_dead_server() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("socket");
    drop(UnixListener::bind(&path).unwrap());
    // Only root may give a file to a group that it is not in.
    let own = dir.path().metadata().unwrap();
    let group = if own.uid() == 0 { 4242 } else { own.gid() };
    let flags = format!("--shards 1 --unixsocket {} --unixsocketgroup", path.display());
    let refusal = |group: &str| {
        Launch::new(BINARY).flags(&format!("{flags} {group}")).try_start().err().unwrap()
    };
    assert!(refusal("no-such-group").contains("there is no group no-such-group"));

    let first = Server::start(BINARY, &format!("{flags} {group}"));
    assert_eq!(path.metadata().unwrap().gid(), group);
    assert!(first.log().contains("Ready to accept connections unix"));
    assert!(refusal(&group.to_string()).contains("a running server is listening there"));
    assert!(UnixStream::connect(&path).is_ok());
}

#[test]
fn the_log_and_the_oom_score_follow_the_role() {
    let primary = Server::start(BINARY, "--shards 1");
    let flags = "--shards 1 --oom-score-adj absolute --oom-score-adj-values 998 999 1000";
    let server = Server::start(BINARY, flags);
    let score = |pid| fs::read_to_string(format!("/proc/{pid}/oom_score_adj")).unwrap();
    assert_eq!(score(server.pid()), "998\n");
    server.client().must(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    wait_until("the replica's score", || score(server.pid()) == "999\n");
    wait_until("a replica's line", || server.log().contains(&format!("{}:S ", server.pid())));
    server.client().must("CONFIG SET oom-score-adj no");
    assert_eq!(score(server.pid()), score(primary.pid()));
}

#[test]
fn a_password_leaves_the_command_line() {
    let command_line = |flags| {
        let server = Server::start(BINARY, flags);
        fs::read_to_string(format!("/proc/{}/cmdline", server.pid())).unwrap()
    };
    assert!(command_line("--shards 1").contains("--shards"));
    assert_eq!(command_line("--shards 1 --masterauth secret").trim_end_matches('\0'), BINARY);
}

#[test]
fn a_container_can_set_defaults_and_check_health() {
    let launch = Launch::new(BINARY).wrapper("env SHARDWELL_DEFAULTS=save");
    let mut server = launch.flags("--shards 1").start();
    assert_eq!(get(&mut server.client(), "save"), "");
    let run = |words: &[&str]| Command::new(BINARY).args(words).output().unwrap();
    let port = server.port().to_string();
    assert!(run(&["ping", &port]).status.success());
    server.kill();
    assert!(!run(&["ping", &port]).status.success());
    let version = String::from_utf8(run(&["redis-server", "--version"]).stdout).unwrap();
    assert!(version.ends_with(concat!(" build=shardwell-", env!("CARGO_PKG_VERSION"), "\n")));
}

#[test]
fn a_replica_connects_from_the_source_address() {
    let primary = Server::start(BINARY, "--shards 1");
    let flags = format!("--bind-source-addr 127.0.0.2 --replicaof 127.0.0.1 {}", primary.port());
    let _replica = Server::start(BINARY, &flags);
    let replica_row = || primary.client().info("slave0").unwrap_or_default();
    wait_until("the replica comes from there", || replica_row().starts_with("ip=127.0.0.2,"));
}

#[test]
fn a_damaged_file_is_reported_without_its_keys_if_they_are_to_be_hidden() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("dump.rdb"), b"REDIS0009\x00\x05alice\x20cut short").unwrap();
    for hides in ["no", "yes"] {
        let launch = Launch::new(BINARY).dir(&dir);
        let log = launch.flags(&format!("--hide-user-data-from-log {hides}")).try_start();
        let log = log.err().unwrap();
        assert!(log.contains("dump.rdb") && log.contains("alice") == (hides == "no"), "{log}");
    }
}

#[test]
fn servers_with_one_hash_seed_scan_alike() {
    let scan = |flags| {
        let server = Server::start(BINARY, flags);
        let mut client = server.client();
        (0..30).for_each(|key| _ = client.must(format!("SET {key} 1")));
        client.call("SCAN 0")
    };
    assert_eq!(scan("--shards 1 --hash-seed a"), scan("--shards 2 --hash-seed a"));
}

#[test]
fn huge_pages_are_off_unless_allowed() {
    let status = |pid: u32| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let has_them = |pid| !status(pid).contains("THP_enabled:\t0");
    assert!(!has_them(Server::start(BINARY, "").pid()));
    let allowed = Server::start(BINARY, "--disable-thp no");
    assert_eq!(has_them(allowed.pid()), has_them(std::process::id()));
}

#[test]
fn maxclients_shrinks_to_the_open_file_limit() {
    let launch = Launch::new(BINARY).wrapper("prlimit --nofile=64:200");
    let server = launch.flags("--shards 2 --maxclients 4000000000").start();
    assert_eq!(get(&mut server.client(), "maxclients"), "156");
    assert!(
        server.client().call("CONFIG SET maxclients 4000000000").is_error("ERR CONFIG SET failed")
    );
}

#[test]
#[ignore = "needs a peer"]
fn every_setting_of_the_peers_is_known_and_redis_7_defaults_are_ours() {
    let server = Server::start(BINARY, "");
    let mut ours = server.client();
    for peer in Peer::ALL {
        let theirs = peer.start("").client().call("CONFIG GET *");
        for [name, value] in theirs.items().as_chunks().0 {
            let (name, own) = (name.text(), ["port", "dir", "syslog-ident"]);
            let shown = get(&mut ours, &name);
            if matches!(peer, Peer::Redis74) && !own.contains(&&*name) {
                assert_eq!(shown, value.text(), "{name}");
            }
        }
    }
}

#[test]
#[ignore = "needs a peer"]
fn a_pattern_finds_every_setting_that_redis_lists_and_no_other_password() {
    let names = |server: Server| -> BTreeSet<String> {
        let all = server.client().call("CONFIG GET *");
        all.items().iter().step_by(2).map(|name| name.text().to_string()).collect()
    };
    let (ours, theirs) = (names(Server::start(BINARY, "")), names(Peer::Redis88.start("")));
    assert_eq!(Vec::from_iter(&theirs - &ours), [""; 0]);
    assert!(
        ours.contains("shards") && !ours.contains("primaryauth") && !ours.contains("hash-seed")
    );
}

//! Redis and Valkey on the other side, and the tools in `docs/replication.md`.

use crate::{
    BINARY, await_info, catch_up, content, fill, follow, info, mix, point_at, start, syncs,
};
use shardwell_rig::{Client, Generator, Launch, Peer, Server, Value, free_port, wait_until};
use std::io::{self, Read};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

const PEER_FLAGS: &str = "--repl-diskless-sync-delay 0 --hz 500";

/// A copy of a shipped configuration file, with some text replaced.
fn adapt(name: &str, folder: &Path, replacements: &[(&str, String)]) -> PathBuf {
    let shipped = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../configs").join(name);
    let mut text = std::fs::read_to_string(shipped).unwrap();
    for (old, new) in replacements {
        assert!(text.contains(old), "{name} lacks {old}");
        text = text.replace(old, new);
    }
    std::fs::write(folder.join(name), text).unwrap();
    folder.join(name)
}

/// Runs the command mix on `servers[0]`, while each of the others follows the one before it.
fn check_chain(servers: &[&Server], pipeline: usize) {
    let mut writers = [7, 8].map(|seed| (servers[0].client(), mix(seed)));
    // Two connections at once, so that one wakes the other's blocking commands.
    let mut write = || {
        std::thread::scope(|scope| {
            for (client, mix) in &mut writers {
                let commands = mix.batch(400);
                scope.spawn(move || {
                    commands.chunks(pipeline).for_each(|some| _ = client.commands(some))
                });
            }
        })
    };
    for link in servers.windows(2) {
        write();
        // By loading this, a Redis shows that it knows the lifetimes of fields.
        servers[0].client().pipeline(["HSET timed a 1", "HEXPIRE timed 900 FIELDS 1 a"]);
        servers[1..]
            .iter()
            .take_while(|it| it.port() != link[1].port())
            .for_each(|it| catch_up(it, servers[0]));
        follow(link[1], link[0]);
    }
    let comparable = |server| content(server).without_group_state().without_signs_of_zero();
    for _ in 0..8 {
        write();
        let expected = comparable(servers[0]);
        for replica in &servers[1..] {
            catch_up(replica, servers[0]);
            expected.assert_same(&comparable(replica));
        }
    }
    servers.windows(2).for_each(|link| assert_eq!(syncs(link[0]), [1, 0]));
}

#[test]
#[ignore = "needs a peer"]
fn a_peer_follows_the_whole_command_mix() {
    for peer in Peer::ALL {
        check_chain(&[&start("--shards 4"), &peer.start(PEER_FLAGS)], 400);
    }
}

#[test]
#[ignore = "needs a peer"]
fn shardwell_follows_a_peer_through_the_whole_command_mix() {
    for peer in Peer::ALL {
        // Valkey 9.1 sometimes leaves the rest of a pipeline unread after a command that blocked.
        let pipeline = if peer == Peer::Valkey91 { 1 } else { 400 };
        check_chain(&[&peer.start(PEER_FLAGS), &start("--shards 4")], pipeline);
    }
}

#[test]
#[ignore = "needs a peer"]
fn shardwell_passes_on_a_stream_between_two_peers() {
    let [first, last] = ["--repl-diskless-sync no", ""]
        .map(|flags| Peer::Redis74.start(&format!("{PEER_FLAGS} {flags}")));
    check_chain(&[&first, &start("--shards 3"), &last], 400);
}

#[test]
#[ignore = "needs a peer"]
fn the_newer_commands_of_peers_are_applied() {
    let setup =
        ["HSET h a 1 b 2 c 3 d 4", "XADD s 1 a 1", "XADD s 2 a 2", "XADD s 3 a 3", "MSET x 1 y 2"];
    let shared = [
        "HGETDEL h FIELDS 1 a",
        "HGETEX h EX 900 FIELDS 1 b",
        "HSETEX h EX 900 FIELDS 1 e 5",
        "MSETEX 2 m 1 n 2 EX 900",
    ];
    let redis = [
        "DELEX x IFEQ 1",
        "SET y 3 IFEQ 2",
        "XGROUP CREATE s g 0",
        "XREADGROUP GROUP g c STREAMS s >",
        "XDELEX s DELREF IDS 1 1",
        "XACKDEL s g ACKED IDS 1 2",
        "XTRIM s MAXLEN 0 KEEPREF",
    ];
    for (peer, own) in
        [(Peer::Redis88, &redis[..]), (Peer::Valkey91, &["DELIFEQ x 1", "SET y 3 IFEQ 2"])]
    {
        let (primary, replica) = (peer.start(PEER_FLAGS), start(""));
        follow(&replica, &primary);
        setup.iter().chain(&shared).chain(own).for_each(|line| drop(primary.client().must(line)));
        catch_up(&replica, &primary);
        content(&primary)
            .without_group_state()
            .assert_same(&content(&replica).without_group_state());
    }
}

#[test]
#[ignore = "needs a peer"]
fn redis_7_4_follows_the_newer_commands_that_older_ones_can_express() {
    let (primary, replica) = (start(""), Peer::Redis74.start(PEER_FLAGS));
    let mut client = primary.client();
    follow(&replica, &primary);
    client.pipeline(["HSET timed a 1", "HEXPIRE timed 900 FIELDS 1 a"]);
    wait_until("the replica has synced again", || syncs(&primary) == [2, 0]);
    assert!(primary.log().contains("with HPEXPIREAT, needs Redis 7.4"), "{}", primary.log());

    let mut mix = Generator::new(5).families(&["redis8", "valkey9"]);
    let is_expressible = |command: &Vec<Vec<u8>>| {
        let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
        let is_trim = is(&command[0], "XADD") || is(&command[0], "XTRIM");
        let is_newer_option =
            |word: &Vec<u8>| ["ACKED", "IDMP", "IDMPAUTO"].iter().any(|it| is(word, it));
        !(command[0].to_ascii_uppercase().starts_with(b"AR")
            || ["XNACK", "XCFGSET", "XIDMPRECORD"].iter().any(|name| is(&command[0], name))
            || is_trim && command.iter().any(is_newer_option))
    };
    for _ in 0..5 {
        client.commands(&Vec::from_iter(mix.batch(400).into_iter().filter(is_expressible)));
        catch_up(&replica, &primary);
        let comparable = |server| content(server).without_group_state();
        comparable(&primary).assert_same(&comparable(&replica));
    }
    assert_eq!(syncs(&primary), [2, 0]);
}

/// Passes one link on to `port`, and cuts it once `most_bytes` have come back.
fn relay(listener: &TcpListener, port: u16, most_bytes: u64) {
    let near = listener.accept().unwrap().0;
    let far = TcpStream::connect(("127.0.0.1", port)).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| io::copy(&mut &near, &mut &far));
        drop(io::copy(&mut (&far).take(most_bytes), &mut &near));
        drop((near.shutdown(Shutdown::Both), far.shutdown(Shutdown::Both)));
    });
}

#[test]
#[ignore = "needs a peer"]
fn a_sync_with_a_peer_that_is_cut_half_way_is_made_again() {
    for (peer, is_ours_primary) in Peer::ALL.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let (ours, theirs) = (start(""), peer.start(PEER_FLAGS));
        let (primary, replica) = if is_ours_primary { (ours, theirs) } else { (theirs, ours) };
        fill(&mut primary.client(), 5000);
        replica.client().must("SET old 1");
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), primary.port());
        point_at(&replica, listener.local_addr().unwrap().port());

        relay(&listener, port, 100_000);
        assert_eq!(replica.client().call("KEYS *"), ["old"]);
        primary.client().must("SET meanwhile 1");
        std::thread::spawn(move || relay(&listener, port, u64::MAX));
        await_info(&replica, "master_link_status", "up");
        content(&primary).assert_same(&content(&replica));
        assert_eq!(syncs(&primary), [2, 0]);
    }
}

/// The steps of "Move from Redis" and "Move back".
#[test]
#[ignore = "needs a peer"]
fn the_move_from_a_peer_and_back_loses_no_write() {
    for peer in Peer::ALL {
        let (theirs, ours) = (peer.start(PEER_FLAGS), start(""));
        fill(&mut theirs.client(), 1000);
        follow(&ours, &theirs);
        let mut writes = 0;
        for (old, new) in [(&theirs, &ours), (&ours, &theirs)] {
            let mut writer = old.client();
            assert_eq!(writer.call("WAIT 1 0"), 1);
            wait_until("the replica is online", || info(old, "slave0").contains("state=online"));
            old.client().must(format!("FAILOVER TO 127.0.0.1 {} TIMEOUT 5000", new.port()));
            writes += (0..).take_while(|_| !writer.call("INCR count").is_error("")).count() as i64;
            await_info(new, "role", "master");
            writes += 1;
            assert_eq!(new.client().call("INCR count"), writes);
            catch_up(old, new);
            content(new).assert_same(&content(old));
        }
        assert_eq!((syncs(&theirs), syncs(&ours)), ([1, 1], [0, 1]));
    }
}

#[test]
#[ignore = "needs a peer"]
fn redis_cli_fetches_a_snapshot_that_redis_loads() {
    let server = start("");
    let library = "#!lua name=lib\nredis.register_function('one', function() return 1 end)";
    server.client().command(&["FUNCTION", "LOAD", library]);
    fill(&mut server.client(), 500);
    for (option, keys) in [("--rdb", 500), ("--functions-rdb", 0)] {
        let folder = tempfile::tempdir().unwrap();
        let mut cli = Command::new(Peer::Redis74.program("redis-cli"));
        cli.args(["-p", &server.port().to_string(), option]).arg(folder.path().join("dump.rdb"));
        assert!(cli.output().unwrap().status.success());
        let redis = Launch::new(Peer::Redis74.binary()).dir(folder.path()).start();
        assert_eq!(redis.client().call("DBSIZE"), keys);
        assert_eq!(redis.client().call("FCALL one 0"), 1);
    }
}

#[test]
#[ignore = "needs a peer"]
fn sentinel_replaces_a_killed_primary_and_demotes_it_on_its_return() {
    let folders = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let [mut old, other, new] = [(0, 100), (1, 100), (2, 10)].map(|(index, priority)| {
        let config = folders[index].path().join("shardwell.conf");
        std::fs::write(&config, format!("shards 2\nsave \"\"\nreplica-priority {priority}\n"))
            .unwrap();
        Launch::new(BINARY).config(config).start()
    });
    follow(&other, &old);
    follow(&new, &old);
    assert_eq!(old.client().pipeline(["SET before 1", "WAIT 2 0"])[1], 2);

    let replacements = [
        ("127.0.0.1 6379 2", format!("127.0.0.1 {} 1", old.port())),
        ("shardwell 5000", "shardwell 1000".into()),
    ];
    let config = adapt("sentinel.conf", folders[0].path(), &replacements);
    let sentinel = Launch::new(Peer::Redis74.program("redis-sentinel")).config(config).start();
    let mut sentinel = (sentinel.client(), sentinel);
    sentinel.0.must("SENTINEL DEBUG info-period 500 publish-period 200");
    wait_until("Sentinel knows both replicas", || {
        let replicas = sentinel.0.call("SENTINEL REPLICAS shardwell");
        replicas
            .items()
            .iter()
            .filter(|replica| *replica.field("master-link-status") == "ok")
            .count()
            == 2
    });

    old.kill();
    wait_until("Sentinel names the new primary", || {
        sentinel.0.call("SENTINEL GET-MASTER-ADDR-BY-NAME shardwell")[1].text()
            == new.port().to_string()
    });
    new.client().must("SET after 2");
    old.restart();
    // Sentinel also ends all connections of a server whose role it changes.
    let read =
        |server: &Server| server.client().try_call("MGET before after").unwrap_or(Value::Null);
    wait_until("both follow", || {
        [&old, &other].into_iter().all(|server| read(server) == ["1", "2"])
    });
    let saved = std::fs::read_to_string(folders[0].path().join("shardwell.conf")).unwrap();
    assert!(saved.contains(&format!("replicaof 127.0.0.1 {}", new.port())), "{saved}");
}

struct Proxy(Child);

impl Drop for Proxy {
    fn drop(&mut self) {
        drop((self.0.kill(), self.0.wait()));
    }
}

#[test]
#[ignore = "needs a peer"]
fn twemproxy_spreads_keys_over_two_servers() {
    let (servers, folder, port) =
        ([start(""), start("")], tempfile::tempdir().unwrap(), free_port());
    let replacements =
        [(":22121", port), (":6379:", servers[0].port()), (":6380:", servers[1].port())]
            .map(|(old, port)| (old, old.replace(old.trim_matches(':'), &port.to_string())));
    let mut command = Command::new("nutcracker");
    command.arg("--conf-file").arg(adapt("nutcracker.yml", folder.path(), &replacements));
    command.args(["--stats-addr", "127.0.0.1", "--stats-port", &free_port().to_string()]);
    let _proxy = Proxy(command.arg("--output").arg(folder.path().join("log")).spawn().unwrap());
    wait_until("the proxy listens", || Client::try_connect(port).is_ok());

    let mut client = Client::connect(port);
    fill(&mut client, 200);
    let shares = servers.each_ref().map(|server| server.client().call("DBSIZE").int());
    assert!(shares[0] + shares[1] == 200 && shares.iter().all(|share| *share > 20), "{shares:?}");
    client.must("RPUSH {job}:waiting x");
    assert_eq!(client.call("RPOPLPUSH {job}:waiting {job}:running"), "x");
    assert_eq!(client.call("DEL key:0 key:1 key:2 key:3 missing"), 4);
}

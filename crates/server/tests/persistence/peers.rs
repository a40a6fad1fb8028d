use crate::{LOGGING, SHARDWELL, await_snapshots, churn, content, export, files, run, start};
use shardwell_rig::{Generator, Launch, Peer, Server};

/// Values large enough for the big encodings, and a stream of several nodes with pending entries.
fn add_large_values(server: &Server) {
    let mut client = server.client();
    for n in 0..1500 {
        let text = format!("text-{n}").repeat(n % 30 + 1);
        client.pipeline([
            format!("RPUSH large:list {n} {text}"),
            format!("SADD large:set {text}"),
            format!("HSET large:hash {n} {text}"),
            format!("ZADD large:zset {n}.5 {text}"),
            format!("XADD large:stream {}-{} f{} {text}", 1 + n / 3, n % 3, n % 7 / 6),
        ]);
    }
    client.must("XGROUP CREATE large:stream readers 0");
    client.must("XREADGROUP GROUP readers ann COUNT 150 STREAMS large:stream >");
    client.must("XDEL large:stream 2-1");
    client.must("SETRANGE large:string 400000 end");
}

fn add_field_deadlines(server: &Server) {
    let mut client = server.client();
    client.must("HSET small:hash a 1 b 2");
    client.must("HPEXPIREAT small:hash 4000000000000 FIELDS 1 b");
    client.must("HPEXPIREAT large:hash 4000000000001 FIELDS 2 7 8");
}

/// The commands whose data every peer can take in RDB version 11.
fn portable(seed: u64) -> Generator {
    let mut families = Generator::family_names();
    families.retain(|family| !["hash", "script"].contains(family));
    Generator::new(seed).families(&families)
}

#[test]
#[ignore = "needs a peer"]
fn peers_accept_each_shard_file_and_load_the_export() {
    let server = start(LOGGING);
    churn(&server, &mut portable(4));
    add_large_values(&server);
    for peers in [&Peer::ALL[..], &[Peer::Redis74, Peer::Redis88]] {
        let (from_log, ours) = (export(&server), content(&server));
        server.client().must("SAVE");
        for backup in [from_log, export(&server)] {
            for file in files(&server, "rdb").iter().chain([&backup.path().join("dump.rdb")]) {
                run(Peer::Redis74.program("redis-check-rdb"), "", &[file]).unwrap();
            }
            for peer in peers {
                let launch = Launch::new(peer.binary()).dir(backup.path());
                content(&launch.flags("--sanitize-dump-payload yes").start()).assert_same(&ours);
            }
        }
        add_field_deadlines(&server);
    }
}

#[test]
#[ignore = "needs a peer"]
fn a_peers_directory_loads_in_each_of_its_forms() {
    for peer in Peer::ALL {
        for flags in ["", "--appendonly yes", "--appendonly yes --aof-use-rdb-preamble no"] {
            let mut theirs = peer.start(&format!("{flags} --aof-timestamp-enabled yes"));
            let mut generator = Generator::new(5);
            churn(&theirs, &mut generator);
            add_large_values(&theirs);
            add_field_deadlines(&theirs);
            theirs.client().must(if flags.is_empty() { "SAVE" } else { "BGREWRITEAOF" });
            await_snapshots(&mut theirs.client());
            churn(
                &theirs,
                &mut Generator::new(6).families(&["string", "list", "set", "zset", "stream"]),
            );
            // A log does not keep all of a group's state, so the peer's own restart is the measure.
            theirs.terminate();
            theirs.restart();
            let expected = content(&theirs);
            theirs.kill();
            let ours = Launch::new(SHARDWELL).dir(theirs.dir()).flags(flags).start();
            assert_eq!(content(&ours).differences(&expected), [""; 0], "{peer:?} {flags}");
        }
    }
}

#[test]
#[ignore = "needs a peer"]
fn payloads_travel_both_ways() {
    for peer in Peer::ALL {
        let (ours, theirs) = (start(""), peer.start("--sanitize-dump-payload yes"));
        add_large_values(&theirs);
        let expected = content(&theirs);
        for (from, to) in [(&theirs, &ours), (&ours, &theirs)] {
            for key in from.client().call("KEYS *").items() {
                let payload = from.client().command(&[b"DUMP", key.bytes()]);
                let restore = [b"RESTORE", key.bytes(), b"0", payload.bytes(), b"REPLACE"];
                assert_eq!(to.client().command(&restore), "OK");
            }
            content(to).assert_same(&expected);
        }
    }
}

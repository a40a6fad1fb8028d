//! Client-side caching across shards and threads.

use shardwell_rig::{Client, Server, Value, wait_until};

fn start(flags: &str) -> (Server, Client, Client) {
    let server = Server::start(
        env!("CARGO_BIN_EXE_shardwell"),
        &format!("--shards 4 --spread-connections yes {flags}"),
    );
    let (reader, writer) = (server.client().resp3(), server.client());
    (server, reader, writer)
}

/// The keys invalidated so far, sorted. A command that needs every shard comes after them all.
fn invalidated(reader: &mut Client) -> Vec<String> {
    reader.send("DBSIZE");
    let mut keys = Vec::new();
    while let Value::Push(push) = reader.read() {
        assert_eq!(push[0], "invalidate");
        keys.extend(push[1].items().iter().map(Value::text));
    }
    keys.sort();
    keys
}

#[test]
fn a_key_that_was_read_is_invalidated_once_even_if_it_was_missing() {
    let (_server, mut reader, mut writer) = start("");
    writer.must("MSET a 1 b 1");
    reader.pipeline(["CLIENT TRACKING ON", "MGET a missing"]);
    writer.pipeline(["INCR a", "INCR a", "INCR b", "SET missing 1"]);
    assert_eq!(invalidated(&mut reader), ["a", "missing"]);
    writer.must("FLUSHALL");
    assert!(reader.read()[1].is_null());
}

#[test]
fn expiry_eviction_and_a_full_table_invalidate() {
    let (_server, mut reader, mut writer) = start("--maxmemory-policy allkeys-lru");
    reader.pipeline(["CLIENT TRACKING ON", "MULTI", "SET brief 1 PX 20", "GET brief", "EXEC"]);
    assert_eq!(reader.read()[1], ["brief"]);

    reader.pipeline(["SET victim 1", "GET victim"]);
    writer.must("CONFIG SET maxmemory 1");
    assert_eq!(reader.read()[1], ["victim"]);

    writer.must("CONFIG SET maxmemory 0 tracking-table-max-keys 2");
    reader.must("MGET a b c d e");
    assert_eq!(invalidated(&mut reader).len(), 3);
}

#[test]
fn the_modes_choose_which_keys_are_tracked() {
    let (_server, mut reader, mut writer) = start("");
    for (setup, expected) in [
        (&["CLIENT TRACKING ON OPTIN", "CLIENT CACHING YES"][..], &["a"][..]),
        (&["CLIENT TRACKING ON OPTOUT", "CLIENT CACHING NO"], &["b"]),
        (&["CLIENT TRACKING ON BCAST PREFIX c"], &["c", "cc"]),
        (&["CLIENT TRACKING ON BCAST"], &["a", "b", "c", "cc"]),
    ] {
        reader.pipeline(["CLIENT TRACKING OFF"].iter().chain(setup).chain(&["GET a", "GET b"]));
        writer.must("MSET a 1 b 1 c 1 cc 1");
        assert_eq!(invalidated(&mut reader), expected, "{setup:?}");
    }
    reader.pipeline(["CLIENT TRACKING OFF", "CLIENT TRACKING ON NOLOOP", "MGET a b", "INCR a"]);
    writer.must("INCR b");
    assert_eq!(invalidated(&mut reader), ["b"]);
}

#[test]
fn invalidations_follow_a_redirect_until_it_breaks() {
    let (server, mut reader, mut writer) = start("");
    let mut listener = server.client();
    let id = listener.call("CLIENT ID").int();
    listener.call("SUBSCRIBE __redis__:invalidate");
    reader.must(format!("CLIENT TRACKING ON REDIRECT {id}"));
    reader.must("MGET a b");
    writer.must("SET a 1");
    let message = listener.read();
    assert_eq!(message[1], "__redis__:invalidate");
    assert_eq!(message[2], ["a"]);

    writer.pipeline([&format!("CLIENT KILL ID {id}"), "SET b 1"]);
    assert_eq!(reader.read()[0], "tracking-redir-broken");
    assert_eq!(*reader.call("CLIENT TRACKINGINFO").field("flags"), ["on", "broken_redirect"]);
}

/// Were an invalidation to overtake its reply, the reader would keep a stale value for ever.
#[test]
fn a_cache_that_obeys_invalidations_ends_up_current() {
    const WRITES: i64 = 2000;
    let (_server, mut reader, mut writer) = start("");
    writer.must("SET n 0");
    reader.must("CLIENT TRACKING ON");
    let writes = std::thread::spawn(move || (0..WRITES).for_each(|_| drop(writer.call("INCR n"))));
    while reader.call("GET n").text() != WRITES.to_string() {
        assert_eq!(reader.read()[1], ["n"]);
    }
    writes.join().unwrap();
}

#[test]
fn a_woken_command_is_answered_before_the_invalidation_that_it_causes() {
    let (_server, mut reader, mut writer) = start("");
    reader.pipeline(["CLIENT TRACKING ON", "LLEN target"]);
    reader.send("BLMOVE source target LEFT LEFT 0");
    wait_until("BLMOVE blocks", || writer.info_int("blocked_clients") == 1);
    writer.must("RPUSH source job");
    assert_eq!(reader.read(), "job");
    assert_eq!(reader.read()[1], ["target"]);
}

#[test]
fn a_write_past_the_limit_evicts_from_any_shard_before_the_next_reply() {
    let (_server, mut reader, _) = start("--maxmemory 1mb --maxmemory-policy volatile-random");
    reader.must("CLIENT TRACKING ON");
    for victim in ["a", "b", "c", "d", "e", "f"] {
        reader.pipeline([format!("SET {victim} 1 EX 1000"), format!("GET {victim}")]);
        reader.must("SETRANGE big 2000000 x");
        assert_eq!(reader.call("UNLINK big")[1], [victim]);
        assert_eq!(reader.read(), 1);
    }
}

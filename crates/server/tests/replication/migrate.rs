//! MIGRATE.

use crate::{catch_up, info, pair, start};
use shardwell_rig::{Peer, free_port};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

#[test]
fn keys_move_with_their_lifetimes_and_leave_the_replica_too() {
    let ((source, replica), target) = (pair(""), start(""));
    let (mut from, mut to) = (source.client(), target.client());
    let migrate = |rest: &str| format!("MIGRATE 127.0.0.1 {} {rest}", target.port());
    from.pipeline(["SET a 1 EX 1000", "RPUSH b x y", "SET c 3"]);
    to.must("SELECT 4");

    assert_eq!(from.call(migrate("missing 4 5000")), "NOKEY");
    assert_eq!(from.call(migrate("c 4 5000 COPY")), "OK");
    let clash = from.call(migrate("'' 4 5000 KEYS a missing b c"));
    assert!(clash.is_error("ERR Target instance replied with error: BUSYKEY"));
    assert_eq!(from.call("KEYS *"), ["c"]);
    assert!((900..=1000).contains(&to.call("TTL a").int()));
    assert_eq!(to.call("LRANGE b 0 -1"), ["x", "y"]);
    assert!(
        from.call(migrate("c 99 5000 REPLACE")).is_error("ERR Target instance replied with error")
    );
    catch_up(&replica, &source);
    assert_eq!(replica.client().call("KEYS *"), ["c"]);

    assert_eq!(from.call(migrate("c 4 5000 COPY REPLACE")), "OK");
    to.pipeline(["CONFIG SET requirepass secret", "CLIENT KILL TYPE normal"]);
    assert!(
        from.call(migrate("c 4 5000 REPLACE"))
            .is_error("ERR Target instance replied with error: NOAUTH")
    );
    assert_eq!(from.call(migrate("c 4 5000 REPLACE AUTH2 default secret")), "OK");
    assert_eq!(from.call("DBSIZE"), 0);
}

#[test]
fn a_link_is_reused_but_not_without_its_password() {
    let (source, target) = (start(""), start(""));
    let (mut from, mut to) = (source.client(), target.client());
    let migrate = |rest: &str| format!("MIGRATE 127.0.0.1 {} a 0 5000 {rest}", target.port());
    from.must("SET a 1");
    to.pipeline(["CONFIG SET requirepass secret", "CONFIG RESETSTAT"]);
    for _ in 0..3 {
        assert_eq!(from.call(migrate("COPY REPLACE AUTH secret")), "OK");
    }
    assert!(to.call("INFO stats").text().contains("total_connections_received:1\r"));
    assert_eq!(info(&source, "migrate_cached_sockets"), "1");
    let refusal = "ERR Target instance replied with error: NOAUTH";
    assert!(from.call(migrate("REPLACE")).is_error(refusal));
}

#[test]
fn a_kept_link_that_closes_as_it_is_used_is_replaced() {
    let (source, listener) = (start(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let port = listener.local_addr().unwrap().port();
    // On each link it answers SELECT and one RESTORE, and hangs up at the next.
    let target = std::thread::spawn(move || {
        for mut link in listener.incoming().take(2).map(Result::unwrap) {
            let lines =
                BufReader::new(link.try_clone().unwrap()).split(b'\n').map_while(Result::ok);
            let requests = lines.filter(|line| line == b"SELECT\r" || line == b"RESTORE\r");
            for _ in requests.enumerate().take_while(|(count, _)| *count < 2) {
                link.write_all(b"+OK\r\n").unwrap();
            }
        }
    });
    let mut client = source.client();
    client.must("MSET a 1 b 2");
    for key in ["a", "b"] {
        assert_eq!(client.call(format!("MIGRATE 127.0.0.1 {port} {key} 0 30000")), "OK");
    }
    assert_eq!(client.call("DBSIZE"), 0);
    drop(source);
    target.join().unwrap();
}

#[test]
fn a_key_stays_if_the_target_does_not_answer() {
    let (source, silent) = (start(""), TcpListener::bind("127.0.0.1:0").unwrap());
    let mut client = source.client();
    client.must("SET a 1");
    for port in [free_port(), silent.local_addr().unwrap().port()] {
        assert!(client.call(format!("MIGRATE 127.0.0.1 {port} a 0 50")).is_error("IOERR"));
    }
    assert!(
        client.call("MIGRATE 127.0.0.1 1 a 0 50 KEYS a").is_error("ERR When using MIGRATE KEYS")
    );
    assert_eq!(client.call("GET a"), "1");
}

#[test]
#[ignore = "needs a peer"]
fn keys_move_to_a_peer_and_back() {
    for peer in Peer::ALL {
        let (ours, theirs) = (start(""), peer.start(""));
        ours.client().must("ZADD ranks 1 a 2 b");
        for (from, to) in [(&ours, &theirs), (&theirs, &ours)] {
            from.client().must(format!("MIGRATE 127.0.0.1 {} ranks 0 5000", to.port()));
            assert_eq!(from.client().call("DBSIZE"), 0);
            assert_eq!(to.client().call("ZRANGE ranks 0 -1"), ["a", "b"]);
        }
    }
}

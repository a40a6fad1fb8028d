use std::time::Duration;

use shardwell_rig::{Launch, Peer, Value};

#[test]
#[ignore = "needs a peer"]
fn a_server_restarts_on_its_own_files() {
    for peer in Peer::ALL {
        let mut server = peer.start("--appendonly yes --appendfsync always");
        let mut client = server.client().resp3();
        assert_eq!(client.pipeline(["RPUSH l a 'b c'", "GET k"]), [Value::Int(2), Value::Null]);
        client.send("BLPOP empty 0");
        assert_eq!(client.read_within(Duration::from_millis(20)), None);
        assert!(server.resident_bytes() > 1 << 20);

        server.restart();
        assert!(client.is_closed());
        assert_eq!(server.client().call("LRANGE l 0 -1"), ["a", "b c"]);
        assert_eq!(server.client().info_int("process_id"), i64::from(server.pid()));
        assert!(server.terminate().success());
    }
}

#[test]
#[ignore = "needs a peer"]
fn a_refused_start_gives_the_log() {
    let outcome = Launch::new(Peer::Redis74.binary()).flags("--nonsense 1").try_start();
    assert!(outcome.is_err_and(|log| log.contains("nonsense")));
}

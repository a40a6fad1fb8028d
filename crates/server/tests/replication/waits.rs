//! WAIT, WAITAOF and the `min-replicas` settings.

use crate::{await_info, pair, start};
use shardwell_rig::{Value, wait_until};

fn counts(reply: &Value) -> [i64; 2] {
    [reply[0].int(), reply[1].int()]
}

#[test]
fn wait_counts_a_replica_only_when_it_has_the_writes() {
    let (primary, mut replica) = pair("");
    let (mut writer, mut reader) = (primary.client(), replica.client());
    for round in 0..100 {
        let write = format!("MSET a {round} b {round} c {round}");
        assert_eq!(writer.pipeline([&write, "WAIT 1 0"])[1], 1);
        assert_eq!(reader.call("GET c").text(), round.to_string());
    }
    assert_eq!(writer.call("WAIT 2 20"), 1);
    assert_eq!(writer.pipeline(["MULTI", "WAIT 2 0", "EXEC"])[2][0], 1);
    replica.signal("STOP");
    assert_eq!(writer.pipeline(["SET a 0", "WAIT 1 20"])[1], 0);
    replica.signal("CONT");
    assert_eq!(writer.call("WAIT 1 0"), 1);
}

#[test]
fn wait_without_replicas_times_out_or_is_unblocked() {
    let primary = start("");
    let (mut client, mut admin) = (primary.client(), primary.client());
    assert_eq!(client.call("WAIT 0 0"), 0);
    assert_eq!(client.call("WAIT 1 10"), 0);
    assert!(client.call("WAIT 1 -1").is_error("ERR timeout is negative"));

    let id = client.call("CLIENT ID").int();
    client.send("WAIT 1 0");
    await_info(&primary, "blocked_clients", "1");
    assert_eq!(admin.call(format!("CLIENT UNBLOCK {id}")), 1);
    assert_eq!(client.read(), 0);

    client.send("WAIT 1 0");
    await_info(&primary, "blocked_clients", "1");
    admin.must(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    assert!(client.read().is_error("UNBLOCKED"));
}

#[test]
fn waitaof_counts_the_logs_that_are_on_disk() {
    let (primary, replica) = pair("--appendonly yes");
    let mut client = primary.client();
    assert_eq!(counts(&client.pipeline(["SET a 1", "WAITAOF 1 1 0"])[1]), [1, 1]);
    replica.client().must("CONFIG SET appendonly no");
    assert_eq!(client.pipeline(["SET a 2", "WAITAOF 1 0 0"])[1][0], 1);
    assert_eq!(counts(&client.call("WAITAOF 1 1 100")), [1, 0]);
    client.must("CONFIG SET appendonly no");
    assert!(
        client.call("WAITAOF 1 0 0").is_error("ERR WAITAOF cannot be used when numlocal is set")
    );
}

#[test]
fn writes_need_enough_recent_replicas() {
    let (primary, mut replica) = pair("--min-replicas-to-write 1 --min-replicas-max-lag 1");
    let mut client = primary.client();
    wait_until("writes are accepted", || client.call("SET a 1") == "OK");
    replica.signal("STOP");
    await_info(&primary, "min_slaves_good_slaves", "0");
    assert!(client.call("SET a 2").is_error("NOREPLICAS Not enough good replicas to write."));
    assert_eq!(client.call("GET a"), "1");
    client.must("CONFIG SET min-replicas-to-write 0");
    assert_eq!(client.call("SET a 2"), "OK");
}

use shardwell_rig::{Client, Value, wait_until};

use crate::start;

fn hottest(client: &mut Client) -> Vec<(String, i64)> {
    let rows = client.must("HOTKEYS SAMPLED COUNT 3");
    rows.items().iter().map(|row| (row.field("key").text(), row.field("db").int())).collect()
}

fn session(client: &mut Client) -> Value {
    client.call("HOTKEYS GET")[0].clone()
}

#[test]
fn the_hottest_keys_are_known_with_nothing_started() {
    let server = start("");
    let (mut client, mut other) = (server.client(), server.client());
    other.must("SELECT 2");
    // A sample at fixed intervals would see only one of the four.
    let round =
        |n| ["GET first".into(), format!("GET cold:{n}"), "GET first".into(), "GET third".into()];
    client.pipeline((0..4000).flat_map(round));
    other.pipeline(["LRANGE second 0 -1"; 6000]);
    let expected =
        [("first", 0), ("second", 2), ("third", 0)].map(|(key, db)| (key.to_string(), db));
    assert_eq!(hottest(&mut client), expected);
}

#[test]
fn the_hottest_keys_are_shown_only_to_those_who_may_read_them() {
    let server = start("");
    let mut client = server.client();
    client.pipeline(["GET mine", "SELECT 1", "LRANGE theirs 0 -1", "SELECT 0"]);
    client.must("ACL SETUSER some on nopass +@all ~mine");
    client.must("ACL SETUSER local on nopass +@all %R~* db=0");
    client.must("AUTH some x");
    assert!(client.call("HOTKEYS SAMPLED").is_error("NOPERM"));
    client.must("AUTH local x");
    assert_eq!(hottest(&mut client), [("mine".to_string(), 0)]);
}

#[test]
fn a_session_counts_every_byte_on_every_thread_until_it_stops() {
    let server = start("");
    let mut client = server.client();
    assert!(client.call("HOTKEYS GET").is_null());
    client.must("HOTKEYS START METRICS 1 NET COUNT 2");
    assert!(client.call("HOTKEYS RESET").is_error("ERR hotkey tracking session in progress"));
    for _ in 0..4 {
        server.client().pipeline(["SET a b", "MULTI", "MGET a b", "EXEC", "TTL c"]);
    }
    client.must("HOTKEYS STOP");
    client.must("SET b later");
    let ranking = session(&mut client).field("by-net-bytes").clone();
    assert_eq!((ranking[0].text(), ranking[1].int()), ("a".into(), 4 * (32 + 22)));
    assert_eq!((ranking[2].text(), ranking[3].int()), ("c".into(), 4 * 25));
    assert_eq!(ranking.items().len(), 4);

    client.must("HOTKEYS START METRICS 1 CPU DURATION 1");
    wait_until("the session ends", || *session(&mut client).field("tracking-active") == 0);
    assert_eq!(session(&mut client).field("by-cpu-time-us").items().len(), 0);
}

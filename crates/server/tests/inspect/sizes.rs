use shardwell_rig::wait_until;

use crate::start;

#[test]
fn large_requests_and_replies_are_logged_whole() {
    let server = start("--commandlog-request-larger-than 1000 --commandlog-reply-larger-than 1000");
    let (mut client, half) = (server.client(), "x".repeat(500));
    client.pipeline([
        "PING",
        &format!("MSET a {half} b {half} c 1"),
        "GET a",
        "MGET a b c",
        "PING",
    ]);
    client.must(format!("SET long {}", "x".repeat(200_000)));
    client.must("GET long");
    let mut logged = |kind| {
        let entries = client.call(format!("COMMANDLOG GET -1 {kind}"));
        Vec::from_iter(
            entries.items().iter().map(|it| (it[3][0].text(), it[3].items().len(), it[2].int())),
        )
    };
    assert_eq!(logged("large-request"), [("SET".into(), 3, 200_034), ("MSET".into(), 7, 1058)]);
    assert_eq!(logged("large-reply"), [("GET".into(), 2, 200_011), ("MGET".into(), 4, 1027)]);
    client.must("COMMANDLOG RESET large-reply");
    assert_eq!(client.call("COMMANDLOG LEN large-reply"), 0);
}

#[test]
fn key_sizes_follow_every_change() {
    let server = start("");
    let mut client = server.client();
    client.pipeline((0..100).map(|n| format!("SET user:{n} value")));
    client.pipeline([
        "SET n -100",
        "INCRBY n 99",
        "APPEND user:0 ...",
        "SET empty \"\"",
        "DEL user:1",
    ]);
    client.pipeline(["SETRANGE long 2047 x", "RPUSH l a b c d", "LPOP l", "SADD s a", "SPOP s"]);
    client.pipeline([
        "HSET h a 1 b 2",
        "HSET g a 1 b 2",
        "HEXPIRE h 999 FIELDS 1 a",
        "HPEXPIRE g 1 FIELDS 1 a",
    ]);
    wait_until("the field expires", || client.info_int("expired_subkeys_active") == 1);
    assert!(client.info("db0").unwrap().ends_with(",subexpiry=1"));
    let expected = "# Keysizes\r\ndb0_distrib_strings_sizes:0=1,2=1,4=98,8=1,2K=1\r\n\
                    db0_distrib_lists_items:2=1\r\ndb0_distrib_hashes_items:1=1,2=1\r\n";
    assert_eq!(client.call("INFO keysizes"), expected);
    client.must("DEBUG RELOAD");
    assert_eq!(client.call("INFO keysizes"), expected);
}

#[test]
fn info_names_the_commands_that_hold_more_than_one_shard() {
    let server = start("");
    let mut client = server.client();
    client.must("SET {a}1 v");
    client.must("RENAME {a}1 {a}2");
    client.must("SORT list BY weight:*");
    assert_eq!(client.info("held_sort").unwrap(), "several=0,all=1");
    assert_eq!(client.info("held_rename"), None);
    assert!(client.info_int("commands_on_one_shard") >= 2);
    assert_eq!(client.info("held_info"), None);
}

#[test]
fn info_sees_the_keys_at_its_own_place_in_a_pipeline() {
    let server = start("");
    let info = "INFO keyspace keysizes";
    let lines = ["MSET a 1 b 22 c 3 d 4", "RPUSH e x", "COPY e e DB 2", info, "FLUSHDB", info];
    let replies = server.client().pipeline(lines.into_iter().chain(["MULTI", info, "EXEC"]));
    let text = replies[3].text();
    assert!(text.contains("db0:keys=5,") && text.contains("db2:keys=1,"), "{text}");
    assert!(text.contains("db0_distrib_strings_sizes:1=3,2=1\r\n"), "{text}");
    assert!(!replies[5].text().contains("db0"));
    assert_eq!(replies[5], replies[8][0]);
}

use crate::cli::Cli;
use std::time::Duration;

#[test]
fn messages_reach_channels_and_patterns_until_the_client_leaves() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        ear> SUBSCRIBE news
        ["subscribe", "news", (integer) 1]
        ear> PSUBSCRIBE n*
        ["psubscribe", "n*", (integer) 2]
        > PUBLISH news hello
        (integer) 2
        > SPUBLISH news unheard
        (integer) 0
        ear> GET k
        ["message", "news", "hello"]
        ["pmessage", "n*", "news", "hello"]
        (error) ERR Can't execute 'get': only...
        "#,
    );
    cli.disconnect("ear");
    assert_eq!(cli.call("PUBSUB NUMSUB news"), r#"["news", (integer) 0]"#);
}

#[test]
fn a_push_follows_the_reply_of_the_command_that_caused_it() {
    let mut cli = Cli::resp3();
    cli.configure(|rules| rules.events = "E$".parse().unwrap());
    cli.call("SUBSCRIBE __keyevent@0__:set");
    let push = |key| format!(r#">["message", "__keyevent@0__:set", "{key}"]"#);
    let expected = ["(nil)", "OK", &push("a"), &push("b"), &push("c"), "\"1\"", "OK", &push("d")];
    assert_eq!(cli.call("GET a\nMSET a 1 b 2 c 3\nGET a\nSET d 4"), expected.join("\n"));
}

#[test]
fn the_sampler_announces_what_it_removes() {
    let mut cli = Cli::new();
    cli.configure(|rules| rules.events = "Kx".parse().unwrap());
    cli.check("ear> SUBSCRIBE __keyspace@0__:k\n[\"subscribe\"...\n> SET k v PX 1\nOK");
    cli.advance(Duration::from_millis(2));
    cli.upkeep();
    cli.check("ear>\n[\"message\", \"__keyspace@0__:k\", \"expired\"]");
}

#[test]
fn overwrites_and_the_fields_of_a_hash_have_notifications_of_their_own() {
    let mut cli = Cli::new();
    cli.configure(|rules| rules.events = "EhocSTIV".parse().unwrap());
    cli.check(
        r#"
        one> PSUBSCRIBE *
        ["psubscribe", "*", (integer) 1]
        > HSET h f 1 gg 2
        (integer) 2
        > HDEL h missing
        (integer) 0
        > SET h 1
        OK
        > INCR h
        (integer) 2
        one>
        ["pmessage", "*", "__keyevent@0__:hset", "h"]
        ["pmessage", "*", "__subkeyspace@0__:h", "hset|1:f,2:gg"]
        ["pmessage", "*", "__subkeyevent@0__:hset", "1:h|1:f,2:gg"]
        ["pmessage", "*", "__subkeyspaceitem@0__:h\nf", "hset"]
        ["pmessage", "*", "__subkeyspaceitem@0__:h\ngg", "hset"]
        ["pmessage", "*", "__subkeyspaceevent@0__:hset|h", "1:f,2:gg"]
        ["pmessage", "*", "__keyevent@0__:overwritten", "h"]
        ["pmessage", "*", "__keyevent@0__:type_changed", "h"]
        "#,
    );
}

#[test]
fn a_channel_of_fields_needs_none_of_keys() {
    let mut cli = Cli::new();
    cli.configure(|rules| rules.events = "Sh".parse().unwrap());
    cli.check(
        r#"
        one> PSUBSCRIBE *
        ["psubscribe", "*", (integer) 1]
        > HSET h f 1
        (integer) 1
        one>
        ["pmessage", "*", "__subkeyspace@0__:h", "hset|1:f"]
        "#,
    );
}

#[test]
fn subscriptions_must_fit_in_maxmemory() {
    let mut cli = Cli::new();
    cli.configure(|rules| rules.maxmemory = 100_000);
    let [first, second] = ["a", "b"].map(|letter| letter.repeat(30_000));
    for _ in 0..3 {
        assert!(!cli.call(format!("SUBSCRIBE {first}")).contains("OOM"));
        assert!(cli.call(format!("PSUBSCRIBE {second}")).starts_with("(error) OOM"));
        cli.call("UNSUBSCRIBE");
    }
}

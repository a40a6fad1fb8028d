use crate::cli::Cli;

#[test]
fn elements_sort_as_numbers_or_as_text_within_a_limit() {
    Cli::new().check(
        r#"
        > RPUSH l 10 9 1e0 1 -inf
        (integer) 5
        > SORT l
        ["-inf", "1", "1e0", "9", "10"]
        > SORT l ALPHA DESC
        ["9", "1e0", "10", "1", "-inf"]
        > SORT_RO l LIMIT 1 2
        ["1", "1e0"]
        > SORT l LIMIT -5 1 DESC
        ["10"]
        > SORT l LIMIT 3 9223372036854775807
        ["9", "10"]
        > SORT l LIMIT 9 -1
        []
        > SORT l BY nothing DESC LIMIT 1 2
        ["1", "1e0"]
        > ZADD z 1 b 2 c 3 a
        (integer) 3
        > SORT z BY nothing DESC
        ["a", "c", "b"]
        > SORT z
        (error) ERR One or more scores can't be converted into double
        > SORT none
        []
        > SORT_RO l STORE d
        (error) ERR syntax error
        "#,
    );
}

#[test]
fn patterns_reach_strings_and_hash_fields_on_any_shard() {
    Cli::new().check(
        r#"
        > SADD s a b c d
        (integer) 4
        > MSET w:a 3 w:b 1 w:c 2
        OK
        > HSET h:a n x
        (integer) 1
        > HSET h:c n y
        (integer) 1
        > SORT s BY w:*
        ["d", "b", "c", "a"]
        > SORT s BY h:*->n ALPHA DESC LIMIT 0 2
        ["c", "a"]
        > SORT s BY w:* LIMIT 2 2 GET # GET h:*->n GET h:* GET w:a
        ["c", "y", (nil), (nil), "a", "x", (nil), (nil)]
        > SORT s BY h:*->n
        (error) ERR One or more scores can't be converted into double
        "#,
    );
}

#[test]
fn storing_replaces_the_target_and_its_ttl_or_removes_it() {
    Cli::new().check(
        r#"
        > SADD s c a b
        (integer) 3
        > SET d old EX 100
        OK
        > SORT s BY nothing GET # GET none:* STORE d
        (integer) 6
        > LRANGE d 0 -1
        ["a", "", "b", "", "c", ""]
        > TTL d
        (integer) -1
        > SORT d ALPHA LIMIT 4 9 STORE other STORE d
        (integer) 2
        > LRANGE d 0 -1
        ["b", "c"]
        > SORT d STORE d
        (error) ERR One or more scores can't be converted into double
        > SORT none STORE d
        (integer) 0
        > EXISTS d other
        (integer) 0
        "#,
    );
}

#[test]
fn an_order_that_redis_leaves_to_chance_is_logged_as_its_result() {
    let mut cli = Cli::new();
    cli.call("SADD s b a");
    cli.effects();
    cli.call("SORT s ALPHA STORE d");
    assert_eq!(cli.effects(), ["SORT s ALPHA STORE d"]);
    cli.call("SORT s BY none:* ALPHA STORE d");
    assert!(cli.effects().windows(2).any(|pair| pair == ["DEL d", "RPUSH d a b"]));
}

#[test]
fn an_absurd_number_of_results_is_refused() {
    let mut cli = Cli::new();
    cli.call(format!("RPUSH l{}", " 1".repeat(30_000)));
    let gets = [&b"GET"[..], b"#"].repeat(10_000);
    let reply = cli.raw(&[&[&b"SORT"[..], b"l"], &gets[..]].concat());
    assert!(reply.starts_with(b"-ERR too many elements"));
}

#[test]
fn a_weight_is_read_up_to_its_first_nul() {
    let mut cli = Cli::new();
    cli.call("RPUSH l a b");
    cli.call(r#"MSET w:a "2\x00\x00" w:b "1\x00junk""#);
    assert_eq!(cli.call("SORT l BY w:*"), r#"["b", "a"]"#);
    cli.effects();
    cli.call("SORT l BY w:* STORE sorted");
    assert_eq!(cli.effects(), ["DEL sorted", "RPUSH sorted b a"]);
}

#[test]
fn only_a_primary_may_sort_by_a_blank_weight() {
    for (mut cli, expected) in [(Cli::new(), "(error) ERR One"), (Cli::replaying(), "(integer) 2")]
    {
        cli.call("RPUSH l ' 1' ''");
        assert!(cli.call("SORT l STORE sorted").starts_with(expected));
    }
}

use crate::cli::Cli;
use crate::set::kinds::check_both_forms;

#[test]
fn zadd_obeys_its_options() {
    check_both_forms(
        Cli::new,
        r#"
        > ZADD z 1 a 2 b 3 a
        (integer) 2
        > ZADD z NX CH 9 a 0.1 c
        (integer) 1
        > ZADD z XX CH 4 a 4 nothing
        (integer) 1
        > ZADD z GT CH 1 a 5 b inf d
        (integer) 2
        > ZADD z LT INCR 1 a
        (nil)
        > ZADD z INCR 0 a
        "4"
        > ZINCRBY z 0.2 c
        "0.30000000000000004"
        > ZINCRBY z -inf d
        (error) ERR resulting score is not a number (NaN)
        > ZADD z NX XX 1 a
        (error) ERR XX and NX options at the same time are not compatible
        > ZADD z GT LT 1 a
        (error) ERR GT, LT, and/or NX options at the same time are not compatible
        > ZADD z INCR 1 a 2 b
        (error) ERR INCR option supports a single increment-element pair
        > ZADD z nan a
        (error) ERR value is not a valid float
        > ZADD z CH 1
        (error) ERR syntax error
        > ZRANGE z 0 -1 WITHSCORES
        ["c", "0.30000000000000004", "a", "4", "b", "5", "d", "inf"]
        "#,
    );
}

#[test]
fn range_ends_are_included_excluded_and_clamped() {
    check_both_forms(
        Cli::new,
        r#"
        > ZADD z -inf low 1 a 2 b 2 c 3 d inf high
        (integer) 6
        > ZRANGE z -100 1
        ["low", "a"]
        > ZRANGE z -9223372036854775808 9223372036854775807
        ["low", "a", "b", "c", "d", "high"]
        > ZRANGE z 0 -7
        []
        > ZRANGE z 6 9
        []
        > ZREVRANGE z 1 -4
        ["d", "c"]
        > ZRANGEBYSCORE z (-inf (inf LIMIT 1 -1
        ["b", "c", "d"]
        > ZRANGEBYSCORE z (2 2
        []
        > ZRANGEBYSCORE z "" 1e999 LIMIT -1 1
        []
        > ZRANGE z 3 (1 BYSCORE REV LIMIT 1 9
        ["c", "b"]
        > ZRANGE z 0 1 LIMIT 0 1
        (error) ERR syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX
        > ZCOUNT z 2 2
        (integer) 2
        > ZCOUNT z 3 1
        (integer) 0
        > ZCOUNT z nan 1
        (error) ERR min or max is not a float
        > ZREMRANGEBYSCORE z (1 (3
        (integer) 2
        > ZREMRANGEBYRANK z -1 5
        (integer) 1
        > ZREVRANK z a
        (integer) 1
        > ZADD lex 0 "" 0 10 0 9 0 a 0 aa 0 b
        (integer) 6
        > ZRANGEBYLEX lex ( [a
        ["10", "9", "a"]
        > ZREVRANGEBYLEX lex + (a
        ["b", "aa"]
        > ZLEXCOUNT lex + -
        (integer) 0
        > ZRANGEBYLEX lex a b
        (error) ERR min or max not valid string range item
        > ZRANGE lex - + BYLEX WITHSCORES
        (error) ERR syntax error, WITHSCORES not supported in combination with BYLEX
        > ZREMRANGEBYLEX lex [9 (b
        (integer) 3
        "#,
    );
}

#[test]
fn missing_things_get_the_right_null() {
    Cli::new().check(
        r#"
        > ZSCORE z a
        (nil)
        > ZMSCORE z a
        [(nil)]
        > ZRANK z a
        (nil)
        > ZRANK z a WITHSCORE
        (nil array)
        > ZADD z XX INCR 1 a
        (nil)
        > ZRANDMEMBER z
        (nil)
        > ZRANDMEMBER z 1
        []
        > ZPOPMIN z
        []
        > ZMPOP 1 z MIN
        (nil array)
        > MULTI
        OK
        > BZPOPMIN z 0
        QUEUED
        > BZMPOP 0 1 z MIN
        QUEUED
        > EXEC
        [(nil array), (nil array)]
        "#,
    );
}

#[test]
fn resp3_nests_pairs_except_for_a_single_pop() {
    check_both_forms(
        Cli::resp3,
        r#"
        > ZADD z 1.5 a 2 b 3 c 4 d 5 e
        (integer) 5
        > ZRANGE z 0 0 WITHSCORES
        [["a", (double) 1.5]]
        > ZRANK z b WITHSCORE
        [(integer) 1, (double) 2]
        > ZPOPMAX z
        ["e", (double) 5]
        > ZPOPMAX z 1
        [["d", (double) 4]]
        > BZPOPMAX missing z 0
        ["z", "c", (double) 3]
        > ZMPOP 2 missing z MAX COUNT 1
        ["z", [["b", (double) 2]]]
        > ZRANDMEMBER z -1 WITHSCORES
        [["a", (double) 1.5]]
        > ZUNION 1 z WITHSCORES
        [["a", (double) 1.5]]
        > ZSCAN z 0
        ["0", ["a", "1.5"]]
        "#,
    );
}

#[test]
fn sorted_sets_and_sets_combine_with_weights() {
    check_both_forms(
        Cli::new,
        r#"
        > ZADD a 1 x 2 7 inf far
        (integer) 3
        > ZADD b 10 7 -inf far
        (integer) 2
        > SADD s 7 y
        (integer) 2
        > ZUNION 3 a b s WEIGHTS 1 2 3 WITHSCORES
        ["far", "0", "x", "1", "y", "3", "7", "25"]
        > ZINTER 3 a b s AGGREGATE MAX WITHSCORES
        ["7", "10"]
        > ZINTER 2 a a WEIGHTS 0 1 AGGREGATE MIN WITHSCORES
        ["7", "0", "far", "0", "x", "0"]
        > ZDIFF 3 a s missing WITHSCORES
        ["x", "1", "far", "inf"]
        > ZINTERCARD 2 a b LIMIT 1
        (integer) 1
        > ZDIFF 1 a WEIGHTS 1
        (error) ERR syntax error
        > ZUNION 2 a b WEIGHTS 1
        (error) ERR syntax error
        > ZUNION 0 a
        (error) ERR at least 1 input key is needed for 'zunion' command
        > ZUNION 9223372036854775807 a
        (error) ERR syntax error
        > ZUNIONSTORE out 1 a WITHSCORES
        (error) ERR syntax error
        "#,
    );
}

#[test]
fn waiters_are_served_in_order_by_any_command_that_makes_members() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        first> BZPOPMAX other jobs 0
        second> BZMPOP 0 1 jobs MIN COUNT 5
        third> BZPOPMIN jobs 0
        > ZADD source 1 a 2 b 3 c
        (integer) 3
        > ZRANGESTORE jobs source 0 -1
        (integer) 3
        first>
        ["jobs", "c", "3"]
        second>
        ["jobs", [["a", "1"], ["b", "2"]]]
        > SET jobs text
        OK
        third>
        "#,
    );
    assert_eq!(cli.effects()[2..4], ["ZPOPMAX jobs", "ZPOPMIN jobs 2"]);
    cli.time_out("third");
    cli.check("third>\n(nil array)");
}

#[test]
fn zscan_spells_the_scores_of_a_large_set_with_17_digits() {
    let mut cli = Cli::new();
    cli.configure(|rules| rules.limits.zset_max_listpack_entries = 0);
    for (score, text) in [
        ("3.14159", "3.1415899999999999"),
        ("100", "100"),
        ("0", "0"),
        ("-inf", "-inf"),
        ("1e16", "10000000000000000"),
        ("1e17", "1e+17"),
        ("0.0001", "0.0001"),
        ("-0.00001", "-1.0000000000000001e-05"),
    ] {
        cli.call(format!("ZADD z {score} a"));
        assert_eq!(cli.call("ZSCAN z 0"), format!(r#"["0", ["a", "{text}"]]"#));
    }
}

#[test]
fn a_write_by_names_is_logged_by_ranks() {
    let mut cli = Cli::new();
    cli.call("ZADD z 0 a 0 b 0 c 0 d");
    cli.effects();
    cli.call("ZRANGESTORE to z + [b BYLEX REV LIMIT 0 2");
    cli.call("ZRANGESTORE to z [x + BYLEX");
    cli.call("ZRANGESTORE to z [x + BYLEX");
    cli.call("ZREMRANGEBYLEX z (a [c");
    assert_eq!(cli.effects(), ["ZRANGESTORE to z 2 3", "DEL to", "ZREMRANGEBYRANK z 1 2"]);
}

#[test]
fn counting_adds_up_weights_and_is_logged_as_its_result() {
    let mut cli = Cli::new();
    cli.call("ZADD one 7 a 8 b");
    cli.call("ZADD two 9 a");
    cli.effects();
    cli.call("ZUNIONSTORE both 2 one two WEIGHTS 1 2 AGGREGATE COUNT");
    assert_eq!(cli.effects(), ["DEL both", "ZADD both 1 b 3 a"]);
    assert_eq!(cli.call("ZSCAN both 0 NOSCORES"), r#"["0", ["b", "a"]]"#);
}

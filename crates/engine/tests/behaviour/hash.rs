use std::time::Duration;

use crate::cli::{Cli, START_MS};
use crate::set::kinds::check_both_forms;

#[test]
fn fields_are_set_read_and_removed() {
    check_both_forms(
        Cli::new,
        r#"
        > HSET user name ann age 41 name anna
        (integer) 2
        > HSET user name ann age
        (error) ERR wrong number of arguments for 'hset' command
        > HMSET user zip 007
        OK
        > HSETNX user zip 1
        (integer) 0
        > HMGET user name nothing zip
        ["anna", (nil), "007"]
        > HMGET missing a
        [(nil)]
        > HSTRLEN user age
        (integer) 2
        > HEXISTS user 41
        (integer) 0
        > HDEL user age age zip nothing
        (integer) 2
        > HLEN user
        (integer) 1
        > HKEYS user
        ["name"]
        > HVALS user
        ["anna"]
        > HRANDFIELD user -2 WITHVALUES
        ["name", "anna", "name", "anna"]
        > HRANDFIELD missing
        (nil)
        > HSCAN user 0 MATCH n* NOVALUES
        ["0", ["name"]]
        > HSCAN missing 9 NONSENSE
        ["0", []]
        "#,
    );
}

#[test]
fn resp3_has_maps_and_pairs() {
    check_both_forms(
        Cli::resp3,
        r#"
        > HSET user name ann
        (integer) 1
        > HGETALL user
        {"name": "ann"}
        > HGETALL missing
        {}
        > HRANDFIELD user 5 WITHVALUES
        [["name", "ann"]]
        > HSCAN user 0
        ["0", ["name", "ann"]]
        "#,
    );
}

#[test]
fn large_values_count_against_a_draw_only_if_they_are_asked_for() {
    let mut cli = Cli::new();
    cli.raw(&[b"HSET", b"h", b"a", &vec![0; 1 << 20]]);
    assert_eq!(cli.call("HRANDFIELD h -1000").matches('a').count(), 1000);
    assert_eq!(cli.call("HRANDFIELD h -1000 WITHVALUES"), "(error) ERR value is out of range");
}

#[test]
fn a_failed_increment_changes_nothing() {
    check_both_forms(
        Cli::new,
        r#"
        > HSET meter big 9223372036854775807 word ten padded " 1" tenth 0.1
        (integer) 4
        > HINCRBY meter big 1
        (error) ERR increment or decrement would overflow
        > HINCRBY meter big -7
        (integer) 9223372036854775800
        > HINCRBY meter padded 1
        (error) ERR hash value is not an integer
        > HINCRBYFLOAT meter word 1
        (error) ERR hash value is not a float
        > HINCRBYFLOAT meter tenth 0.2
        "0.3"
        > HINCRBYFLOAT fresh a inf
        (error) ERR value is NaN or Infinity
        > HINCRBY fresh a 1.5
        (error) ERR value is not an integer or out of range
        > EXISTS fresh
        (integer) 0
        "#,
    );
}

#[test]
fn field_deadlines_obey_their_conditions() {
    check_both_forms(
        Cli::new,
        r#"
        > HSET h a 1 b 2 c 3
        (integer) 3
        > HPEXPIREAT h 4102444800001 NX FIELDS 3 a a nothing
        [(integer) 1, (integer) 0, (integer) -2]
        > HEXPIREAT h 4102444900 GT FIELDS 2 a b
        [(integer) 1, (integer) 0]
        > HEXPIREAT h 4102444900 LT FIELDS 2 a b
        [(integer) 0, (integer) 1]
        > HPEXPIREAT h 4102444800001 XX FIELDS 2 b c
        [(integer) 1, (integer) 0]
        > HEXPIRETIME h FIELDS 4 a b c nothing
        [(integer) 4102444900, (integer) 4102444801, (integer) -1, (integer) -2]
        > HPERSIST h FIELDS 3 b b nothing
        [(integer) 1, (integer) -1, (integer) -2]
        > HEXPIRE h 0 FIELDS 2 c c
        [(integer) 2, (integer) -2]
        > HTTL missing FIELDS 1 a
        [(integer) -2]
        > HEXPIRE missing 1 FIELDS 1 a
        [(integer) -2]
        > HEXPIRE h -1 FIELDS 1 a
        (error) ERR invalid expire time, must be >= 0
        > HPEXPIREAT h 70368744177664 FIELDS 1 a
        (error) ERR invalid expire time in 'hpexpireat' command
        > HEXPIRE h 9223372036854775807 FIELDS 1 a
        (error) ERR invalid expire time in 'hexpire' command
        > HEXPIRE h 1 NX XX FIELDS 1 a
        (error) ERR Multiple condition flags specified
        > HEXPIRE h 1 FIELDS 0 a
        (error) ERR Parameter `numFields` should be greater than 0
        > HTTL h FIELDS 2 a
        (error) ERR The `numfields` parameter must match the number of arguments
        "#,
    );
}

#[test]
fn no_command_sees_a_field_after_its_deadline() {
    for (command, reply) in [
        ("HGET h old", "(nil)"),
        ("HLEN h", "(integer) 1"),
        ("HGETALL h", r#"["new", "2"]"#),
        ("HRANDFIELD h -2", r#"["new", "new"]"#),
        ("HSCAN h 0 NOVALUES", r#"["0", ["new"]]"#),
        ("HINCRBY h old 5", "(integer) 5"),
        ("HSETNX h old 5", "(integer) 1"),
        ("HDEL h old", "(integer) 0"),
        ("HPERSIST h FIELDS 1 old", "[(integer) -2]"),
        ("HSETEX h FXX FIELDS 1 old 1", "(integer) 0"),
    ] {
        let mut cli = Cli::new();
        cli.call("HSET h old 1 new 2");
        cli.call("HPEXPIRE h 100 FIELDS 1 old");
        cli.advance(Duration::from_millis(101));
        assert_eq!(cli.call(command), reply, "{command}");
    }
}

#[test]
fn only_replacing_a_value_drops_its_deadline_and_a_replica_agrees() {
    for (command, deadline) in [
        ("HSET h a 2", -1),
        ("HMSET h a 2", -1),
        ("HSETEX h FIELDS 1 a 2", -1),
        ("HGETEX h PERSIST FIELDS 1 a", -1),
        ("HSETEX h EX 7 FIELDS 1 a 2", START_MS + 7000),
        ("HGETEX h PX 7 FIELDS 1 a", START_MS + 7),
        ("HSETEX h KEEPTTL FIELDS 1 a 2", START_MS + 5000),
        ("HGETEX h FIELDS 1 a", START_MS + 5000),
        ("HSETNX h a 2", START_MS + 5000),
        ("HINCRBY h a 2", START_MS + 5000),
        ("HINCRBYFLOAT h a 0.5", START_MS + 5000),
        (&format!("HSET h long {}", "x".repeat(65)), START_MS + 5000),
    ] {
        let mut cli = Cli::new();
        cli.call("HSET h a 1");
        cli.call("HEXPIRE h 5 FIELDS 1 a");
        cli.call(command);
        let mut replica = cli.replica();
        assert_eq!(replica.call("HGET h a"), cli.call("HGET h a"), "{command}");
        for cli in [&mut cli, &mut replica] {
            let reply = cli.call("HPEXPIRETIME h FIELDS 1 a");
            assert_eq!(reply, format!("[(integer) {deadline}]"), "{command}");
        }
    }
}

#[test]
fn deadlines_are_logged_as_absolute_times_for_the_fields_that_changed() {
    let mut cli = Cli::new();
    cli.call("HSET h a 1 b 2");
    cli.effects();
    cli.call("HEXPIRE h 5 NX FIELDS 2 a nothing");
    cli.call("HEXPIRE h 9 NX FIELDS 1 a");
    cli.call("HEXPIRE h 0 FIELDS 1 b");
    cli.call("HGETDEL h FIELDS 2 a nothing");
    assert_eq!(cli.effects(), ["HPEXPIREAT h 1700000005000 FIELDS 1 a", "HDEL h b", "HDEL h a"]);
}

#[test]
fn the_combined_commands_answer_as_redis_8_does() {
    check_both_forms(
        Cli::new,
        r#"
        > HSETEX h FXX FIELDS 1 a 1
        (integer) 0
        > EXISTS h
        (integer) 0
        > HSETEX h FIELDS 2 a 1 b 2 FNX EXAT 4102444800
        (integer) 1
        > HSETEX h FNX FIELDS 2 c 3 a 9
        (integer) 0
        > HGETEX h PERSIST FIELDS 2 a c
        ["1", (nil)]
        > HEXPIRETIME h FIELDS 2 a b
        [(integer) -1, (integer) 4102444800]
        > HGETDEL h FIELDS 2 a a
        ["1", (nil)]
        > HGETEX h EX 1 PERSIST FIELDS 1 a
        (error) ERR Only one of EX, PX, EXAT, PXAT or PERSIST arguments can be specified
        > HGETEX h KEEPTTL FIELDS 1 a
        (error) ERR unknown argument: KEEPTTL
        > HGETEX h EX 10 EX
        (error) ERR Only one of EX, PX, EXAT, PXAT or PERSIST arguments can be specified
        > HSETEX h FNX FXX FIELDS 1 a 1
        (error) ERR Only one of FXX or FNX arguments can be specified
        > HSETEX h FIELDS 2 a 1
        (error) ERR wrong number of arguments
        > HSETEX h FNX EX 10 FIELDS 0
        (error) ERR invalid number of fields
        > HSETEX h PXAT 1 FIELDS 1 b 5
        (integer) 1
        > EXISTS h
        (integer) 0
        "#,
    );
}

#[test]
fn a_newer_primary_may_put_conditions_on_either_side_of_the_fields() {
    let mut replica = Cli::replaying();
    replica.call("HSET h a 1 NX 2");
    replica.effects();
    replica.call("HPEXPIREAT h 4000000000000 FIELDS 1 a NX");
    replica.call("HPEXPIREAT h 4000000000001 XX GT FIELDS 2 a NX");
    let expected =
        ["0 FIELDS 1 a", "1 FIELDS 1 a"].map(|end| format!("HPEXPIREAT h 400000000000{end}"));
    assert_eq!(replica.effects(), expected);
    assert_eq!(
        replica.call("HPEXPIREAT h 4000000000000 FIELDS 2 a"),
        "(error) ERR wrong number of arguments"
    );
}

#[test]
fn hsetex_may_depend_on_whether_the_key_exists() {
    Cli::new().check(
        r#"
        > HSETEX h XX FIELDS 1 f 1
        (integer) 0
        > EXISTS h
        (integer) 0
        > HSETEX h NX FIELDS 1 f 2
        (integer) 1
        > HSETEX h NX FIELDS 1 g 3
        (integer) 0
        > HSETEX h XX FNX FIELDS 1 g 4
        (integer) 1
        "#,
    );
}

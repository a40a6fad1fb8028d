use crate::cli::Cli;

#[test]
fn bits_are_set_counted_and_found_by_byte_or_by_bit() {
    Cli::new().check(
        r#"
        > SET b 1 EX 100
        OK
        > SETBIT b 6 1
        (integer) 0
        > SETBIT b 17 1
        (integer) 0
        > GET b
        "3\x00@"
        > TTL b
        (integer) 100
        > GETBIT b 99
        (integer) 0
        > BITCOUNT b
        (integer) 5
        > BITCOUNT b -1 -1
        (integer) 1
        > BITCOUNT b 3 -7 BIT
        (integer) 4
        > BITCOUNT b -9 -8
        (integer) 4
        > BITCOUNT b -8 -9
        (integer) 0
        > BITCOUNT b 0 1 BIT extra
        (error) ERR syntax error
        > BITPOS b 1 1
        (integer) 17
        > BITPOS b 0 6 -1 BIT
        (integer) 8
        > BITPOS none 0
        (integer) 0
        > BITPOS none 1
        (integer) -1
        > SET ones "\xff"
        OK
        > BITPOS ones 0
        (integer) 8
        > BITPOS ones 0 0 -1
        (integer) -1
        > BITPOS ones 0 1
        (integer) -1
        "#,
    );
}

#[test]
fn bitop_pads_its_sources_and_replaces_the_target_with_its_ttl() {
    Cli::new().check(
        r#"
        > MSET a "\x0f\xff" b "\x3c"
        OK
        > SET d old EX 100
        OK
        > BITOP AND d a b
        (integer) 2
        > GET d
        "\x0c\x00"
        > TTL d
        (integer) -1
        > BITOP ONE d a b none
        (integer) 2
        > GET d
        "3\xff"
        > BITOP NOT b b
        (integer) 1
        > GET b
        "\xc3"
        > BITOP NOT d a b
        (error) ERR BITOP NOT must be called with a single source key.
        > BITOP DIFF d a
        (error) ERR BITOP DIFF must be called with at least two source keys.
        > BITOP OR d none
        (integer) 0
        > EXISTS d
        (integer) 0
        "#,
    );
}

#[test]
fn fields_wrap_saturate_or_fail_at_their_bounds() {
    Cli::new().check(r#"
        > BITFIELD b SET i8 #1 127 INCRBY i8 #1 1 OVERFLOW SAT INCRBY i8 #1 -1 OVERFLOW FAIL INCRBY i8 #1 -1
        [(integer) 0, (integer) -128, (integer) -128, (nil)]
        > BITFIELD b OVERFLOW SAT SET u4 3 -1 GET u4 3 SET i8 0 -9223372036854775808 GET i8 0
        [(integer) 0, (integer) 15, (integer) 30, (integer) 127]
        > BITFIELD w SET i64 7 9223372036854775807 INCRBY i64 7 1 INCRBY u63 7 -1 GET i1 7
        [(integer) 0, (integer) -9223372036854775808, (integer) 4611686018427387903, (integer) 0]
        > BITFIELD_RO w GET u8 70 GET u8 1000
        [(integer) 0, (integer) 0]
        > BITFIELD_RO w SET u8 0 1
        (error) ERR BITFIELD_RO only supports the GET subcommand
        > BITFIELD none GET u8 0
        [(integer) 0]
        > EXISTS none
        (integer) 0
        "#);
}

#[test]
fn a_refused_command_changes_nothing() {
    let mut cli = Cli::new();
    for (command, error) in [
        ("SETBIT b 4294967296 1", "bit offset is not"),
        ("SETBIT b -1 1", "bit offset is not"),
        ("SETBIT b 0 2", "bit is not"),
        ("BITFIELD b SET u8 0 1 SET u8 #2305843009213693952 1", "bit offset is not"),
        ("BITFIELD b SET u8 0 1 SET u64 0 1", "Invalid bitfield type"),
        ("BITFIELD b SET u8 0 1 OVERFLOW MAYBE", "Invalid OVERFLOW"),
        ("BITFIELD b SET u8 0 1 INCRBY u8 0", "syntax error"),
    ] {
        cli.check(&format!("> {command}\n(error) ERR {error}...\n> EXISTS b\n(integer) 0"));
    }
}

#[test]
fn a_string_that_grew_for_a_failed_write_grows_on_replicas_too() {
    let mut cli = Cli::new();
    cli.check("> BITFIELD b OVERFLOW FAIL INCRBY u1 8 5\n[(nil)]");
    cli.replica().check("> STRLEN b\n(integer) 2");
}

#[test]
fn operators_that_older_replicas_lack_are_logged_as_their_result() {
    let mut cli = Cli::new();
    cli.call("MSET a c b b");
    cli.effects();
    for command in ["BITOP OR d a b", "BITOP ANDOR d a b", "BITOP ONE d x y", "BITOP DIFF d x y"] {
        cli.call(command);
    }
    assert_eq!(cli.effects(), ["BITOP OR d a b", "SET d b", "DEL d"]);
}

#[test]
fn a_count_may_have_only_a_start() {
    let mut cli = Cli::new();
    cli.call("SET k foobar");
    assert_eq!(cli.call("BITCOUNT k -2"), "(integer) 7");
}

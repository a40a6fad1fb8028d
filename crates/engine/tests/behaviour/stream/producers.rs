use crate::cli::Cli;
use std::time::Duration;

#[test]
fn a_message_is_added_once_within_its_window_and_so_on_every_copy() {
    let mut cli = Cli::new();
    cli.check(
        r#"
        > XADD s IDMP p first * f 1
        "1700000000000-0"
        > XADD s IDMPAUTO p * a 1 b 2
        "1700000000000-1"
        > XADD s IDMP q first * f 1
        "1700000000000-2"
        > XADD s IDMP p first 1-1 f 1
        (error) ERR syntax error, IDMP/IDMPAUTO can be used only with auto-generated IDs
        "#,
    );
    let (replica, mut restored) = (cli.replica(), Cli::new());
    restored.call(format!("RESTORE s 0 {}", cli.call("DUMP s")));
    for mut copy in [cli, replica, restored] {
        copy.advance(Duration::from_millis(99_999));
        assert_eq!(copy.call("XADD s IDMP p first * other 1"), r#""1700000000000-0""#);
        assert_eq!(copy.call("XADD s IDMPAUTO p * b 2 a 1"), r#""1700000000000-1""#);
        copy.advance(Duration::from_millis(1));
        assert_eq!(copy.call("XADD s IDMP p first * f 1"), r#""1700000100000-0""#);
        let counts = r#""pids-tracked", (integer) 1, "iids-tracked", (integer) 1, "iids-added", (integer) 4, "iids-duplicates", (integer) 2"#;
        assert!(copy.call("XINFO STREAM s").contains(counts));
    }
}

#[test]
fn only_so_many_messages_are_remembered_and_none_after_that_is_changed() {
    Cli::new().check(
        r#"
        > XADD s IDMP p a * f v
        "1700000000000-0"
        > XCFGSET s IDMP-MAXSIZE 1
        OK
        > XADD s IDMP p a * f v
        "1700000000000-1"
        > XIDMPRECORD s p a 1700000000000-0
        (error) ERR IID already exists for this producer with a different stream ID
        > XIDMPRECORD s p b 1700000000000-0
        OK
        > XADD s IDMP p b * f v
        "1700000000000-0"
        > XADD s IDMP p a * f v
        "1700000000000-2"
        "#,
    );
}

#[test]
fn content_is_named_as_redis_names_it() {
    let mut cli = Cli::new();
    cli.call("XADD s IDMPAUTO p * f v");
    let name = r#""\x6e\x95\x72\x9e\xe7\x27\xf0\x81\x4a\xed\xff\xba\x55\x73\x00\x79""#;
    assert_eq!(cli.call(format!("XADD s IDMP p {name} * g w")), r#""1700000000000-0""#);
}

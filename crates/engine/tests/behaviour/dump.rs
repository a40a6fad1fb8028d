use crate::cli::{Cli, START_MS};

/// The string "bar", as Redis 7.4.7 dumps it.
const BAR: &str = r#""\x00\x03bar\x0c\x00\x2d\xc8\x7d\xa0\x14\x4c\x63\x5e""#;

#[test]
fn a_dumped_value_is_restored_without_its_deadline() {
    let mut cli = Cli::new();
    cli.call("SET a 'some text' EX 100");
    let reply = cli.raw(&[b"DUMP", b"a"]);
    let payload = &reply[5..reply.len() - 2];
    assert_eq!(cli.raw(&[b"RESTORE", b"b", b"0", payload]), b"+OK\r\n");
    cli.check(
        r#"
        > GET b
        "some text"
        > TTL b
        (integer) -1
        > DUMP missing
        (nil)
        "#,
    );
}

#[test]
fn a_refused_restore_changes_nothing() {
    Cli::new().check(&format!(
        r#"
        > SET k old
        OK
        > RESTORE k 0 {BAR}
        (error) BUSYKEY Target key name already exists.
        > RESTORE k -1 {BAR} REPLACE
        (error) ERR Invalid TTL value, must be >= 0
        > RESTORE k 0 nonsense-of-some-length REPLACE
        (error) ERR DUMP payload version or checksum are wrong
        > RESTORE k 0 {BAR} REPLACE IDLETIME 1 FREQ 1
        (error) ERR syntax error
        > RESTORE k 0 {BAR} REPLACE FREQ 256
        (error) ERR Invalid FREQ value, must be >= 0 and <= 255
        > GET k
        "old"
        "#
    ));
}

#[test]
fn a_deadline_is_logged_as_absolute_and_a_past_one_as_a_deletion() {
    let mut cli = Cli::new();
    cli.call(format!("RESTORE k 5000 {BAR} IDLETIME 70"));
    assert_eq!(cli.call("OBJECT IDLETIME k"), "(integer) 70");
    let logged = cli.effects().concat();
    assert!(logged.starts_with(&format!("RESTORE k {} ", START_MS + 5000)), "{logged}");
    assert!(logged.ends_with(" ABSTTL"), "{logged}");
    assert_eq!(cli.call(format!("RESTORE k 1 {BAR} ABSTTL REPLACE")), "OK");
    assert_eq!(cli.effects(), ["DEL k"]);
}

#[test]
fn a_payload_is_logged_in_the_oldest_version_that_holds_it() {
    let mut cli = Cli::new();
    cli.call(format!("RESTORE k 0 {BAR}"));
    let (logged, mut other) = (cli.effects(), Cli::new());
    other.call(format!("RESTORE k 0 {}", cli.call("DUMP k")));
    assert_eq!(logged, other.effects());
}

#[test]
fn a_stream_whose_count_of_entries_is_at_its_limit_is_restored() {
    let mut cli = Cli::new();
    cli.call("XADD s 1-1 f v");
    cli.call("XSETID s 1-1 ENTRIESADDED 9223372036854775807");
    cli.call("XADD s 2-1 f v");
    let payload = cli.call("DUMP s");
    assert_eq!(cli.call(format!("RESTORE copy 0 {payload}")), "OK");
    assert_eq!(cli.call("XINFO STREAM copy"), cli.call("XINFO STREAM s"));
}

#[test]
fn a_far_field_deadline_from_a_primary_is_kept_exactly() {
    let mut cli = Cli::replaying();
    cli.call("HSET h f v");
    cli.call("HPEXPIREAT h 9223372036854775807 FIELDS 1 f");
    let (payload, mut other) = (cli.call("DUMP h"), Cli::new());
    other.call(format!("RESTORE h 0 {payload}"));
    assert_eq!(other.call("HPEXPIRETIME h FIELDS 1 f"), "[(integer) 9223372036854775807]");
    assert_eq!(other.call("HEXPIRETIME h FIELDS 1 f"), "[(integer) 9223372036854776]");
}

#[test]
fn a_payload_of_an_unknown_version_is_tried_only_on_request() {
    let (mut cli, restore) =
        (Cli::new(), r#"RESTORE k 0 "\x00\x03bar\x32\x00\x00\x00\x00\x00\x00\x00\x00\x00""#);
    assert!(cli.call(restore).contains("version or checksum are wrong"));
    cli.configure(|rules| rules.tries_any_version = true);
    assert_eq!(cli.call(restore), "OK");
    assert_eq!(cli.call("GET k"), r#""bar""#);
}

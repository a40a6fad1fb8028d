//! A cluster node's redirects, and its keys by slot.
//!
//! The tags `{b}`, `{c}` and `{a}` are in slots 3300, 7365 and 15495.

use crate::cli::Cli;
use shardwell_engine::{Endpoint, Is, Layout, Mode, Owner, key_slot};
use std::collections::BTreeSet;

fn endpoint(tcp_port: u16) -> Endpoint {
    Endpoint { host: "there".into(), tcp_port, tls_port: 0 }
}

/// This node has the lower half of the slots, unless `change` says otherwise.
fn lay_out(cli: &mut Cli, change: impl FnOnce(&mut Layout)) {
    let runs = vec![(0..=8191, Owner::Myself), (8192..=16383, Owner::Other(endpoint(2)))];
    let mut layout = Layout { runs, is_up: true, ..Layout::default() };
    change(&mut layout);
    cli.task(|db| db.change_layout(layout));
}

fn node(mode: Mode) -> Cli {
    let mut cli = Cli::cluster_node(mode);
    lay_out(&mut cli, |_| {});
    cli
}

#[test]
fn slots_are_those_of_the_specification() {
    let keys = ["123456789", "a{123456789}{b}", "{}{123456789}", "", "{a", "{b}"];
    assert_eq!(keys.map(|key| key_slot(key.as_bytes())), [12739, 12739, 8164, 0, 10276, 3300]);
}

#[test]
fn commands_transactions_and_scripts_keep_to_one_slot_of_this_node() {
    node(Mode::default()).check(
        r##"
        > MSET {b}1 1 {b}2 2
        OK
        > GET a
        (error) MOVED 15495 there:2
        > MGET b c
        (error) CROSSSLOT Keys in request don't hash to the same slot
        > MULTI
        OK
        > SET b 1
        QUEUED
        > SET c 1
        QUEUED
        > EXEC
        (error) CROSSSLOT Keys in request don't hash to the same slot
        > EVAL "return redis.call('SET', 'a', 1)" 0
        (error) ERR Script attempted to access a non local key in a cluster node...
        > EVAL "#!lua\nreturn redis.call('SET', 'c', 1)" 1 b
        (error) ERR Script attempted to access keys that do not hash to the same slot...
        > EVAL "return redis.call('EXISTS', 'c')" 1 b
        (integer) 0
        > SORT b BY {b}*
        []
        > SORT b BY weight_*
        (error) ERR BY option of SORT denied in Cluster mode...
        > SELECT 1
        (error) ERR SELECT is not allowed in cluster mode
        > DBSIZE
        (integer) 2
        "##,
    );
}

#[test]
fn the_short_path_redirects_too() {
    let mut cli = node(Mode::default());
    lay_out(&mut cli, |layout| _ = layout.migrating.insert(7365, endpoint(3)));
    assert_eq!(cli.raw(&[b"SET", b"b", b"1"]), b"+OK\r\n");
    assert_eq!(cli.raw(&[b"GET", b"a"]), b"-MOVED 15495 there:2\r\n");
    assert_eq!(cli.raw(&[b"SET", b"c", b"1"]), b"-ASK 7365 there:3\r\n");
    lay_out(&mut cli, |layout| layout.is_up = false);
    assert_eq!(cli.raw(&[b"GET", b"b"]), b"-CLUSTERDOWN The cluster is down\r\n");
    lay_out(&mut cli, |layout| (layout.is_up, layout.serves_reads_when_down) = (false, true));
    assert_eq!(cli.raw(&[b"GET", b"b"]), b"$1\r\n1\r\n");
    assert!(cli.raw(&[b"SET", b"b", b"2"]).ends_with(b"only accepts read commands\r\n"));
}

#[test]
fn a_migrating_slot_serves_only_the_keys_that_are_still_here() {
    let mut cli = node(Mode::default());
    cli.call("SET {b}kept 1");
    lay_out(&mut cli, |layout| _ = layout.migrating.insert(3300, endpoint(2)));
    cli.check(
        r#"
        > INCR {b}kept
        (integer) 2
        > INCR {b}gone
        (error) ASK 3300 there:2
        > MULTI
        OK
        > INCR {b}kept
        QUEUED
        > INCR {b}gone
        QUEUED
        > EXEC
        (error) TRYAGAIN Multiple keys request during rehashing of slot
        > GETDEL {b}kept
        "2"
        > GET {b}kept
        (error) ASK 3300 there:2
        "#,
    );
}

#[test]
fn asking_lasts_for_one_command() {
    let mut cli = node(Mode::default().with(Is::Asking, true));
    lay_out(&mut cli, |layout| _ = layout.importing.insert(15495));
    assert_eq!(cli.raw(&[b"SET", b"a", b"1"]), b"+OK\r\n");
    cli.check(
        r#"
        > GET a
        (error) MOVED 15495 there:2
        other> MGET a {a}missing
        (error) TRYAGAIN Multiple keys request during rehashing of slot
        "#,
    );
}

#[test]
fn waiters_and_listeners_are_sent_after_their_slot() {
    let mut cli = node(Mode::default());
    cli.check(
        r#"
        waiter> BLPOP b 0
        stayer> BLPOP c 0
        listener> SSUBSCRIBE b
        ["ssubscribe", "b", (integer) 1]
        "#,
    );
    lay_out(&mut cli, |layout| {
        layout.runs = vec![(0..=4000, Owner::Other(endpoint(2))), (4001..=16383, Owner::Myself)];
    });
    cli.check(
        r#"
        waiter>
        (error) MOVED 3300 there:2
        stayer>
        listener>
        ["sunsubscribe", "b", (integer) 0]
        listener> GET c
        (nil)
        "#,
    );
}

#[test]
fn a_slot_lists_exactly_its_keys_as_they_come_and_go() {
    let (mut cli, mut random) = (node(Mode::default()), fastrand::Rng::with_seed(1));
    let mut kept = [BTreeSet::new(), BTreeSet::new()];
    for round in 0..12_000 {
        // The first slot grows past the size at which its list is split.
        let which = usize::from(round % 20 == 0);
        let key = format!("{{{}}}{}", ["b", "c"][which], random.u32(..20_000));
        if random.u8(..4) > 0 {
            cli.raw(&[b"SET", key.as_bytes(), b"1"]);
            kept[which].insert(key);
        } else {
            cli.raw(&[b"DEL", key.as_bytes()]);
            kept[which].remove(&key);
        }
    }
    for (slot, kept) in [3300, 7365].into_iter().zip(&kept) {
        let (count, mut listed) = cli.task(move |db| {
            let names = db.keys_in_slot(slot).map(|key| key.escape_ascii().to_string());
            (db.count_keys_in_slot(slot), names.collect::<Vec<_>>())
        });
        listed.sort();
        assert!(count == kept.len() && listed.iter().eq(kept));
    }

    let (mut cursor, mut scanned) = ("0".to_string(), Vec::new());
    while let reply = cli.call(format!("CLUSTERSCAN {cursor} COUNT 100"))
        && !reply.contains("MOVED 8192 ")
    {
        let mut words = reply.split('"').skip(1).step_by(2).map(String::from);
        cursor = words.next().unwrap();
        scanned.extend(words);
    }
    scanned.sort();
    assert!(scanned.iter().eq(kept.iter().flatten()));

    cli.task(|db| db.delete_slot(3300));
    assert_eq!(cli.call("DBSIZE"), format!("(integer) {}", kept[1].len()));
}

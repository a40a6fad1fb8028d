use std::time::{Duration, Instant};

use shardwell_rig::{Client, Peer, wait_until};

use crate::start;

fn row(admin: &mut Client, id: i64) -> String {
    admin.call(format!("CLIENT LIST ID {id}")).text()
}

#[test]
fn hello_names_the_server_as_clients_expect() {
    let server = start("--requirepass secret");
    let mut client = server.client();
    assert!(client.call("HELLO 3").is_error("NOAUTH"));
    assert!(client.call("HELLO 3 AUTH default wrong SETNAME early").is_error("WRONGPASS"));
    let hello = client.call("HELLO 3 AUTH default secret SETNAME app");
    assert_eq!(*hello.field("server"), "redis");
    assert_eq!(*hello.field("version"), "8.8.0");
    assert_eq!(*hello.field("proto"), 3);
    assert_eq!(client.call("CLIENT GETNAME"), "app");
    assert_eq!(client.info("redis_version").unwrap(), "8.8.0");
    assert_eq!(client.info("shardwell_version").unwrap(), env!("CARGO_PKG_VERSION"));

    assert_eq!(client.call("RESET"), "RESET");
    assert!(client.call("GET k").is_error("NOAUTH"));
}

#[test]
fn reset_returns_a_connection_to_its_first_state() {
    let server = start("");
    let mut client = server.client().resp3();
    client.pipeline(["SELECT 3", "CLIENT SETNAME a", "CLIENT TRACKING ON", "CLIENT NO-TOUCH ON"]);
    client.pipeline(["CLIENT NO-EVICT ON", "SUBSCRIBE news", "MULTI"]);
    assert_eq!(client.call("RESET"), "RESET");
    let info = client.call("CLIENT INFO").text();
    for field in [" name= ", " flags=N ", " db=0 ", " sub=0 ", " multi=-1 ", " resp=2 "] {
        assert!(info.contains(field), "{field} is not in {info}");
    }
}

#[test]
fn client_list_shows_and_kill_ends_the_clients_of_every_thread() {
    let server = start("");
    let mut admin = server.client();
    let mut others: Vec<_> = (0..8).map(|_| server.client()).collect();
    let ids: Vec<_> = others.iter_mut().map(|other| other.call("CLIENT ID").int()).collect();
    others[0].call("SUBSCRIBE a");
    others[1].send("BLPOP queue 0");
    others[2].pipeline(["SELECT 5", "WATCH k", "MULTI", "GET k"]);
    wait_until("BLPOP blocks", || row(&mut admin, ids[1]).contains(" flags=b "));
    assert!(row(&mut admin, ids[0]).contains(" flags=P db=0 sub=1 "));
    assert!(row(&mut admin, ids[2]).contains(" flags=x db=5 sub=0 psub=0 ssub=0 multi=1 watch=1 "));
    assert_eq!(admin.call("CLIENT LIST").text().lines().count(), 9);
    assert_eq!(admin.call("CLIENT LIST TYPE pubsub").text().lines().count(), 1);

    assert_eq!(admin.call("CLIENT KILL TYPE pubsub"), 1);
    assert_eq!(admin.call("CLIENT KILL MAXAGE 1000"), 0);
    assert_eq!(admin.call("CLIENT KILL USER default"), 7);
    assert_eq!(admin.info_int("connected_clients"), 1);
    assert_eq!(admin.call("RPUSH queue job"), 1);
    assert_eq!(admin.call("LLEN queue"), 1, "a killed client takes nothing");
    assert!(others.iter_mut().all(Client::is_closed));

    assert_eq!(admin.call("CLIENT KILL SKIPME no"), 1);
    assert!(admin.is_closed());
}

#[test]
fn client_text_cannot_break_out_of_a_row_or_a_monitor_line() {
    let server = start("");
    let (mut client, mut monitor) = (server.client(), server.client());
    for text in ["a b", "a\nid=9", "\u{e9}"] {
        assert!(client.command(&["CLIENT", "SETNAME", text]).is_error("ERR Client names cannot"));
        assert!(client.command(&["HELLO", "2", "SETNAME", text]).is_error("ERR Client names"));
        assert!(client.command(&["CLIENT", "SETINFO", "LIB-VER", text]).is_error("ERR LIB-VER"));
    }
    monitor.must("MONITOR");
    client.command(&[&b"ECHO"[..], b"\"\r\n+x\\\x07\xff'"]);
    assert!(monitor.read().text().ends_with(r#"] "ECHO" "\"\r\n+x\\\a\xff'""#));
}

#[test]
fn unblock_ends_a_wait_as_a_timeout_or_with_an_error() {
    let server = start("");
    let (mut admin, mut waiter) = (server.client(), server.client());
    let id = waiter.call("CLIENT ID").int();
    assert_eq!(admin.call(format!("CLIENT UNBLOCK {id}")), 0);
    waiter.send("BLPOP a b 0");
    wait_until("it is unblocked", || admin.call(format!("CLIENT UNBLOCK {id}")) == 1);
    assert!(waiter.read().is_null());
    waiter.send("BLPOP a 0");
    wait_until("it is unblocked", || admin.call(format!("CLIENT UNBLOCK {id} ERROR")) == 1);
    assert!(waiter.read().is_error("UNBLOCKED"));
}

#[test]
fn a_pause_holds_writes_until_it_is_lifted_or_runs_out() {
    let server = start("");
    let (mut admin, mut writer) = (server.client(), server.client());
    admin.must("CLIENT PAUSE 600000 WRITE");
    writer.send("SET k v");
    wait_until("the write is held", || admin.info_int("blocked_clients") == 1);
    assert!(admin.call("GET k").is_null());
    admin.must("CLIENT UNPAUSE");
    assert_eq!(writer.read(), "OK");

    let began = Instant::now();
    admin.must("CLIENT PAUSE 150");
    assert_eq!(writer.call("GET k"), "v");
    assert!(began.elapsed() >= Duration::from_millis(149));
}

#[test]
fn replies_can_be_skipped_or_switched_off() {
    let server = start("");
    let mut client = server.client();
    client.send_raw(b"CLIENT REPLY SKIP\r\nINCR n\r\nINCR n\r\n");
    assert_eq!(client.read(), 2);
    client.send_raw(
        b"CLIENT REPLY OFF\r\nINCR n\r\nCLIENT REPLY SKIP\r\nCLIENT REPLY ON\r\nGET n\r\n",
    );
    assert_eq!(client.read(), "OK");
    assert_eq!(client.read(), "3");
}

#[test]
#[ignore = "needs a peer"]
fn odd_requests_get_the_replies_of_redis() {
    let servers = [start(""), Peer::Redis88.start("--enable-debug-command yes")];
    let lines = include_str!("requests.txt").lines();
    let mut differences = Vec::new();
    for hello in ["HELLO 2", "HELLO 3"] {
        let [mut ours, mut theirs] = servers.each_ref().map(|server| server.client());
        for line in [hello].into_iter().chain(lines.clone()) {
            let replies = (ours.call(line), theirs.call(line));
            if line != hello && replies.0 != replies.1 {
                differences.push(format!("{line}: {replies:?}"));
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn a_clients_commands_include_those_of_its_scripts() {
    let server = start("");
    let mut client = server.client();
    client.command(&["EVAL", "redis.call('PING') redis.call('GET', 'a')", "0"]);
    assert!(client.call("CLIENT INFO").text().contains(" tot-cmds=3 "));
}

#[test]
fn list_and_kill_take_the_same_filters() {
    let server = start("");
    let mut admin = server.client();
    let setups = [
        ["CLIENT SETNAME web", "SELECT 1"],
        ["CLIENT SETNAME job", "CLIENT CAPA redirect"],
        ["CLIENT SETINFO LIB-NAME py", "MULTI"],
    ];
    let mut others = setups.map(|_| server.client());
    let ids = others.each_mut().map(|other| other.call("CLIENT ID").int());
    others.iter_mut().zip(setups).for_each(|(other, lines)| _ = other.pipeline(lines));
    let cases: [(&str, &[usize]); 7] = [
        ("NAME web", &[0]),
        ("NOT-DB 1 NOT-CAPA r", &[2]),
        ("CAPA r IP 127.0.0.1", &[1]),
        ("FLAGS x LIB-NAME py", &[2]),
        ("FLAGS N NOT-NAME job", &[0]),
        (&format!("NOT-ID {} {} TYPE normal", ids[0], ids[2]), &[1]),
        ("IDLE 100", &[]),
    ];
    for (filter, expected) in cases {
        let listed = admin.must(format!("CLIENT LIST {filter} SKIPME yes")).text();
        let listed = Vec::from_iter(listed.lines().map(|line| line.split(' ').next().unwrap()));
        assert_eq!(
            listed,
            Vec::from_iter(expected.iter().map(|at| format!("id={}", ids[*at]))),
            "{filter}"
        );
    }
    assert_eq!(admin.call("CLIENT KILL NOT-NAME web"), 2);
    assert_eq!(others[0].call("PING"), "PONG");
}

#[test]
fn a_row_counts_bytes_and_finished_commands() {
    let server = start("");
    let (mut admin, mut client) = (server.client(), server.client());
    let id = client.call("CLIENT ID").int();
    client.pipeline(["MSET a 1 b 2 c 3", "GET a"]);
    client.send("BLPOP queue 0");
    wait_until("it blocks", || row(&mut admin, id).contains(" flags=b "));
    let counts = format!(" tot-net-in=133 tot-net-out={} tot-cmds=3 ", 15 + id.to_string().len());
    assert!(row(&mut admin, id).contains(&counts), "{}", row(&mut admin, id));
}

#[test]
fn a_replica_redirects_the_clients_that_ask_for_it() {
    let (primary, replica) = (start(""), start(""));
    let (mut plain, mut capable, mut blocked) =
        (replica.client(), replica.client(), replica.client());
    blocked.must("CLIENT CAPA redirect");
    blocked.send("BLPOP queue 0");
    wait_until("it blocks", || plain.info_int("blocked_clients") == 1);
    plain.must(format!("REPLICAOF 127.0.0.1 {}", primary.port()));
    let redirect = format!("REDIRECT 127.0.0.1:{}", primary.port());
    assert!(blocked.read().is_error(&redirect));
    assert!(plain.call("SET k v").is_error("READONLY"));

    let replies = capable.pipeline(["CLIENT CAPA other redirect", "GET k", "SET k v", "PING"]);
    assert!(replies[1].is_error(&redirect) && replies[2].is_error(&redirect));
    assert_eq!(replies[3], "PONG");
    let replies = capable.pipeline(["READONLY", "EXISTS k", "SET k v"]);
    assert!(replies[1] == 0 && replies[2].is_error(&redirect));
    plain.must("REPLICAOF NO ONE");
    capable.must("SET k v");
}

#[test]
fn only_an_import_source_sees_expired_keys() {
    let server = start("");
    let (mut source, mut other) = (server.client(), server.client());
    assert!(source.call("CLIENT IMPORT-SOURCE ON").is_error("ERR Server is not in import mode"));
    source.must("CONFIG SET import-mode yes");
    source.must("CLIENT IMPORT-SOURCE ON");
    source.pipeline(["SET k 1 PXAT 1", "HSET h a 1 b 2", "HPEXPIREAT h 1 FIELDS 1 a"]);
    assert!(other.call("GET k").is_null() && other.call("HLEN h") == 1);
    assert!(source.call("INCR k") == 2 && source.call("HLEN h") == 2);
    assert_eq!(source.call("KEYS k"), ["k"]);
    source.must("CONFIG SET import-mode no");
    wait_until("the key expires", || other.call("DBSIZE") == 1);
}

//! Logins and permissions, as clients meet them.

use std::collections::BTreeSet;
use std::fs;

use shardwell_rig::{Client, Launch, Peer, Server, Value, wait_until};

const BINARY: &str = env!("CARGO_BIN_EXE_shardwell");

fn start(flags: &str) -> Server {
    Server::start(BINARY, &format!("--shards 3 {flags}"))
}

/// Creates a user with these rules, and connects as that user.
fn user(server: &Server, name: &str, rules: &str) -> Client {
    let mut client = server.client();
    client.must(format!("ACL SETUSER {name} on >secret {rules}"));
    client.must(format!("AUTH {name} secret"));
    client
}

#[track_caller]
fn assert_denied(client: &mut Client, line: &str) {
    let reply = client.call(line);
    assert!(reply.is_error("NOPERM"), "{line}: {reply:?}");
}

#[test]
fn a_password_guards_new_connections_only() {
    let server = start("");
    let mut old = server.client();
    assert!(old.call("AUTH x").is_error("ERR AUTH <password> called without any password"));
    old.must("CONFIG SET requirepass secret");
    assert_eq!(old.call("PING"), "PONG");

    let mut new = server.client();
    let replies = new.pipeline(["SET k 1", "AUTH wrong", "GET k", "AUTH secret", "INCR k"]);
    assert!(replies[0].is_error("NOAUTH") && replies[1].is_error("WRONGPASS"));
    assert!(replies[2].is_error("NOAUTH"));
    assert_eq!(replies[4], 1);
    new.must("RESET");
    assert!(new.call("GET k").is_error("NOAUTH"));

    old.must("CONFIG SET requirepass ''");
    assert_eq!(new.call("GET k"), "1");
}

#[test]
fn keys_need_the_right_that_the_command_uses() {
    let server = start("");
    let mut client = user(&server, "app", "+@all %R~r* %W~w* ~both*");
    for allowed in
        ["GET r", "SET w 1", "SET w get", "COPY r w", "EXISTS r w", "BITFIELD r GET u4 0"]
    {
        client.must(allowed);
    }
    for denied in [
        "GET w",
        "SET r 1",
        "SET w 1 GET",
        "INCR w",
        "COPY w r",
        "MGET r both other",
        "BITFIELD r SET u4 0 1",
        "BITFIELD w SET u4 0 1",
        "ZUNIONSTORE w 2 r other",
        "SORT r STORE other",
        "XREAD STREAMS r other 0 0",
    ] {
        assert_denied(&mut client, denied);
    }
    assert!(client.call("SORT r GET other*").is_error("ERR GET option of SORT denied"));
}

#[test]
fn one_selector_must_allow_the_whole_command() {
    let server = start("");
    let mut client = user(&server, "app", "+mget ~a (+mget +set ~b)");
    client.must("SET b 1");
    client.must("MGET a");
    assert_denied(&mut client, "MGET a b");
    assert_denied(&mut client, "SET a 1");
}

#[test]
fn rules_hold_inside_transactions_and_scripts_and_for_waiters() {
    let server = start("");
    let mut admin = server.client();
    let mut client = user(&server, "app", "+@all ~mine*");
    assert!(
        client.call("EVAL \"return redis.call('SET', 'other', 1)\" 0").is_error("ERR ACL failure")
    );

    client.pipeline(["MULTI", "SET mine 1"]);
    admin.must("ACL SETUSER app -set");
    assert!(client.call("EXEC")[0].is_error("NOPERM"));

    client.send("BLPOP mine:list 0");
    wait_until("the client waits", || admin.info_int("blocked_clients") == 1);
    admin.must("ACL SETUSER app resetkeys");
    admin.must("RPUSH mine:list x");
    assert!(client.read().is_error("NOPERM"));
    assert_eq!(admin.call("KEYS *"), ["mine:list"]);

    let log = admin.call("ACL LOG");
    let contexts: Vec<_> = log.items().iter().map(|entry| entry.field("context").text()).collect();
    assert_eq!(contexts, ["toplevel", "multi", "lua"]);
}

#[test]
fn a_pipelined_login_does_not_reach_back() {
    let server = start("");
    let mut client = user(&server, "app", "+@all ~mine*");
    let script = "EVAL \"return redis.call('SET', 'other', 1)\" 0";
    for _ in 0..50 {
        let replies = client.pipeline([script, "AUTH default x", script, "AUTH app secret"]);
        assert!(replies[0].is_error("ERR ACL failure"));
        assert_eq!(replies[2], "OK");
    }
}

#[test]
fn losing_a_channel_or_the_user_closes_the_connection() {
    let server = start("");
    let mut admin = server.client();
    let mut subscriber = user(&server, "app", "+@all &news.* &sport");
    let mut idle = user(&server, "app", "");
    assert_denied(&mut subscriber, "PSUBSCRIBE news.a*");
    subscriber.must("SUBSCRIBE news.a");

    admin.must("ACL SETUSER app resetchannels &news.*");
    assert_eq!(admin.call("PUBLISH news.a 1"), 1);
    subscriber.read();
    admin.must("ACL SETUSER app resetchannels");
    admin.must("PUBLISH news.a 2");
    assert!(subscriber.try_read().is_err());

    assert_eq!(idle.call("ACL DELUSER app nobody"), 1);
    assert!(idle.is_closed());
}

#[test]
fn a_refused_rule_changes_nothing() {
    let server = start("");
    let mut admin = server.client();
    admin.must("ACL SETUSER app +get");
    let before = admin.call("ACL LIST");
    for bad in ["+nope", "'~a b'", "'&a\nb'", "'+get|a b'", "(+get", "(~a))", "#abc", "<gone"] {
        assert!(admin.call(format!("ACL SETUSER app on {bad}")).is_error("ERR"), "{bad}");
    }
    assert!(admin.command(&["ACL", "SETUSER", "a\nb"]).is_error("ERR Usernames"));
    assert_eq!(admin.call("ACL LIST"), before);
}

#[test]
fn users_survive_a_restart_in_either_kind_of_file_without_their_passwords() {
    let dir = tempfile::tempdir().unwrap();
    let (conf, acl) = (dir.path().join("a.conf"), dir.path().join("users.acl"));
    fs::write(&acl, "\u{feff}# Users\r\nuser\told on\r\n").unwrap();
    for (text, save, file) in [
        ("user old on".into(), "CONFIG REWRITE", &conf),
        (format!("aclfile {}", acl.display()), "ACL SAVE", &acl),
    ] {
        fs::write(&conf, text).unwrap();
        let mut server = Launch::new(BINARY).config(&conf).start();
        let mut client =
            user(&server, "app", r#"+@all -@hash +hget %RW~* ~x (%R~a '&"\é' +select|0)"#);
        client.must(save);
        let users = client.call("ACL LIST");
        assert_eq!(users.items().len(), 3);
        assert!(!String::from_utf8_lossy(&fs::read(file).unwrap()).contains("secret"));
        server.restart();
        assert_eq!(server.client().call("ACL LIST"), users);
    }
}

#[test]
fn a_faulty_acl_file_is_named_and_not_applied() {
    let dir = tempfile::tempdir().unwrap();
    let acl = dir.path().join("users.acl");
    fs::write(&acl, "user a on\n").unwrap();
    let mut server = start(&format!("--aclfile {}", acl.display()));
    fs::write(&acl, "user b on\nuser c +nope\n").unwrap();

    let mut admin = server.client();
    assert!(admin.call("ACL LOAD").is_error("ERR"));
    assert_eq!(admin.call("ACL USERS"), ["a", "default"]);
    let log = server.try_restart().unwrap_err();
    assert!(log.contains("users.acl:2: Error in applying operation '+nope'"), "{log}");
    for (rules, shown) in [("allkyes", "'allkyes'"), ("<hunter2", "'<...'"), ("(~a", "'(~a'")] {
        fs::write(&acl, format!("user c on {rules}\n")).unwrap();
        let log = server.try_restart().unwrap_err();
        assert!(log.contains(shown) && !log.contains("hunter2"), "{log}");
    }
}

#[test]
fn passwords_stay_out_of_the_slow_log_the_monitor_and_the_log() {
    let server = start("--slowlog-log-slower-than 0 --loglevel debug");
    let (mut admin, mut monitor) = (server.client(), server.client());
    monitor.must("MONITOR");
    admin.pipeline([
        "ACL SETUSER app on >hunter2 +@all",
        "AUTH app hunter2",
        "HELLO 2 AUTH app hunter2",
        "AUTH nobody hunter2",
        "CONFIG SET masterauth hunter2",
        "CONFIG SET timeout 0 requirepass hunter2",
        "ECHO done",
    ]);
    let mut seen =
        format!("{:?}{:?}{}", admin.call("SLOWLOG GET 99"), admin.call("ACL LOG"), server.log());
    while !seen.ends_with("\"done\"") {
        seen += &monitor.read().text();
    }
    assert!(!seen.contains("hunter2"), "{seen}");
}

fn names(list: &Value) -> BTreeSet<String> {
    list.items().iter().map(|name| name.text().to_string()).collect()
}

#[test]
#[ignore = "needs a peer"]
fn categories_hold_the_same_commands_as_in_redis() {
    let (ours, redis) = (start(""), Peer::Redis88.start(""));
    let (mut ours, mut redis) = (ours.client(), redis.client());
    let all = |client: &mut Client| {
        &names(&client.call("ACL CAT fast")) | &names(&client.call("ACL CAT slow"))
    };
    let shared = &all(&mut ours) & &all(&mut redis);
    assert_eq!(ours.call("ACL CAT"), redis.call("ACL CAT"));

    let mut differences = Vec::new();
    for category in names(&redis.call("ACL CAT")) {
        let line = format!("ACL CAT {category}");
        let odd = &(&names(&ours.call(&line)) ^ &names(&redis.call(&line))) & &shared;
        differences.extend(odd.iter().map(|command| format!("{command} @{category}")));
    }
    assert!(differences.is_empty(), "{differences:?}");
}

#[test]
#[ignore = "needs a peer"]
fn generated_commands_need_the_same_key_rights_as_in_redis() {
    let (ours, redis) = (start(""), Peer::Redis88.start(""));
    let (mut ours, mut redis) = (ours.client(), redis.client());
    let commands =
        shardwell_rig::Generator::new(7).blocking(true).random(true).scripts(true).batch(20_000);
    let mut differences = std::collections::BTreeMap::new();
    for keys in ["resetkeys", "%R~*", "%W~*"] {
        let dry_run = |command: &Vec<Vec<u8>>| {
            [shardwell_rig::words("ACL DRYRUN app"), command.clone()].concat()
        };
        let runs: Vec<_> = commands.iter().map(dry_run).collect();
        let [our_verdicts, verdicts] = [&mut ours, &mut redis].map(|client| {
            client.must(format!("ACL SETUSER app reset +@all {keys}"));
            client.commands(&runs)
        });
        for ((command, our_verdict), verdict) in commands.iter().zip(our_verdicts).zip(verdicts) {
            // Redis overlooks the key of a PFMERGE without sources, and it does not matter which
            // error a malformed command gets.
            let is_overlooked = command.len() == 2 && command[0].eq_ignore_ascii_case(b"PFMERGE");
            if (our_verdict == "OK") != (verdict == "OK")
                && !is_overlooked
                && !redis.command(command).is_error("ERR")
            {
                let shown = format!("{keys} {}: {our_verdict:?}", shardwell_rig::show(command));
                differences.entry(command[0].to_ascii_lowercase()).or_insert(shown);
            }
        }
    }
    assert!(differences.is_empty(), "{:#?}", differences.values());
}

#[test]
fn a_user_reaches_no_other_database_by_any_route() {
    let server = start("");
    let mut client = user(&server, "tenant", "+@all ~* db=1,2");
    client.must("PING");
    for line in ["GET k", "DBSIZE", "WATCH k", "MOVE k 1", "COPY k j DB 1", "SELECT 3"] {
        assert_denied(&mut client, line);
    }
    client.pipeline(["SELECT 1", "SET k v", "COPY k DB DB 2", "SWAPDB 1 2"]);
    assert_eq!(client.call("GET DB"), "v");
    for line in ["MOVE DB 0", "COPY DB j DB 2 REPLACE DB 0", "SWAPDB 1 0", "FLUSHALL"] {
        assert_denied(&mut client, line);
    }
    assert!(client.call("SELECT 99").is_error("ERR DB index is out of range"));
    assert!(client.call(r#"EVAL "redis.call('SELECT', 0)" 0"#).is_error("ERR ACL failure"));
    assert_eq!(client.info_int("acl_access_denied_db"), 11);
    assert_eq!(*client.call("ACL LOG 1")[0].field("reason"), "database");

    // Each queued command is judged in the database that it will run in.
    let mut client = user(&server, "split", "(db=0 +@all -get ~*) (db=1 +@all -set ~*)");
    let replies = client.pipeline(["MULTI", "SET k 1", "SELECT 1", "GET DB", "EXEC"]);
    assert_eq!(replies[4], ["OK", "OK", "v"]);
    assert!(client.pipeline(["MULTI", "SELECT 0", "GET k", "EXEC"])[2].is_error("NOPERM"));
    assert_eq!(client.pipeline(["MULTI", "GET DB", "EXEC"])[2], ["v"]);

    let mut admin = server.client();
    assert_eq!(*admin.call("ACL GETUSER tenant").field("databases"), "db=1,2");
    admin.must("ACL SETUSER tenant resetpass resetdbs");
    assert!(admin.call("ACL LIST")[2].text().ends_with(" resetdbs +@all"));
}

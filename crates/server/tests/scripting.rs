//! What scripts need of a whole server: clocks, other clients, users, roles and the log.

use shardwell_rig::{Client, Server, free_port, wait_until};

fn start(flags: &str) -> Server {
    Server::start(env!("CARGO_BIN_EXE_shardwell"), flags)
}

fn wait_until_busy(client: &mut Client) {
    wait_until("the script is busy", || client.call("PING").is_error("BUSY"));
}

fn load(name: &str, body: &str) -> String {
    format!(
        "FUNCTION LOAD \"#!lua name=l\nredis.register_function('{name}', function() {body} end)\""
    )
}

const SPIN: &str = "while true do pcall(function() while true do end end) end";

#[test]
fn a_runaway_script_or_function_is_killed_by_its_own_command() {
    for shards in [1, 4] {
        let server = start(&format!("--shards {shards} --busy-reply-threshold 10"));
        let (mut runner, mut admin) = (server.client(), server.client());
        admin.must(load("spin", SPIN));
        assert!(admin.call("SCRIPT KILL").is_error("NOTBUSY"));
        for (call, own, other) in [
            (format!("EVAL '{SPIN}' 0"), "SCRIPT", "FUNCTION"),
            ("FCALL spin 0".into(), "FUNCTION", "SCRIPT"),
        ] {
            runner.send(call);
            wait_until_busy(&mut admin);
            assert!(server.client().call("GET k").is_error("BUSY"));
            assert!(admin.call(format!("{other} KILL")).is_error("BUSY"));
            if own == "FUNCTION" {
                let stats = admin.call("FUNCTION STATS");
                assert_eq!(*stats.field("running_script").field("command"), ["FCALL", "spin", "0"]);
            }
            assert_eq!(admin.call(format!("{own} KILL")), "OK");
            assert!(runner.read().is_error("ERR Script killed by user"));
            assert_eq!(runner.call("SET k 1"), "OK");
        }
    }
}

#[test]
fn only_a_shutdown_stops_a_script_that_has_written() {
    let mut server = start("--shards 2 --busy-reply-threshold 10");
    let (mut runner, mut admin) = (server.client(), server.client());
    runner.send(format!(r#"EVAL "redis.call('SET', 'k', 1) {SPIN}" 0"#));
    wait_until_busy(&mut admin);
    assert!(admin.call("SCRIPT KILL").is_error("UNKILLABLE"));
    admin.send("SHUTDOWN NOSAVE");
    assert!(server.wait_exit().success());
}

#[test]
fn shutdown_nosave_overtakes_a_shutdown_that_waits_for_a_script() {
    let mut server = start("--shards 2 --busy-reply-threshold 10");
    let (mut runner, mut admin) = (server.client(), server.client());
    runner.send(format!("EVAL '{SPIN}' 0"));
    wait_until_busy(&mut admin);
    server.signal("TERM");
    wait_until("the shutdown has begun", || server.log().contains("Shutting down"));
    admin.send("SHUTDOWN NOSAVE");
    assert!(server.wait_exit().success());
}

#[test]
fn shutdown_nosave_may_come_before_a_script_is_busy() {
    let mut server = start("--shards 2 --spread-connections yes --busy-reply-threshold 300");
    let (mut runner, mut admin) = (server.client(), server.client());
    runner.send(format!(r#"EVAL "redis.log(redis.LOG_WARNING, 'spinning') {SPIN}" 0"#));
    wait_until("the script runs", || server.log().contains("spinning"));
    admin.send("SHUTDOWN NOSAVE");
    assert!(server.wait_exit().success());
}

#[test]
fn a_library_that_never_finishes_loading_is_refused() {
    let server = start("--shards 1");
    let reply = server.client().call("FUNCTION LOAD '#!lua name=l\nwhile true do end'");
    assert!(reply.is_error("ERR Error registering functions: ERR FUNCTION LOAD timeout"));
}

#[test]
fn a_script_may_do_only_what_its_user_may() {
    let server = start("--shards 2");
    let mut client = server.client();
    client.must("ACL SETUSER app on nopass +@scripting +get ~app:*");
    client.must("AUTH app x");
    assert!(client.call(r#"EVAL "return redis.call('GET', 'app:1')" 0"#).is_null());
    assert_eq!(
        client.call(r#"EVAL "return redis.pcall('GET', 'secret').err" 0"#),
        "ERR ACL failure in script: No permissions to access a key"
    );
    let check = |command| format!(r#"EVAL "return redis.acl_check_cmd({command})" 0"#);
    assert_eq!(client.call(check("'GET', 'app:1'")), 1);
    assert!(client.call(check("'SET', 'app:1', 1")).is_null());
}

#[test]
fn flags_decide_what_runs_on_a_replica() {
    let server = start("--shards 2");
    let mut client = server.client();
    client.must(format!("REPLICAOF 127.0.0.1 {}", free_port()));
    let mut eval = |script: &str| client.call(format!("EVAL \"{script}\" 0"));
    assert_eq!(eval("return 1"), 1);
    assert!(eval("redis.call('SET', 'k', 1)").is_error("READONLY"));
    assert!(eval("#!lua\nreturn 1").is_error("READONLY"));

    server.client().must("CONFIG SET replica-serve-stale-data no");
    assert!(eval("return 1").is_error("MASTERDOWN"));
    assert!(eval("#!lua flags=no-writes\nreturn 1").is_error("MASTERDOWN"));
    assert_eq!(eval("#!lua flags=no-writes,allow-stale\nreturn redis.call('ECHO', 'hi')"), "hi");
    let read = eval("#!lua flags=no-writes,allow-stale\nredis.call('GET', 'k')");
    assert!(read.is_error("ERR Can not execute the command on a stale replica"));
}

#[test]
fn functions_and_their_writes_survive_a_crash_and_reach_a_replica() {
    let mut primary = start("--shards 4 --appendonly yes --appendfsync always");
    let body = "for i = 1, 9 do redis.call('INCR', 'k' .. i) end";
    let mut client = primary.client();
    client.must(load("bump", body));
    client.must("FCALL bump 0");
    primary.kill();
    primary.restart();
    primary.client().must("FCALL bump 0");

    let replica = start(&format!("--shards 3 --replicaof 127.0.0.1 {}", primary.port()));
    let mut client = replica.client();
    wait_until("the replica has the data", || client.call("GET k9") == "2");
    client.must("REPLICAOF NO ONE");
    client.must("FCALL bump 0");
    assert_eq!(client.call("MGET k1 k9"), ["3", "3"]);
}

#[test]
fn a_script_chooses_where_its_effects_go() {
    let mut primary = start("--shards 2 --appendonly yes --appendfsync always");
    let replica = start(&format!("--shards 1 --replicaof 127.0.0.1 {}", primary.port()));
    let mut reader = replica.client();
    wait_until("the link is up", || reader.info("master_link_status").as_deref() == Some("up"));
    let script = "for _, to in ipairs{'ALL', 'AOF', 'REPLICA', 'NONE'} do \
                  redis.set_repl(redis['REPL_' .. to]) redis.call('SADD', 'seen', to) end";
    primary.client().pipeline([&format!("EVAL \"{script}\" 0"), "SADD seen later"]);

    wait_until("the replica has it all", || reader.call("SISMEMBER seen later") == 1);
    assert_eq!(reader.call("SORT_RO seen ALPHA"), ["ALL", "REPLICA", "later"]);
    primary.kill();
    primary.restart();
    assert_eq!(primary.client().call("SORT_RO seen ALPHA"), ["ALL", "AOF", "later"]);
}

#[test]
fn a_subscribers_output_limit_holds_within_a_script() {
    let server = start("--shards 2");
    let (mut flooded, mut spared, mut client) = (server.client(), server.client(), server.client());
    client.must("CONFIG SET client-output-buffer-limit 'pubsub 1mb 0 0'");
    flooded.must("SUBSCRIBE flood");
    spared.must("SUBSCRIBE calm");
    let script = "local message, sent = ('x'):rep(100000), 0 \
                  for _ = 1, 100 do sent = sent + redis.call('PUBLISH', 'flood', message) end \
                  return {sent, redis.call('PUBLISH', 'calm', 'hi')}";
    let sent = client.command(&["EVAL", script, "0"]);
    assert_eq!(sent.items().iter().map(|count| count.int()).collect::<Vec<_>>(), [11, 1]);
    assert_eq!(spared.read(), ["message", "calm", "hi"]);
    assert!(flooded.is_closed());
    assert_eq!(client.info_int("client_output_buffer_limit_disconnections"), 1);
}

#[test]
fn confined_scripts_are_busy_side_by_side_and_one_kill_stops_them_all() {
    let server = start("--shards 2 --spread-connections yes --busy-reply-threshold 1000");
    let (mut runners, mut admin) = ([server.client(), server.client()], server.client());
    let keys = ["shard0", "shard1"].map(|shard| {
        (0..).find(|key| {
            admin.pipeline(["FLUSHALL", &format!("SET {key} 1")]);
            admin.info(shard).unwrap().starts_with("keys=1")
        })
    });
    let digest = admin.must(format!("SCRIPT LOAD '{SPIN}'")).text();
    for (runner, key) in runners.iter_mut().zip(keys) {
        runner.send(format!("EVALSHA {digest} 1 {}", key.unwrap()));
    }
    wait_until("both are busy", || server.log().matches("Clients get BUSY").count() == 2);
    assert_eq!(admin.call("SCRIPT KILL"), "OK");
    assert!(runners.iter_mut().all(|runner| runner.read().is_error("ERR Script killed by user")));
    assert_eq!(admin.call("PING"), "PONG");
}

#[test]
fn a_pipeline_sees_its_own_loads_and_flushes_on_every_shard() {
    let server = start("--shards 4");
    let mut client = server.client();
    let script = r#""return redis.call('INCR', KEYS[1])""#;
    let digest = client.must(format!("SCRIPT LOAD {script}")).text();
    for round in 1..=20 {
        let by_digest = |key: &str| format!("EVALSHA {digest} 1 {key}");
        let replies = client.pipeline([
            "SCRIPT FLUSH".into(),
            by_digest("never"),
            if round % 2 == 0 {
                format!("SCRIPT LOAD {script}")
            } else {
                format!("EVAL {script} 1 a")
            },
            by_digest("b"),
            by_digest("c"),
            "FUNCTION FLUSH".into(),
            load("f", "return 1"),
            "FCALL f 1 d".into(),
            "FUNCTION FLUSH".into(),
            load("f", "return redis.call('GET', 'b')"),
            "FCALL f 1 e".into(),
        ]);
        assert!(replies[1].is_error("NOSCRIPT"));
        assert_eq!([replies[3].int(), replies[4].int(), replies[7].int()], [round, round, 1]);
        assert_eq!(replies[10].text(), round.to_string());
    }
}

use crate::{LOGGING, SHARDWELL, await_snapshots, churn, content, export, files, run, start};
use shardwell_rig::{Generator, Launch, wait_until};

const LIBRARY: &str = "#!lua name=kept\nredis.register_function('seven', function() return 7 end)";

#[test]
fn the_log_restores_every_kind_of_write_with_any_number_of_shards() {
    let (mut server, mut generator) =
        (start(LOGGING), Generator::new(1).random(true).scripts(true));
    for shards in [3, 1, 5, 4] {
        if shards == 5 {
            server.client().must("BGREWRITEAOF");
        }
        let before = churn(&server, &mut generator);
        server.restart_with(&format!("{LOGGING} --shards {shards}"));
        content(&server).assert_same(&before);
    }
}

#[test]
fn a_snapshot_holds_the_moment_of_its_command() {
    let (mut server, mut generator) = (start("--shards 4"), Generator::new(2).random(true));
    for shards in [3, 4] {
        let before = churn(&server, &mut generator);
        let mut client = server.client();
        client.pipeline(["SET moment yes", "BGSAVE", "SET moment no", "FLUSHALL"]);
        await_snapshots(&mut client);
        assert_eq!(files(&server, "rdb").len(), 7 - shards);
        server.restart_with(&format!("--shards {shards}"));
        assert_eq!(server.client().call("GETDEL moment"), "yes");
        content(&server).assert_same(&before);
    }
}

#[test]
fn functions_survive_in_the_log_in_a_snapshot_and_in_an_export() {
    let mut server = start(LOGGING);
    server.client().command(&["FUNCTION", "LOAD", LIBRARY]);
    for _ in 0..2 {
        server.restart();
        assert_eq!(server.client().call("FCALL seven 0"), 7);
        let backup = export(&server);
        let copy = Launch::new(SHARDWELL).dir(backup.path()).start();
        assert_eq!(copy.client().call("FCALL seven 0"), 7);
        server.client().must("SAVE");
    }
}

#[test]
fn a_key_keeps_what_was_done_to_it_before_a_deadline_that_has_since_passed() {
    let mut server = start(LOGGING);
    let mut client = server.client();
    client.must("SET kept 1 PX 1500");
    client.must("SET gone 1 PX 1500");
    client.must("SAVE");
    let was_in_time = client.pipeline(["INCR kept", "INCR gone", "PERSIST kept"])[2] == 1;
    server.kill();
    std::thread::sleep(std::time::Duration::from_millis(1500));
    server.restart();
    if was_in_time {
        assert_eq!(server.client().call("GET kept"), "2");
        assert_eq!(server.client().call("RPUSH gone x"), 1);
        server.restart();
        assert_eq!(server.client().call("LLEN gone"), 1);
    }
}

#[test]
fn the_log_can_be_switched_on_and_off() {
    let mut server = start("--shards 2 --appendfsync always");
    let mut client = server.client();
    client.pipeline(["RPUSH l before", "CONFIG SET appendonly yes", "RPUSH l during"]);
    await_snapshots(&mut client);
    client.pipeline(["RPUSH l on", "CONFIG SET appendonly no", "RPUSH l off"]);
    assert!(server.terminate().success());
    server.restart_with("--appendonly yes");
    assert!(server.terminate().success());
    server.restart_with("--shards 2 --appendfsync always");
    assert_eq!(server.client().call("LRANGE l 0 -1"), ["before", "during", "on"]);

    let mut client = server.client();
    client.pipeline(["DEL l", "CONFIG SET appendonly yes"]);
    await_snapshots(&mut client);
    client.must("RPUSH l again");
    server.restart();
    assert_eq!(server.client().call("LRANGE l 0 -1"), ["again"]);
}

#[test]
fn enough_descriptors_to_run_are_enough_to_start_again() {
    let launch = Launch::new(SHARDWELL).wrapper("prlimit --nofile=64");
    let mut server = launch.flags(&format!("{LOGGING} --maxclients 4 --shards 7")).start();
    for starts in 1..=18 {
        assert_eq!(server.client().call("INCR starts"), starts);
        server.restart();
    }
}

#[test]
fn a_clean_stop_saves_as_the_rules_and_options_say() {
    for (flags, stop, is_kept) in [
        ("--save '900 1'", "", true),
        ("--save '900 1'", "SHUTDOWN NOSAVE", false),
        ("", "SHUTDOWN", false),
        ("", "SHUTDOWN SAVE", true),
        ("--appendonly yes --appendfsync no", "SHUTDOWN NOSAVE", true),
    ] {
        let mut server = start(flags);
        server.client().must("SET k v");
        match stop {
            "" => server.signal("TERM"),
            command => _ = server.client().try_call(command),
        }
        assert!(server.wait_exit().success());
        server.restart();
        assert_eq!(server.client().call("EXISTS k"), i64::from(is_kept), "{flags} {stop}");
    }
}

#[test]
fn snapshots_start_by_themselves() {
    let server = start("--save '1 2'");
    let mut client = server.client();
    client.must("MSET a 1 b 2");
    wait_until("the rule has saved", || client.info_int("rdb_changes_since_last_save") == 0);

    let server = start("--appendonly yes --auto-aof-rewrite-min-size 20kb");
    let mut client = server.client();
    client.pipeline((0..2000).map(|_| "INCR n"));
    wait_until("the log is short again", || {
        client.info_int("aof_rewrites") > 0 && client.info_int("aof_current_size") <= 20 << 10
    });
}

#[test]
fn a_server_that_was_full_loads_its_files() {
    let mut server = start(LOGGING);
    let mut client = server.client();
    client.pipeline((0..40).map(|n| format!("SETRANGE k{n} 100000 x")));
    client.must("SAVE");
    client.pipeline((40..80).map(|n| format!("SETRANGE k{n} 100000 x")));
    server.restart_with(&format!("{LOGGING} --maxmemory 1mb"));
    assert_eq!(server.client().call("DBSIZE"), 80);
}

#[test]
fn an_export_made_while_running_restores_and_is_left_untouched() {
    let server = start(LOGGING);
    let before = churn(&server, &mut Generator::new(3));
    let report = run(SHARDWELL, "check", &[server.dir()]).unwrap();
    assert!(report.contains(" keys, after "), "{report}");
    let backup = export(&server);
    let bytes = std::fs::read(backup.path().join("dump.rdb")).unwrap();

    let mut copy = Launch::new(SHARDWELL).dir(backup.path()).flags(LOGGING).start();
    content(&copy).assert_same(&before);
    copy.client().must("FLUSHALL");
    copy.restart();
    assert!(content(&copy).is_empty());
    assert_eq!(std::fs::read(backup.path().join("dump.rdb")).unwrap(), bytes);
}

#[test]
fn one_snapshot_runs_at_a_time_and_a_stop_takes_a_new_one() {
    let mut server = start("--shards 2 --rdb-key-save-delay 500000");
    let mut client = server.client();
    client.pipeline((0..10).map(|n| format!("SETRANGE k{n} 2000000 x")));
    assert_eq!(client.call("BGSAVE"), "Background saving started");
    assert!(client.call("BGSAVE").is_error("ERR") && client.call("SAVE").is_error("ERR"));
    assert_eq!(client.call("BGREWRITEAOF"), "Background append only file rewriting scheduled");
    client.pipeline(["SET late v", "CONFIG SET rdb-key-save-delay 0"]);
    _ = client.try_call("SHUTDOWN SAVE");
    assert!(server.wait_exit().success());
    server.restart();
    assert_eq!(server.client().call("DBSIZE"), 11);
}

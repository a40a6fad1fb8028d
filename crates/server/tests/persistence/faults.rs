use crate::{LOGGING, SHARDWELL, await_snapshots, files, run, start};
use shardwell_rig::{Launch, Server, wait_until};
use std::fs;

/// Stands in for a full disk: no file of the server can grow past this size.
fn limit_files(server: &Server, bytes: &str) {
    run("prlimit", &format!("--pid {} --fsize={bytes}:", server.pid()), &[]).unwrap();
}

/// A command whose value does not compress.
fn large_set(key: &str) -> [Vec<u8>; 3] {
    let mut rng = fastrand::Rng::with_seed(0);
    ["SET".into(), key.into(), (0..100_000).map(|_| rng.u8(..)).collect()]
}

#[test]
fn a_torn_tail_is_cut_for_good() {
    let mut server = start(&format!("{LOGGING} --shards 1"));
    for round in 1..=3 {
        server.client().must("MSET a kept b kept");
        assert_eq!(server.client().call("INCR n"), round);
        server.client().must("MSET a torn b torn");
        server.kill();
        let newest = files(&server, "aof").into_iter().max().unwrap();
        let bytes = fs::read(&newest).unwrap();
        fs::write(&newest, &bytes[..bytes.len() - 3]).unwrap();
        server.restart();
        assert_eq!(server.client().call("MGET a b"), ["kept", "kept"]);
        assert!(server.log().contains(&format!("{} is torn at offset", newest.display())));
        let aside = server
            .log()
            .rsplit_once("of the log aside, in ")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap()
            .to_owned();
        let tail = fs::read(fs::read_dir(aside).unwrap().next().unwrap().unwrap().path()).unwrap();
        assert_eq!([fs::read(&newest).unwrap(), tail].concat(), bytes[..bytes.len() - 3]);
    }
}

#[test]
fn damage_stops_the_start_until_it_is_cut_away() {
    let mut server = start(&format!("{LOGGING} --shards 1"));
    (0..10).for_each(|_| _ = server.client().must("INCR n"));
    assert!(run(SHARDWELL, "check --fix", &[server.dir()]).unwrap_err().contains("another server"));
    server.kill();
    let file = &files(&server, "aof")[0];
    let mut bytes = fs::read(file).unwrap();
    let middle = bytes.len() / 2;
    bytes[middle + 30] ^= 1;
    fs::write(file, &bytes).unwrap();

    let place = format!("{} at offset {middle}", file.display());
    let log = server.try_restart().unwrap_err();
    assert!(log.contains(&place) && log.contains("check --fix"), "{log}");
    assert!(run(SHARDWELL, "check", &[server.dir()]).unwrap_err().contains(&place));
    assert_eq!(fs::read(file).unwrap(), bytes);
    let report = run(SHARDWELL, "check --fix", &[server.dir()]).unwrap();
    assert!(report.contains("4 whole records, which follow a gap"), "{report}");
    server.restart();
    assert_eq!(server.client().call("GET n"), "5");

    server.kill();
    fs::write(file, [fs::read(file).unwrap(), vec![1; 99]].concat()).unwrap();
    assert!(server.try_restart().is_err());
    server.restart_with(&format!("{LOGGING} --aof-load-corrupt-tail-max-size 100"));
    assert_eq!(server.client().call("GET n"), "5");
}

#[test]
fn a_missing_shard_file_stops_the_start() {
    let mut server = start("--shards 4");
    server.client().must("SAVE");
    let file = &files(&server, "rdb")[2];
    fs::remove_file(file).unwrap();
    assert!(server.try_restart().unwrap_err().contains(&format!("{} is missing", file.display())));
}

#[test]
fn two_servers_cannot_share_a_directory() {
    let first = start(LOGGING);
    let second = Launch::new(SHARDWELL).dir(first.dir()).try_start();
    assert!(second.err().unwrap().contains("another server is using it"));
}

#[test]
fn while_the_log_cannot_grow_writes_are_refused_and_reads_go_on() {
    for policy in ["always", "everysec"] {
        let mut server = start(&format!("--shards 2 --appendonly yes --appendfsync {policy}"));
        let (mut writer, mut client) = (server.client(), server.client());
        client.must("SET small v");
        limit_files(&server, "50000");
        writer.send_raw(&shardwell_rig::encode(&large_set("large")));
        wait_until("the log fails", || client.info("aof_last_write_status").unwrap() == "err");
        assert!(client.call("SET other v").is_error("MISCONF"));
        assert_eq!(client.call("GET small"), "v");
        if policy == "always" {
            assert!(writer.read_within(std::time::Duration::from_millis(200)).is_none());
        }

        limit_files(&server, "unlimited");
        assert_eq!(writer.read(), "OK");
        wait_until("writes go on", || client.call("SET other v") == "OK");
        assert!(server.terminate().success());
        server.restart();
        assert_eq!(server.client().call("DBSIZE"), 3);
    }
}

#[test]
fn a_failed_snapshot_keeps_the_last_good_one_and_stops_writes_and_the_shutdown() {
    let mut server = start("--shards 2 --save '900 1'");
    let mut client = server.client();
    client.pipeline(["SET small v", "SAVE"]);
    let good = files(&server, "rdb");
    client.command(&large_set("large"));
    limit_files(&server, "50000");
    client.must("BGSAVE");
    await_snapshots(&mut client);
    assert_eq!(client.info("rdb_last_bgsave_status").unwrap(), "err");
    assert_eq!(files(&server, "rdb"), good);
    assert!(server.log().contains(".rdb: File too large"), "{}", server.log());
    assert!(client.call("SET other v").is_error("MISCONF"));
    assert!(client.call("SHUTDOWN").is_error("ERR"));

    limit_files(&server, "unlimited");
    wait_until("writes go on", || client.call("SET other v") == "OK");
    server.restart();
    assert_eq!(server.client().call("EXISTS small large"), 2);
}

#[test]
fn commands_get_loading_until_the_data_is_in_and_a_stop_meanwhile_saves_nothing() {
    // Opening a pipe waits for a writer, so this load never ends.
    let dir = tempfile::tempdir().unwrap();
    run("mkfifo", "", &[&dir.path().join("dump.rdb")]).unwrap();
    let mut server = Launch::new(SHARDWELL).dir(dir.path()).flags("--save '1 0'").spawn();
    wait_until("the server listens", || shardwell_rig::Client::try_connect(server.port()).is_ok());
    let mut client = server.client();
    assert!(
        client.pipeline(["GET k", "SET k v", "SAVE"]).iter().all(|reply| reply.is_error("LOADING"))
    );
    assert_eq!(client.info_int("loading"), 1);
    assert!(server.terminate().success());
    assert!(files(&server, "rdb").is_empty());
}

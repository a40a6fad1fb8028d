//! What a replica keeps, across restarts and full syncs.

use crate::{await_info, catch_up, content, fill, follow, info, pair, start, syncs};
use shardwell_rig::{Server, wait_until};
use std::time::Duration;

const WAYS_TO_KEEP_DATA: [&str; 2] = ["--save 3600 1", "--appendonly yes"];

fn restart_as_replica(server: &mut Server, flags: &str, primary: &Server) {
    server.restart_with(&format!("--shards 3 {flags} --replicaof 127.0.0.1 {}", primary.port()));
}

#[test]
fn a_replica_resumes_after_a_clean_restart() {
    for flags in WAYS_TO_KEEP_DATA {
        let (primary, mut replica) = (start(""), start(flags));
        follow(&replica, &primary);
        await_info(&replica, "aof_rewrite_in_progress", "0");
        let mut client = primary.client();
        client.pipeline(["SELECT 3", "INCR count"]);
        catch_up(&replica, &primary);
        replica.terminate();
        client.must("INCR count");
        restart_as_replica(&mut replica, flags, &primary);
        catch_up(&replica, &primary);
        content(&primary).assert_same(&content(&replica));
        assert_eq!(syncs(&primary), [1, 1], "{flags}");
    }
}

#[test]
fn replicas_resume_after_a_clean_restart_of_their_primary_and_hear_of_what_expired() {
    for flags in WAYS_TO_KEEP_DATA {
        let (mut primary, replica) =
            (start(&format!("{flags} --enable-debug-command yes")), start(""));
        follow(&replica, &primary);
        primary.client().pipeline(["DEBUG SET-ACTIVE-EXPIRE 0", "INCR count", "SET brief 1 PX 1"]);
        std::thread::sleep(Duration::from_millis(5));
        primary.terminate();
        primary.restart();
        primary.client().must("INCR count");
        wait_until("the replica resumes", || syncs(&primary) != [0, 0]);
        assert_eq!(syncs(&primary), [0, 1], "{flags}");
        wait_until("the expiry arrives", || replica.client().call("DBSIZE") == 1);
        wait_until("the write arrives", || replica.client().call("GET count") == "2");
    }
}

#[test]
fn a_replica_that_crashed_does_not_apply_its_log_twice() {
    let (primary, mut replica) = pair("--appendonly yes --appendfsync always");
    await_info(&replica, "aof_rewrite_in_progress", "0");
    primary.client().must("INCR count");
    assert_eq!(primary.client().call("WAITAOF 0 1 0")[1], 1);
    replica.kill();
    restart_as_replica(&mut replica, "--appendonly yes", &primary);
    catch_up(&replica, &primary);
    assert_eq!(replica.client().call("GET count"), "1");
}

#[test]
fn a_full_sync_needs_memory_for_one_data_set_unless_told_to_swap() {
    let store = |server: &Server| {
        let mut client = server.client();
        client.pipeline((0..64).map(|key| format!("SETRANGE {key} 1000000 x")));
    };
    let primary = start("");
    store(&primary);
    for (load, is_lean) in [("disabled", true), ("swapdb", false)] {
        let replica = start(&format!("--repl-diskless-load {load}"));
        store(&replica);
        let resting_bytes = replica.resident_bytes();
        follow(&replica, &primary);
        let status = std::fs::read_to_string(format!("/proc/{}/status", replica.pid())).unwrap();
        let peak_kib = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
        let growth = (peak_kib.unwrap().parse::<u64>().unwrap() << 10) - resting_bytes;
        assert_eq!(growth < 32 << 20, is_lean, "{load}: {growth} bytes more");
    }
}

#[test]
fn a_save_that_a_full_sync_supersedes_is_no_failure() {
    let (primary, replica) = (start(""), start("--save 3600 1 --rdb-key-save-delay 200000"));
    fill(&mut replica.client(), 10_000);
    replica.client().must("BGSAVE");
    follow(&replica, &primary);
    await_info(&replica, "rdb_bgsave_in_progress", "0");
    assert_eq!(info(&replica, "rdb_last_bgsave_status"), "ok");
    assert_eq!(replica.client().call("DBSIZE"), 0);
}

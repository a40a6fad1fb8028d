//! A cache that holds more than its limit would plain: its restart, and its replicas.

use crate::{await_info, catch_up, follow, info, start, syncs};
use shardwell_rig::samples::document;
use shardwell_rig::{Content, Server, wait_until};

const LIMIT: i64 = 4 << 20;
const DOCUMENTS: u64 = 26_000;
const CACHE: &str = "--maxmemory 4mb --maxmemory-policy allkeys-lru --repl-backlog-size 64kb";
const SMALL_BACKLOG: &str = "--repl-backlog-size 64kb";

fn fill(server: &Server) {
    let mut client = server.client();
    for first in (0..DOCUMENTS).step_by(1000) {
        client.pipeline((first..first + 1000).map(|n| format!("SET doc:{n} '{}'", document(n))));
        if client.info_int("used_memory") > LIMIT * 3 / 4 {
            wait_until("a dictionary is trained", || client.info_int("compression_trainings") > 0);
        }
    }
}

fn assert_holds_all(server: &Server) {
    let mut client = server.client();
    assert_eq!(client.call("DBSIZE"), DOCUMENTS as i64);
    wait_until("it is within the limit", || client.info_int("used_memory") <= LIMIT);
    assert!(client.info_int("used_memory_plain") > LIMIT * 7 / 4);
    for n in (0..DOCUMENTS).step_by(50) {
        assert_eq!(client.call(format!("GET doc:{n}")).text(), document(n));
    }
}

#[test]
fn a_snapshot_and_a_log_load_within_the_limit() {
    for files in ["--appendonly no", "--appendonly yes"] {
        let mut server = start(&format!("{CACHE} {files}"));
        fill(&server);
        if files.ends_with("no") {
            server.client().must("SAVE");
        }
        server.terminate();
        server.restart();
        assert!(server.client().info_int("used_memory_peak") < LIMIT * 9 / 8, "{files}");
        assert_holds_all(&server);
    }
}

#[test]
fn a_replica_compresses_within_its_own_limit_or_else_within_the_primary_s() {
    let (primary, early) = (start(SMALL_BACKLOG), start(SMALL_BACKLOG));
    follow(&early, &primary);
    primary.client().must("CONFIG SET maxmemory 4mb");
    fill(&primary);
    let (limited, late) = (start(CACHE), start(SMALL_BACKLOG));
    [&limited, &late].into_iter().for_each(|replica| follow(replica, &primary));
    wait_until("the first is told the limit", || syncs(&primary).iter().sum::<i64>() == 4);
    await_info(&early, "master_link_status", "up");
    for replica in [&early, &limited, &late] {
        catch_up(replica, &primary);
        assert_holds_all(replica);
    }
    assert_eq!(info(&primary, "maxmemory_limits_plain"), "0");
}

#[test]
fn a_replica_that_does_not_compress_is_sent_no_more_than_the_limit() {
    let (primary, replica) = (start(CACHE), start(&format!("{CACHE} --value-compression no")));
    fill(&primary);
    follow(&replica, &primary);
    fill(&primary);
    catch_up(&replica, &primary);
    assert_eq!(info(&primary, "maxmemory_limits_plain"), "1");
    assert!(replica.client().info_int("used_memory_peak") < LIMIT * 103 / 100);
    wait_until("both hold the same", || {
        let [ours, theirs] = [&primary, &replica].map(|it| Content::read(&mut it.client()));
        ours.len() > 8000 && ours.differences(&theirs).is_empty()
    });
    drop(replica);
    await_info(&primary, "maxmemory_limits_plain", "0");
}

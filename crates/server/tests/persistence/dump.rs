//! The file at `dir/dbfilename`, and what a start makes of it, of the log and of other servers' files.

use crate::{LOGGING, SHARDWELL, await_snapshots, churn, content, run, start};
use shardwell_rig::{Generator, Launch, Server};
use std::fs;
use std::path::{Path, PathBuf};

const SAVING: &str = "--shards 3 --save '3600 1'";

fn start_in(dir: &Path, flags: &str) -> Server {
    Launch::new(SHARDWELL).dir(dir).flags(flags).start()
}

fn asides(server: &Server) -> Vec<PathBuf> {
    let entries = server.dir().join("shardwell-data").read_dir().unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
}

/// The value of `k` in files that were set aside.
fn value_in(aside: &Path) -> String {
    let dir = tempfile::tempdir().unwrap();
    run(SHARDWELL, "export", &[aside, &dir.path().join("dump.rdb")]).unwrap();
    start_in(dir.path(), "").client().call("GET k").text()
}

#[test]
fn a_copy_after_a_save_is_a_backup_and_putting_it_back_restores_it() {
    for flags in [SAVING, LOGGING] {
        let mut server = start(flags);
        let (dump, mut client) = (server.dir().join("dump.rdb"), server.client());
        let before = churn(&server, &mut Generator::new(3));
        client.must("BGSAVE");
        await_snapshots(&mut client);
        let backup = fs::read(&dump).unwrap();
        assert!(run(SHARDWELL, "check", &[&dump]).unwrap().contains(" loads: "));
        client.pipeline(["SET k later", "SAVE"]);
        assert!(server.terminate().success());

        // A damaged backup costs nothing.
        fs::write(&dump, &backup[..backup.len() / 2]).unwrap();
        assert!(run(SHARDWELL, "check", &[&dump]).unwrap_err().contains("ends early"));
        assert!(server.try_restart().unwrap_err().contains("dump.rdb at offset"));
        assert!(asides(&server).is_empty());

        fs::write(&dump, &backup).unwrap();
        server.restart();
        content(&server).assert_same(&before);
        assert_eq!(value_in(&asides(&server)[0]), "later");
        server.client().must("SET k latest");
        assert!(server.terminate().success());
        server.restart();
        assert_eq!(server.client().call("GET k"), "latest");
    }
}

#[test]
fn a_file_that_the_log_has_outlived_is_not_loaded() {
    let mut server = start(LOGGING);
    server.client().must("SET k exported");
    run(SHARDWELL, "export", &[server.dir(), &server.dir().join("dump.rdb")]).unwrap();
    // Files' times have the grain of the kernel's tick.
    std::thread::sleep(std::time::Duration::from_millis(20));
    server.client().must("SET k logged");
    server.restart();
    assert_eq!(server.client().call("GET k"), "logged");
}

#[test]
fn a_rewrite_of_the_log_is_no_save() {
    let server = start(LOGGING);
    let mut client = server.client();
    client.pipeline(["SET k v", "BGREWRITEAOF"]);
    await_snapshots(&mut client);
    assert_eq!(client.info_int("rdb_changes_since_last_save"), 1);
    assert!(!server.dir().join("dump.rdb").exists());
}

#[test]
fn removing_the_file_empties_the_server_but_a_copy_of_the_folder_alone_loads() {
    let (mut server, elsewhere) = (start(SAVING), tempfile::tempdir().unwrap());
    server.client().must("SET k v");
    assert!(server.terminate().success());
    run("cp", "-r", &[&server.dir().join("shardwell-data"), elsewhere.path()]).unwrap();
    assert_eq!(start_in(elsewhere.path(), "").client().call("GET k"), "v");
    // Without a time of birth, the folder cannot be told from its copy.
    if server.dir().metadata().unwrap().created().is_ok() {
        fs::remove_file(server.dir().join("dump.rdb")).unwrap();
        server.restart();
        assert_eq!(server.client().call("DBSIZE"), 0);
        assert_eq!(value_in(&asides(&server)[0]), "v");
    }
}

#[test]
fn servers_share_a_directory_by_name() {
    for settings in [
        ["--dbfilename a.rdb", "--dbfilename b.rdb"],
        ["--appendonly yes", "--appendonly yes --dbfilename b.rdb"],
        ["--appendonly yes --appendfilename a", "--appendonly yes --appendfilename b"],
    ] {
        let dir = tempfile::tempdir().unwrap();
        let mut servers = settings.map(|flags| start_in(dir.path(), &format!("{SAVING} {flags}")));
        for (server, flags) in servers.iter_mut().zip(settings) {
            server.client().command(&["SET", "k", flags]);
            assert!(server.terminate().success());
        }
        for (server, flags) in servers.iter_mut().zip(settings) {
            server.restart();
            assert_eq!(server.client().call("GET k"), flags);
        }
    }
}

#[test]
fn a_log_stays_with_its_server_when_dbfilename_changes() {
    let mut server = start(LOGGING);
    server.client().must("SET k v");
    server.restart_with(&format!("{LOGGING} --dbfilename other.rdb"));
    assert_eq!(server.client().call("GET k"), "v");
}

#[test]
fn a_start_without_the_settings_loses_nothing() {
    for (mistake, is_killed) in [(SAVING, true), (SAVING, false), ("", false)] {
        let mut server = start(LOGGING);
        server.client().must("SET k v");
        server.restart_with(mistake);
        assert_eq!(server.client().call("GET k"), "v");
        assert!(is_killed || server.terminate().success());
        server.restart_with(LOGGING);
        assert_eq!(server.client().call("GET k"), "v");
    }
}

#[test]
fn a_log_that_was_switched_off_brings_nothing_back_and_is_set_aside() {
    for by_restart in [true, false] {
        let mut server = start(LOGGING);
        let mut client = server.client();
        client.pipeline(["SET k deleted", "BGREWRITEAOF"]);
        await_snapshots(&mut client);
        client.must("SET other deleted");
        if by_restart {
            server.restart_with("");
        } else {
            client.must("CONFIG SET appendonly no");
        }
        assert_eq!(server.client().call("DEL k other"), 2);
        assert!(server.terminate().success());
        server.restart_with("");
        assert_eq!(server.client().call("DBSIZE"), 0);
        server.client().pipeline(["SET k later", "SAVE"]);
        server.restart_with(LOGGING);
        assert_eq!(server.client().call("GET k"), "later");
        assert_eq!(value_in(&asides(&server)[0]), "deleted");
    }
}

#[test]
fn saving_goes_on_in_a_directory_that_was_emptied_or_changed() {
    for flags in [SAVING, LOGGING] {
        let mut server = start(flags);
        let mut client = server.client();
        client.pipeline(["SET k v", "SAVE"]);
        fs::remove_dir_all(server.dir().join("shardwell-data")).unwrap();
        fs::remove_file(server.dir().join("dump.rdb")).unwrap();
        assert!(server.terminate().success());
        server.restart();
        assert_eq!(server.client().call("GET k"), "v");
    }
    let (server, other) = (start("--enable-protected-configs yes"), tempfile::tempdir().unwrap());
    let change = format!("CONFIG SET dir {}", other.path().display());
    let replies = server.client().pipeline(["SAVE", &change, "SET k v", "SAVE"]);
    assert!(replies.iter().all(|reply| *reply == "OK"), "{replies:?}");
    assert_eq!(value_in(other.path()), "v");
}

#[test]
fn flushall_is_saved_before_its_reply_and_ends_a_background_save() {
    let mut server = start(SAVING);
    let mut client = server.client();
    client.pipeline((0..10).map(|n| format!("SETRANGE k{n} 2000000 x")));
    let replies = client.pipeline([
        "SAVE",
        "BGSAVE",
        "FLUSHALL",
        "SAVE",
        "SET k v",
        "SAVE",
        "FLUSHALL ASYNC",
    ]);
    assert!(!replies.iter().any(|reply| reply.is_error("")), "{replies:?}");
    server.restart();
    let mut client = server.client();
    assert_eq!(client.call("DBSIZE"), 0);

    client.pipeline(["SET k v", "SAVE", "MULTI", "FLUSHALL", "EXEC"]);
    await_snapshots(&mut client);
    server.restart();
    assert_eq!(server.client().call("DBSIZE"), 0);
}

#[test]
fn a_cancelled_save_is_no_failure() {
    let server = start(&format!("{SAVING} --rdb-key-save-delay 200000"));
    let mut client = server.client();
    client.pipeline((0..10).map(|n| format!("SETRANGE k{n} 2000000 x")));
    client.must("BGSAVE");
    assert_eq!(client.call("BGSAVE CANCEL"), "Background saving cancelled");
    await_snapshots(&mut client);
    assert!(client.call("BGSAVE CANCEL").is_error("ERR"));
    assert_eq!(client.info("rdb_last_bgsave_status").unwrap(), "ok");
    assert_eq!(client.call("SET k v"), "OK");
    assert_eq!(
        server
            .dir()
            .read_dir()
            .unwrap()
            .filter(|entry| entry.as_ref().unwrap().path().extension() == Some("rdb".as_ref()))
            .count(),
        0
    );
}

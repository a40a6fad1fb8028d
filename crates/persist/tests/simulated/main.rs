//! Crashes and faults on a simulated disk. [`whole`] runs everything together, with faults at
//! seeded places. The tests here fail every single call of a small run, and damage every byte.

mod disk;
mod server;
mod whole;

use disk::SimulatedDisk;
use server::Server;
use shardwell_engine::Dataset;
use shardwell_persist::{BadTail, Disk, Error, LoadOptions, Store, SyncPolicy};

const ACTIONS: usize = 30;

fn policy_for(seed: u64) -> SyncPolicy {
    [SyncPolicy::Always, SyncPolicy::EverySecond, SyncPolicy::Always, SyncPolicy::Never]
        [seed as usize % 4]
}

fn start(disk: &SimulatedDisk, seed: u64) -> Result<Server, Error> {
    Server::start(disk, policy_for(seed), BadTail::CutTorn, seed)
}

/// Runs `scenario` with each seed, and each of the calls that an undisturbed server makes.
fn at_every_call(scenario: impl Fn(&SimulatedDisk, Server, u64, usize) -> bool) {
    for seed in 0..4 {
        let disk = SimulatedDisk::new(seed);
        start(&disk, seed).unwrap().work(ACTIONS);
        for call in 0..disk.calls() {
            let disk = SimulatedDisk::new(seed << 32 | call as u64);
            let server = start(&disk, seed).unwrap();
            assert!(scenario(&disk, server, seed, call), "seed {seed}, call {call}");
        }
    }
}

#[test]
fn a_power_cut_keeps_a_prefix_with_every_promised_write() {
    at_every_call(|disk, mut server, seed, call| {
        disk.fail(call..usize::MAX);
        server.work(ACTIONS);
        disk.cut_power();
        disk.fail(0..0);
        server.allows(start(disk, seed + 1).unwrap().content())
    });
}

#[test]
fn once_the_disk_works_again_everything_reaches_it() {
    at_every_call(|disk, mut server, seed, call| {
        disk.fail(call..call + 1 + call % 20);
        server.work(ACTIONS);
        disk.fail(0..0);
        server.flush();
        if server.log.status().needs_snapshot {
            assert!(server.save(true));
        }
        server.write();
        let synced = server.log.sync();
        server.flush();
        synced.try_recv().unwrap().unwrap();
        assert!(!server.log.is_failing() && server.log.released() == server.log.appended());
        disk.cut_power();
        start(disk, seed + 1).unwrap().content() == server.content()
    });
}

/// A disk with two log segments, and the server that wrote them.
fn two_segments() -> (SimulatedDisk, Server, Vec<String>) {
    let disk = SimulatedDisk::new(0);
    let mut server = start(&disk, 0).unwrap();
    for _ in 0..2 {
        server.log.begin_segment(server.log.store().new_file_set(4));
        (0..3).for_each(|_| server.write());
        server.flush();
    }
    let logs = disk.list().unwrap().into_iter().filter(|name| name.ends_with(".aof")).collect();
    (disk, server, logs)
}

#[test]
fn a_changed_byte_anywhere_in_a_log_stops_the_start_until_it_is_fixed() {
    let (disk, _, logs) = two_segments();
    for name in logs {
        let len = disk.bytes(&name).len();
        for at in 0..len {
            let (disk, server, _) = two_segments();
            disk.bytes(&name)[at] ^= 0x10;
            let Err(Error::Content { path, offset, .. }) = start(&disk, 0) else {
                panic!("byte {at} of {name} went unnoticed");
            };
            assert!(path.ends_with(&name) && offset <= at as u64);
            let fixed = Server::start(&disk, SyncPolicy::Always, BadTail::CutDamaged, 0).unwrap();
            assert!(server.has_been(fixed.content()) && fixed.content() != server.content());
            assert_eq!(start(&disk, 0).unwrap().content(), fixed.content());
        }
    }
}

#[test]
fn only_the_last_segment_may_be_torn_and_no_file_may_be_missing() {
    for name in two_segments().2 {
        let (disk, server, _) = two_segments();
        if disk.bytes(&name).pop().is_some() {
            assert!(Server::start(&disk, SyncPolicy::Always, BadTail::Refuse, 0).is_err());
            match start(&disk, 0) {
                Ok(next) => assert!(name.starts_with("log-3-") && server.has_been(next.content())),
                Err(error) => {
                    assert!(name.starts_with("log-2-") && error.to_string().contains(&name))
                }
            }
        }
        disk.remove(&name).unwrap();
        assert!(matches!(start(&disk, 0), Err(Error::Missing(path)) if path.ends_with(&name)));
    }
}

#[test]
fn a_note_is_believed_once_and_only_at_its_ticket() {
    for (behind, expected) in [(0, 1), (1, 0)] {
        let (disk, server, _) = two_segments();
        let aux = vec![("name".into(), "value".into())];
        server.log.store().leave_note(server.log.appended() - behind, aux).unwrap();
        let recover = || {
            let store = Store::open(Box::new(disk.clone()), 1).unwrap();
            store.recover(Dataset::new(1, 1, 0), &LoadOptions::default()).unwrap().aux.len()
        };
        assert_eq!([recover(), recover()], [expected, 0]);
    }
}

#[test]
fn a_snapshot_leaves_only_its_own_files() {
    let (disk, mut server, _) = two_segments();
    assert!(server.save(true));
    let names = disk.list().unwrap();
    assert!(names.iter().all(|name| name == "MANIFEST" || name.contains("-4-")), "{names:?}");
    disk.remove("MANIFEST").unwrap();
    assert!(start(&disk, 0).err().unwrap().to_string().contains("the manifest is missing"));
}

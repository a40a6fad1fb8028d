use crate::{call, empty, engine, places};
use fastrand::Rng;
use shardwell_engine::{Reach, Standalone};
use shardwell_persist::{LoadOptions, Log, Preface, Role, Snapshot, load_rdb};
use std::io::{self, Read, Seek};

const LARGE: usize = 6;

/// Writes one merged file, and calls `meanwhile` before each slice.
pub fn save(
    standalone: &mut Standalone,
    mut meanwhile: impl FnMut(&mut Standalone),
) -> io::Result<Vec<u8>> {
    let (snapshot, sinks) = Snapshot::new(standalone.engine().shards, true);
    standalone.task(Reach::Everything, |db| db.begin_snapshot(sinks, false));
    let mut file = tempfile::tempfile()?;
    let preface = Preface { aux: vec![("name".into(), "value".into())], libraries: Vec::new() };
    let len = snapshot.write_merged(&file, &preface, |shard| {
        meanwhile(standalone);
        standalone.task(Reach::Shard(shard), |db| db.save_some(1000));
        Ok(())
    })?;
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes))?;
    assert_eq!(bytes.len() as u64, len);
    Ok(bytes)
}

fn load(mut bytes: &[u8]) -> shardwell_persist::Result<Standalone> {
    let dataset = empty();
    let preface = load_rdb(&mut bytes, "test".as_ref(), &dataset, &LoadOptions::default())?;
    assert_eq!(preface.aux.len(), 1);
    Ok(engine(dataset))
}

fn content(standalone: &mut Standalone) -> String {
    let large = (0..LARGE).map(|n| format!("GET large{n}"));
    let small = (0..200).map(|n| format!("GET small{n}"));
    call(standalone, &large.chain(small).chain(["DBSIZE".into()]).collect::<Vec<_>>().join(";"))
}

#[test]
fn large_values_go_in_pieces_between_writes_and_other_shards() {
    for seed in 0..6 {
        let (mut standalone, mut rng) = (engine(empty()), Rng::with_seed(seed));
        (0..LARGE)
            .for_each(|n| _ = call(&mut standalone, &format!("SETRANGE large{n} 300000 {n}")));
        (0..200).for_each(|n| _ = call(&mut standalone, &format!("SET small{n} {n}")));
        let (at_cut, mut slices) = (content(&mut standalone), 0);
        let file = save(&mut standalone, |standalone| {
            slices += 1;
            call(standalone, &format!("APPEND small{} more", rng.usize(..200)));
            if rng.usize(..15) == 0 {
                call(standalone, &format!("SETRANGE large{} 299000 changed", rng.usize(..LARGE)));
            }
        });
        assert!(
            slices > 20 && content(&mut load(&file.unwrap()).unwrap()) == at_cut,
            "seed {seed}"
        );
    }
}

#[test]
fn a_large_save_rests_on_the_merged_file_until_the_shards_files_are_synced() {
    for is_synced in [false, true] {
        let (dir, options) = (tempfile::tempdir().unwrap(), LoadOptions::default());
        let (places, mut standalone) = (places(dir.path()), engine(empty()));
        let store = places.open().unwrap();
        let start = places.recover(Some(&store), empty(), &options).unwrap().start;
        let (log, mut writer) = Log::new(store.into(), start);
        call(&mut standalone, "SETRANGE large 9000000 x");
        let (snapshot, sinks) = Snapshot::new(3, false);
        standalone.task(Reach::Everything, |db| db.begin_snapshot(sinks, false));
        let (set, role) = (
            log.store().new_file_set(3),
            Role::Save { dump: &places.dump(), is_followed_by_log: false },
        );
        let written = snapshot.write_set(log.store(), set, role, &Preface::default(), |shard| {
            standalone.task(Reach::Shard(shard), |db| db.save_some(1 << 20));
            Ok(())
        });
        let adopted = log.adopt(written.unwrap());
        writer.round(std::time::Instant::now());
        adopted.recv().unwrap().unwrap();
        if is_synced {
            log.store().sync_snapshot().unwrap();
        }
        drop((log, writer));

        std::fs::write(places.folder().join("snapshot-1-0.rdb"), "").unwrap();
        let loaded = places.recover(Some(&places.open().unwrap()), empty(), &options);
        assert_eq!(loaded.ok().map(|loaded| loaded.data.dataset.keys()), (!is_synced).then_some(1));
    }
}

#[test]
fn a_snapshot_fails_if_its_data_is_replaced() {
    let mut standalone = engine(empty());
    let outcome = save(&mut standalone, |standalone| {
        standalone.task(Reach::Barrier, |db| db.replace_dataset(empty()))
    });
    assert_eq!(outcome.unwrap_err().to_string(), "the data was replaced meanwhile");
}

#[test]
fn the_version_is_12_only_with_field_deadlines() {
    let mut standalone = engine(empty());
    call(&mut standalone, "HSET h f v");
    assert!(save(&mut standalone, |_| {}).unwrap().starts_with(b"REDIS0009"));
    call(&mut standalone, "HEXPIRE h 100 FIELDS 1 f");
    let file = save(&mut standalone, |_| {}).unwrap();
    assert!(file.starts_with(b"REDIS0012"));
    assert_eq!(call(&mut load(&file).unwrap(), "HTTL h FIELDS 1 f"), ":100");
}

#[test]
fn a_file_with_any_byte_changed_or_lost_is_refused() {
    let mut standalone = engine(empty());
    call(
        &mut standalone,
        "SET s text EX 9; RPUSH l a 1; SADD t a; ZADD z 1 a; HSET h f v; XADD x 1 f v",
    );
    let file = save(&mut standalone, |_| {}).unwrap();
    assert_eq!(call(&mut load(&file).unwrap(), "DBSIZE"), ":6");
    for at in 0..file.len() {
        let mut changed = file.clone();
        changed[at] ^= 1 << (at % 8);
        assert!(load(&changed).is_err() && load(&file[..at]).is_err(), "byte {at}");
    }
}

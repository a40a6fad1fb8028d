use super::*;
use crate::data::value::ValueRef;
use std::collections::{BTreeMap, BTreeSet};

type Model = BTreeMap<Vec<u8>, (Vec<u8>, Option<i64>)>;

fn content(table: &Table) -> Model {
    let pair = |entry: Entry| (entry.value().as_string().unwrap().to_vec(), entry.deadline());
    table.range(0, u64::MAX).map(|(key, entry)| (key.bytes.to_vec(), pair(entry))).collect()
}

fn filled(keys: usize, value_len: usize) -> (Table, KeyHasher) {
    let hasher = KeyHasher::new(7);
    let mut table = Table::new(&hasher);
    for i in 0..keys {
        let value = Value::string(vec![b'v'; value_len]);
        table.insert(hasher.key(format!("key:{i}").as_bytes()), value, None, Marks::default());
    }
    (table, hasher)
}

#[test]
fn a_table_matches_a_map_while_it_grows_shrinks_and_compacts() {
    let (mut table, hasher) = filled(0, 0);
    let (mut model, mut rng, empty_bytes) =
        (Model::new(), fastrand::Rng::with_seed(1), table.bytes());
    for step in 0..60_000 {
        let number = rng.usize(..6000);
        let padding = [0, 0, 0, 120, 130, 17_000][number % 6 * usize::from(number < 600)];
        let name = format!("{number}{}", "k".repeat(padding)).into_bytes();
        let value = match rng.u8(..40) {
            0 => vec![b'l'; rng.usize(10_000..14_000)],
            1..10 => (rng.i64(..) >> rng.u32(..64)).to_string().into_bytes(),
            _ => vec![step as u8; rng.usize(..300)],
        };
        let (key, deadline) = (hasher.key(&name), rng.bool().then(|| rng.i64(..1000)));
        let removing = rng.u8(..100) < if step / 15_000 % 2 == 0 { 10 } else { 97 };
        assert_eq!(table.find(key).is_some(), model.contains_key(&name));
        match table.find(key) {
            Some(place) if removing => drop((table.remove(place), model.remove(&name))),
            Some(place) if rng.bool() => {
                table.set_deadline(place, deadline);
                model.get_mut(&name).unwrap().1 = deadline;
            }
            Some(place) => drop((
                table.replace(place, Value::string(&value), deadline),
                model.insert(name, (value, deadline)),
            )),
            None if removing => {}
            None => drop((
                table.insert(key, Value::string(&value), deadline, Marks::default()),
                model.insert(name, (value, deadline)),
            )),
        }
        if step % 5000 == 0 {
            while table.compact(true) {}
            assert_eq!(content(&table), model);
            assert_eq!(
                table.volatile(),
                model.values().filter(|(_, deadline)| deadline.is_some()).count()
            );
        }
    }
    for name in model.keys() {
        table.remove(table.find(hasher.key(name)).unwrap());
    }
    assert!(table.bytes() < empty_bytes + 4096, "{} bytes are left", table.bytes());
}

#[test]
fn the_sampler_finds_every_due_key_among_many_that_are_not() {
    let (mut table, hasher) = filled(20_000, 1);
    let mut wanted = BTreeSet::new();
    for i in 0..20_000 {
        let name = format!("key:{i}").into_bytes();
        table.set_deadline(
            table.find(hasher.key(&name)).unwrap(),
            Some(if i % 997 == 0 { 5 } else { 500 }),
        );
        wanted.extend((i % 997 == 0).then_some(name));
    }
    let (mut found, mut cursor) = (BTreeSet::new(), Some(0));
    while let Some(first) = cursor {
        cursor = table.take_due(first, 10, |entry| {
            assert!(found.insert(entry.key().to_vec()));
            found.len() % 2 == 0
        });
    }
    assert_eq!(found, wanted);
    table.take_due(0, 10, |_| panic!("reported twice"));
    assert!(!table.may_be_due(500) && table.may_be_due(501));
}

#[test]
fn a_walk_among_keys_with_deadlines_stops_visiting_segments_that_have_lost_theirs() {
    let (mut table, hasher) = filled(10_000, 1);
    for i in 0..10_000 {
        let place = table.find(hasher.key(format!("key:{i}").as_bytes())).unwrap();
        table.set_deadline(place, Some(5));
        table.set_deadline(place, (i == 7).then_some(5));
    }
    let visited =
        |table: &Table| table.segments.iter().filter(|it| it.expires.earliest() == 5).count();
    assert!(visited(&table) > 8);
    table.forget_lost_deadlines(1 << 63, 2);
    assert_eq!((visited(&table), table.places_from(0, true).count()), (1, 1));
}

#[test]
fn compaction_gives_back_the_memory_of_scattered_deletions() {
    let (mut table, hasher) = filled(30_000, 100);
    for i in (0..30_000).filter(|i| i % 10 != 0) {
        table.remove(table.find(hasher.key(format!("key:{i}").as_bytes())).unwrap());
    }
    assert!(table.idle_bytes() > 3_000_000);
    while table.compact(true) {}
    assert!(table.idle_bytes() < 300_000, "{} bytes idle", table.idle_bytes());
    let intact = |(_, entry): &(Key, Entry)| matches!(entry.value(), ValueRef::Text(text) if text == [b'v'; 100]);
    assert_eq!(table.range(0, u64::MAX).filter(intact).count(), 3000);
}

#[test]
fn keys_may_arrive_in_the_order_of_their_hashes() {
    let (source, hasher) = filled(20_000, 1);
    let mut table = Table::new(&hasher);
    for (key, entry) in source.range(0, u64::MAX) {
        table.insert(key, entry.value().to_owned(), None, Marks::default());
    }
    assert_eq!(content(&table), content(&source));
}

#[test]
fn a_lookup_is_right_whatever_its_hint() {
    let (mut table, hasher) = filled(300, 1);
    let (other_table, mut rng) = (filled(300, 1).0, fastrand::Rng::with_seed(1));
    for round in 0..100 {
        let names = [(); BURST_KEYS].map(|()| format!("key:{}", rng.usize(..300 + round * 40)));
        let keys = names.each_ref().map(|name| hasher.key(name.as_bytes()));
        let mut hints = [Hint::NONE; BURST_KEYS];
        let searched = if round % 10 == 9 { &other_table } else { &table };
        search_ahead(keys.iter().map(|key| (searched, key.hash)), &mut hints);
        for (index, key) in keys.into_iter().enumerate() {
            for hint in [&hints[index], &hints[rng.usize(..BURST_KEYS)], &Hint::NONE] {
                let found =
                    |(place, entry): (Place, Entry)| (place.segment, place.index, entry.start());
                assert_eq!(table.lookup_with(key, hint).map(found), table.lookup(key).map(found));
            }
            let value = Value::string(vec![b'v'; rng.usize(..50)]);
            match table.find(key) {
                Some(place) if rng.u8(..4) == 0 => drop(table.remove(place)),
                Some(place) => drop(table.replace(place, value, None)),
                None => drop(table.insert(key, value, None, Marks::default())),
            }
        }
    }
    assert!(table.segments.len() > 1);
}

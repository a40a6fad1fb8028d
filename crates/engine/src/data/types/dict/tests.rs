use std::collections::{BTreeMap, BTreeSet};

use super::*;

/// The string numbered `n`. Some are integers, and some are long enough to be spilled.
pub fn name(n: usize) -> Vec<u8> {
    match n % 16 {
        0..4 => format!("{}", (n as i64).pow(n as u32 % 4 + 1) * (1 - (n as i64 & 16) / 8)),
        4 => format!("{n:>width$}", width = 29 + n / 16 % 5),
        5 if n.is_multiple_of(3) => format!("{n:>width$}", width = 253 + n / 48 % 4),
        _ => format!("m{n}"),
    }
    .into_bytes()
}

fn filled(count: usize) -> Dict {
    let mut dict = Dict::default();
    (0..count).for_each(|n| _ = dict.insert(n.to_string().as_bytes(), b""));
    dict
}

#[test]
fn a_dict_behaves_like_a_map_as_it_grows_and_shrinks() {
    let mut rng = Rng::with_seed(3);
    let (mut dict, mut model) = (Dict::default(), BTreeMap::new());
    for inserts_in_ten in [9, 1, 6, 0] {
        for _ in 0..25_000 {
            let (key, value) = (name(rng.usize(..12_000)), name(rng.usize(..200)));
            assert_eq!(dict.get(&key), model.get(&key).map(Vec::as_slice));
            if rng.u8(..10) < inserts_in_ten {
                assert_eq!(dict.insert(&key, &value), model.insert(key, value).is_none());
            } else {
                assert_eq!(dict.remove(&key), model.remove(&key).is_some());
            }
        }
        dict = dict.clone();
        assert_eq!(dict.len(), model.len());
        assert_eq!(dict.iter().count(), model.len());
        assert!(dict.iter().all(|(key, value)| model[key] == value));
    }
    model.keys().for_each(|key| assert!(dict.remove(key)));
    assert!(dict.heap_bytes() < 300, "an emptied table holds {} bytes", dict.heap_bytes());
}

#[test]
fn a_scan_of_an_unchanged_table_sees_each_key_once() {
    for count in (0..120).chain([1000]) {
        let (dict, mut seen, mut cursor) = (filled(count), Vec::new(), 0);
        loop {
            cursor = dict.scan(cursor, 1, |key, _| seen.push(key.to_vec()));
            if cursor == 0 {
                break;
            }
        }
        assert_eq!(seen.len(), count);
        assert_eq!(BTreeSet::from_iter(seen).len(), count);
    }
}

#[test]
fn a_scan_misses_no_lasting_key_while_the_table_resizes() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..10 {
        let (mut dict, mut seen, mut cursor) = (filled(100), BTreeSet::new(), 0);
        let mut len = 100;
        loop {
            cursor = dict.scan(cursor, 10, |key, _| _ = seen.insert(key.to_vec()));
            if cursor == 0 {
                break;
            }
            let target = rng.usize(100..900);
            (len..target).for_each(|n| _ = dict.insert(n.to_string().as_bytes(), b""));
            (target..len).for_each(|n| _ = dict.remove(n.to_string().as_bytes()));
            len = target;
        }
        assert!((0..100).all(|n| seen.contains(n.to_string().as_bytes())));
    }
}

#[test]
fn every_kind_of_draw_is_fair() {
    let (dict, mut rng) = (filled(100), Rng::with_seed(5));
    for draw in [Draw::Repeating(50), Draw::Distinct(10), Draw::Distinct(50)] {
        let mut times = BTreeMap::new();
        for _ in 0..50_000 / draw.count(100) {
            let mut drawn = Vec::new();
            dict.draw(draw, &mut rng, |key, _| drawn.push(key.to_vec()));
            assert_eq!(drawn.len(), draw.count(100));
            if let Draw::Distinct(count) = draw {
                assert_eq!(BTreeSet::from_iter(&drawn).len(), count);
            }
            drawn.into_iter().for_each(|key| *times.entry(key).or_insert(0) += 1);
        }
        // Seven standard deviations either side of 500.
        assert_eq!(times.len(), 100);
        assert!(times.values().all(|times| (345..655).contains(times)), "{draw:?}: {times:?}");
    }
}

#[test]
fn order_depends_only_on_history_and_a_copy_in_scan_order_is_evenly_spread() {
    let (mut dict, mut copy) = (filled(20_000), Dict::default());
    assert!(dict.iter().eq(filled(20_000).iter()));
    // The copy must start with another key, as it does all but once in 20,000 times.
    dict.remove(b"0");
    dict.scan(0, usize::MAX, |key, value| _ = copy.insert(key, value));
    assert!(copy.fullest < 60, "a bucket held {} records", copy.fullest);
}

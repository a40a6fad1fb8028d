use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::data::types::dict::tests::name;

#[test]
fn every_form_behaves_like_a_map_with_deadlines() {
    let mut rng = Rng::with_seed(7);
    let (limits, mut encodings) = (Limits::default(), BTreeSet::new());
    for names in [5, 20, 300].repeat(4) {
        let mut hash = Hash::default();
        let mut model = BTreeMap::<Vec<u8>, (Vec<u8>, Option<i64>)>::new();
        for now in 0..1500 {
            let (field, value) = (name(rng.usize(..names)), name(rng.usize(..names)));
            let deadline = model.get(&field).and_then(|entry| entry.1);
            assert_eq!(hash.deadline(&field), deadline);
            assert_eq!(hash.get(&field).as_deref(), model.get(&field).map(|entry| &entry.0[..]));
            match (rng.u8(..12), model.get_mut(&field)) {
                (0, _) => assert_eq!(hash.remove(&field), model.remove(&field).is_some()),
                (1, Some(entry)) => {
                    assert_eq!(hash.clear_deadline(&field), entry.1.take().is_some());
                }
                (2..7, Some(entry)) => {
                    let far = [i64::MAX - 400, (1 << 53) - 200, 1 << 60];
                    let base = rng.choice(far).filter(|_| rng.bool()).unwrap_or(now);
                    hash.set_deadline(&field, *entry.1.insert(base + rng.i64(0..=400)));
                }
                (7, _) => {
                    let due = model.extract_if(.., |_, entry| entry.1.is_some_and(|at| at < now));
                    let due: BTreeSet<_> = due.map(|(field, _)| field).collect();
                    assert_eq!(BTreeSet::from_iter(hash.take_due(now, usize::MAX)), due);
                }
                (8 | 9, _) => {
                    let is_new = hash.insert_keeping_deadline(&field, &value, &limits);
                    assert_eq!(is_new, model.insert(field, (value, deadline)).is_none());
                }
                _ => {
                    let is_new = hash.insert(&field, &value, &limits);
                    assert_eq!(is_new, model.insert(field, (value, None)).is_none());
                }
            }
            assert_eq!(hash.len(), model.len());
            assert_eq!(hash.next_deadline(), model.values().filter_map(|entry| entry.1).min());
            encodings.insert(hash.encoding());
        }
        assert!(hash.iter().all(|(field, value)| model[&*field].0 == *value));
    }
    assert_eq!(encodings.len(), 3);
}

#[test]
fn hidden_fields_are_absent_until_they_are_taken_or_displaced() {
    let (mut rng, limits) = (Rng::with_seed(1), Limits::default());
    for (len, live_one_in) in [(12, 2), (900, 2), (900, 300)] {
        let mut hash = Hash::default();
        let field = |n: usize| n.to_string().into_bytes();
        for n in 0..len {
            hash.insert(&field(n), b"old", &limits);
            hash.set_deadline(&field(n), if n % live_one_in == 0 { 20 } else { 10 });
        }
        hash.hide_before(20);
        let live: BTreeSet<_> = (0..len).step_by(live_one_in).map(field).collect();
        assert_eq!((hash.len(), hash.stored_len()), (live.len(), len));
        assert_eq!(BTreeSet::from_iter(hash.iter().map(|(field, _)| field.to_vec())), live);
        let mut scanned = BTreeSet::new();
        hash.scan(0, len, |field, _| _ = scanned.insert(field.to_vec()));
        assert_eq!(scanned, live);
        for draw in [1, 20, 2000].map(|n| [Draw::Distinct(n), Draw::Repeating(n)]).concat() {
            let mut count = 0;
            hash.draw(draw, &mut rng, |field, _| count += usize::from(live.contains(field)));
            assert_eq!(count, draw.count(live.len()));
        }

        assert!(hash.get(b"1").is_none() && hash.deadline(b"1").is_none());
        assert!(!hash.remove(b"1") && !hash.clear_deadline(b"1"));
        assert!(hash.insert_keeping_deadline(b"1", b"new", &limits));
        assert_eq!((hash.take_displaced(), hash.deadline(b"1")), (vec![field(1)], None));
        assert_eq!(hash.take_due(20, 2).len(), 2);
        assert_eq!((hash.len(), hash.stored_len()), (live.len() + 1, len - 2));
        hash.hide_before(i64::MIN);
        assert_eq!(hash.len(), len - 2);
    }
}

#[test]
fn handles_are_one_word() {
    let sizes =
        [size_of::<Hash>(), size_of::<crate::data::types::set::Set>(), size_of::<SortedSet>()];
    assert_eq!(sizes, [size_of::<usize>(); 3]);
}

use std::collections::{BTreeMap, BTreeSet};

use super::*;
use crate::data::types::dict::tests::name;

/// Scores in order, so that the model can sort by index.
fn score(index: usize) -> f64 {
    match index {
        0 => f64::NEG_INFINITY,
        1 => -1e19,
        997 => 2f64.powi(63),
        998 => 1e300,
        999 => f64::INFINITY,
        _ => (index as f64 - 500.0) / 10.0,
    }
}

fn owned<'a>(members: impl Iterator<Item = (Item<'a>, f64)>) -> Vec<(Vec<u8>, f64)> {
    members.map(|(member, score)| (member.to_vec(), score)).collect()
}

/// Runs `rounds` of random changes on up to `names` members with up to `scores` different scores.
fn compare_with_model(limits: &Limits, names: usize, scores: usize, rounds: usize) -> SortedSet {
    let mut rng = Rng::with_seed((names + scores) as u64);
    let (mut set, mut model) = (SortedSet::default(), BTreeMap::new());
    for round in 0..rounds {
        for _ in 0..names {
            let (member, index) = (name(rng.usize(..names)), rng.usize(..scores));
            assert_eq!(set.score(&member), model.get(&member).copied().map(score));
            if rng.u8(..10) < [9, 6, 2][round % 3] {
                let is_new = set.insert(&member, score(index), limits);
                assert_eq!(is_new, model.insert(member, index).is_none());
            } else {
                assert_eq!(set.remove(&member), model.remove(&member).is_some());
            }
        }
        let sorted: BTreeSet<_> = model.iter().map(|(member, &i)| (i, member.clone())).collect();
        let sorted: Vec<_> = sorted.into_iter().map(|(i, member)| (member, score(i))).collect();
        assert_eq!(owned(set.iter()), sorted);
        for (rank, (member, score)) in sorted.iter().enumerate() {
            assert_eq!(set.rank(member), Some((rank, *score)));
        }
        let bound = score(rng.usize(..scores));
        assert_eq!(set.count_by_score(|s| s < bound), sorted.partition_point(|m| m.1 < bound));

        let start = rng.usize(..=sorted.len());
        let ranks = start..rng.usize(start..=sorted.len());
        let backwards = owned(set.range(ranks.clone(), Order::Descending));
        assert!(backwards.iter().rev().eq(&sorted[ranks.clone()]));
        set.remove_ranks(ranks);
        backwards.iter().for_each(|(member, _)| _ = model.remove(member));
        assert_eq!(set.len(), model.len());
    }
    set
}

#[test]
fn the_compact_form_behaves_like_a_sorted_map() {
    let limits = Limits { zset_max_listpack_value: 1000, ..Limits::default() };
    for scores in [2, 1000] {
        assert_eq!(compare_with_model(&limits, 60, scores, 60).encoding(), "listpack");
    }
}

#[test]
fn the_large_form_behaves_like_a_sorted_map_and_gives_its_memory_back() {
    for (names, scores, rounds) in [(200, 1000, 30), (7000, 3, 4), (7000, 1000, 4)] {
        let mut set = compare_with_model(&Limits::default(), names, scores, rounds);
        assert_eq!(set.encoding(), "skiplist");
        set.remove_ranks(0..set.len());
        assert!(set.heap_bytes() < 600, "an emptied set holds {} bytes", set.heap_bytes());
    }
}

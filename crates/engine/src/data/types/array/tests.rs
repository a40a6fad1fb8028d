use std::collections::BTreeMap;

use super::*;

#[test]
fn an_array_behaves_like_a_map_and_leaves_its_clones_alone() {
    let mut rng = fastrand::Rng::with_seed(19);
    let contents = |array: &Array, indexes| -> Vec<_> {
        array.range(indexes).rev().map(|(index, value)| (index, value.to_vec())).collect()
    };
    for (base, spread, kmax) in [(0, 40, 10), (0, 900, 0), (Array::MAX_INDEX - 3000, 3000, 10)] {
        let limits = Limits { array_slice_size: 256, array_sparse_kmax: kmax, ..Limits::default() };
        let (mut array, mut model) = (Array::default(), BTreeMap::new());
        for _ in 0..60 {
            let (clone, before) = (array.clone(), contents(&array, 0..=Array::MAX_INDEX));
            for _ in 0..50 {
                let index = base + rng.u64(..=spread);
                assert_eq!(array.get(index).as_deref(), model.get(&index).map(Vec::as_slice));
                let value = match rng.bool() {
                    true => (rng.i64(..) >> rng.u8(..64)).to_string().into_bytes(),
                    false => vec![rng.u8(..); rng.usize(..12)],
                };
                assert_eq!(array.set(index, &value, &limits), model.insert(index, value).is_none());
            }
            let first = base + rng.u64(..=spread);
            let indexes = first..=first.saturating_add(rng.u64(..=spread)).min(Array::MAX_INDEX);
            let expected = model.range(indexes.clone()).rev().map(|(at, it)| (*at, it.clone()));
            assert_eq!(contents(&array, indexes.clone()), Vec::from_iter(expected));
            let removed = model.extract_if(indexes.clone(), |_, _| true).count();
            assert_eq!(array.remove(indexes, &limits), removed);
            assert_eq!(array.len(), model.len());
            assert_eq!(array.end(), model.keys().last().map_or(0, |last| last + 1));
            assert_eq!(contents(&clone, 0..=Array::MAX_INDEX), before);
        }
        array.remove(0..=Array::MAX_INDEX, &limits);
        assert_eq!(array.heap_bytes(), Array::default().heap_bytes());
    }
}

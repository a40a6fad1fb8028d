use std::collections::VecDeque;

use fastrand::Rng;

use super::*;

fn sample(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..100) {
        0 => vec![b'g'; rng.usize(65_510..65_540)],
        1..10 => vec![b'm'; rng.choice([63, 64, 127, 128, 256, 3000, 9000]).unwrap()],
        10..40 => (rng.i64(..) >> rng.u8(..64)).to_string().into_bytes(),
        _ => vec![b'a'; rng.usize(..3)],
    }
}

fn owned(element: Element) -> Vec<u8> {
    element.item().to_vec()
}

fn change_both(rng: &mut Rng, list: &mut List, model: &mut VecDeque<Vec<u8>>, limits: &Limits) {
    let (bytes, index) = (sample(rng), rng.usize(..=model.len()));
    // The model is turned so that the chosen end is its front.
    let end = if rng.bool() { End::Front } else { End::Back };
    let turn = |model: &mut VecDeque<_>| {
        if end == End::Back {
            model.make_contiguous().reverse();
        }
    };
    match rng.u8(..12) {
        0..3 => {
            list.insert(index, &bytes, limits);
            return model.insert(index, bytes);
        }
        3 if index < model.len() => {
            list.set(index, &bytes, limits);
            return model[index] = bytes;
        }
        _ => turn(model),
    }
    match rng.u8(..10) {
        0..6 => {
            list.push(end, &bytes, limits);
            model.push_front(bytes);
        }
        6 | 7 => assert_eq!(list.pop(end, limits, owned), model.pop_front()),
        8 => {
            let count = rng.usize(..6);
            list.cut(end, count, limits);
            model.drain(..count.min(model.len()));
        }
        _ => {
            let (most, len_before) = (rng.usize(..6), model.len());
            let mut matches = 0..most;
            model.retain(|other| *other != bytes || matches.next().is_none());
            assert_eq!(list.remove_equal(end, &bytes, most, limits), len_before - model.len());
        }
    }
    turn(model);
}

#[test]
fn a_list_behaves_like_a_deque_at_every_node_size() {
    for (seed, size) in [0, 1, 2, 5, 128, -1, -2, -5, -9].repeat(4).into_iter().enumerate() {
        let rng = &mut Rng::with_seed(seed as u64);
        let limits = Limits { list_max_listpack_size: size, ..Limits::default() };
        let (mut list, mut model) = (List::default(), VecDeque::new());
        for _ in 0..250 {
            change_both(rng, &mut list, &mut model, &limits);
            let index = rng.usize(..model.len() + 2);
            assert_eq!(list.len(), model.len());
            assert!(list.iter().rev().map(owned).eq(model.iter().rev().cloned()));
            assert!(list.iter_from(index).map(owned).eq(model.iter().skip(index).cloned()));
            for node in list.nodes_from(0).filter(|node| node.size() < 65_000) {
                assert_eq!(node.listpack_bytes(), node.iter().map(listpack::bytes).sum::<usize>());
            }
        }
        list.cut(End::Back, usize::MAX, &limits);
        assert!(list.heap_bytes() < 512, "seed {seed}");
    }
}

#[test]
fn a_list_becomes_a_chain_when_full_and_goes_back_at_half() {
    // Ten bytes take twelve in a listpack, and 8 KiB hold 682 of them.
    for (size, full, half) in [(4, 4, 2), (-2, 682, 340)] {
        let limits = Limits { list_max_listpack_size: size, ..Limits::default() };
        let mut list = List::default();
        while list.encoding() == "listpack" {
            list.push(End::Back, b"ten bytes!", &limits);
        }
        assert_eq!(list.len(), full + 1);
        while list.encoding() == "quicklist" {
            list.pop(End::Back, &limits, owned);
        }
        assert_eq!(list.len(), half);
    }
}

#[test]
fn one_push_of_very_many_empty_strings_outgrows_a_node() {
    let mut list = List::default();
    list.push_all(End::Front, std::iter::repeat_n(&b""[..], 70_000), &Limits::default());
    assert_eq!(list.iter().count(), 70_000);
}

#[test]
fn a_long_list_costs_little_more_than_its_elements() {
    let mut list = List::default();
    (0..100_000).for_each(|_| list.push(End::Front, b"ten bytes!", &Limits::default()));
    assert!(list.heap_bytes() < 100_000 * 12 * 101 / 100, "{}", list.heap_bytes());
    assert_eq!(size_of::<List>(), 8);
}

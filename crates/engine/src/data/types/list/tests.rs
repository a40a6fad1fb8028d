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
fn a_list_behaves_like_a_deque_at_every_node_size_and_depth() {
    for (seed, size) in [0, 1, 2, 5, 128, -1, -2, -5, -9].repeat(4).into_iter().enumerate() {
        let rng = &mut Rng::with_seed(seed as u64);
        let (list_max_listpack_size, list_compress_depth) = (size, seed / 9 % 3);
        let limits = Limits { list_max_listpack_size, list_compress_depth, ..Limits::default() };
        let (mut list, mut model) = (List::default(), VecDeque::new());
        for _ in 0..250 {
            change_both(rng, &mut list, &mut model, &limits);
            let index = rng.usize(..model.len() + 2);
            assert_eq!(list.len(), model.len());
            let mut backwards = model.iter().rev();
            let differs =
                |element: Element| (Some(&owned(element)) != backwards.next()).then_some(());
            assert!(list.find(End::Back, differs).is_none() && backwards.len() == 0);
            assert!(list.to_vec(index..usize::MAX).iter().eq(model.iter().skip(index)));
            let nodes = match list.0.form() {
                Form::Small(node) => vec![Cow::Borrowed(node)],
                Form::Large(chain) => chain.nodes_from(0).map(|node| node.read()).collect(),
            };
            for node in nodes.iter().filter(|node| node.size() < 65_000) {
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
    assert_eq!(list.to_vec(0..usize::MAX).len(), 70_000);
}

#[test]
fn a_long_list_costs_little_more_than_its_elements() {
    let mut list = List::default();
    (0..100_000).for_each(|_| list.push(End::Front, b"ten bytes!", &Limits::default()));
    assert!(list.heap_bytes() < 100_000 * 12 * 101 / 100, "{}", list.heap_bytes());
    assert_eq!(size_of::<List>(), 8);
}

#[test]
fn only_the_nodes_past_the_depth_are_compressed_whatever_changes_the_list() {
    let limits = Limits { list_max_listpack_size: 8, list_compress_depth: 2, ..Limits::default() };
    let (mut list, rng) = (List::default(), &mut Rng::with_seed(1));
    let line = |rng: &mut Rng| format!("{} {}", "a line of a log ".repeat(20), rng.u8(..40));
    for step in 0..2000 {
        let (bytes, end) = (line(rng).into_bytes(), rng.choice([End::Front, End::Back]).unwrap());
        match rng.u8(..if step < 100 { 1 } else { 9 }) {
            0..4 => list.push(end, &bytes, &limits),
            4 => list.insert(rng.usize(..list.len()), &bytes, &limits),
            5 => list.set(rng.usize(..list.len()), &bytes, &limits),
            6 => _ = list.remove_equal(end, &bytes, 1, &limits),
            7 => list.cut(end, 2, &limits),
            _ => _ = list.pop(end, &limits, owned),
        }
        let Form::Large(chain) = list.0.form() else { continue };
        let are_plain = chain.nodes_from(0).map(|node| matches!(node, node::Node::Plain(_)));
        let are_plain: Vec<_> = are_plain.collect();
        let is_near_an_end = |at: usize| at < 2 || at + 2 >= are_plain.len();
        assert!((0..are_plain.len()).all(|at| are_plain[at] == is_near_an_end(at)), "{step}");
    }
    assert!(list.heap_bytes() < list.len() * 320 / 3);
}

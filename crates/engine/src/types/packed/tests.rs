use std::collections::VecDeque;

use fastrand::Rng;

use super::*;

/// Strings on both sides of every boundary in the encoding.
fn sample(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..8) {
        0..3 => {
            let edge = (1i128 << rng.u8(..65)) + rng.i128(-1..=1);
            (if rng.bool() { edge } else { -edge }).to_string().into_bytes()
        }
        3 => rng.choice(["", "-0", "007", "+1", "1 ", "-"]).unwrap().into(),
        4 => vec![rng.u8(..); rng.choice([127, 128, 255, 256, 300]).unwrap()],
        5 if rng.u8(..50) == 0 => vec![rng.u8(..); rng.usize(65_535..=65_536)],
        _ => (0..rng.usize(..6)).map(|_| rng.u8(..)).collect(),
    }
}

fn owned(element: Element) -> Vec<u8> {
    element.item().to_vec()
}

#[test]
fn a_packed_sequence_behaves_like_a_vector() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..100 {
        let (mut packed, mut model) = (Packed::default(), Vec::new());
        for _ in 0..60 {
            let index = rng.usize(..=model.len());
            let removed = rng.usize(..=(model.len() - index).min(2));
            let added: Vec<_> = (0..rng.usize(..4)).map(|_| sample(&mut rng)).collect();
            let elements: Vec<_> = added.iter().map(|bytes| Element::new(bytes)).collect();
            packed.splice(packed.iter().skipping(index).place(), removed, &elements);
            model.splice(index..index + removed, added);

            assert_eq!(packed.len(), model.len());
            assert_eq!(packed.iter().map(owned).collect::<Vec<_>>(), model);
            let needle = sample(&mut rng);
            let found = packed.find(&needle, 1).map(|(index, _)| index);
            assert_eq!(found, model.iter().position(|bytes| *bytes == needle));
        }
    }
}

#[test]
fn a_packed_deque_behaves_like_a_deque() {
    let mut rng = Rng::with_seed(2);
    for _ in 0..100 {
        let (mut deque, mut model) = (PackedDeque::default(), VecDeque::new());
        for _ in 0..100 {
            let (bytes, index) = (sample(&mut rng), rng.usize(..=model.len()));
            match rng.u8(..11) {
                0 | 1 => {
                    deque.push_front(Element::new(&bytes));
                    model.push_front(bytes);
                }
                2 | 3 => {
                    deque.push_back(Element::new(&bytes));
                    model.push_back(bytes);
                }
                4 | 5 => {
                    deque.insert(index, Element::new(&bytes));
                    model.insert(index, bytes);
                }
                6 => assert_eq!(deque.pop_front().map(owned), model.pop_front()),
                7 => assert_eq!(deque.pop_back().map(owned), model.pop_back()),
                8 => {
                    let end = (index + rng.usize(..3)).min(model.len());
                    deque.remove(index..end);
                    model.drain(index..end);
                }
                9 => {
                    let mut tail = deque.split_off(index);
                    tail.append(&deque);
                    deque = tail;
                    model.rotate_left(index);
                }
                _ => deque.shrink_to_fit(),
            }
            assert!(deque.iter().map(owned).eq(model.iter().cloned()));
            assert!(deque.iter().rev().map(owned).eq(model.iter().rev().cloned()));
            assert_eq!(deque.iter().nth(index).map(owned).as_ref(), model.get(index));
            assert_eq!(deque.size(), deque.iter().map(|e| e.size_in_deque()).sum::<usize>());
        }
    }
}

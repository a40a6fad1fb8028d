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

use std::collections::BTreeSet;

use super::*;
use crate::data::types::dict::tests::name;

#[test]
fn every_form_behaves_like_a_set() {
    let mut rng = Rng::with_seed(6);
    let (limits, mut encodings) = (Limits::default(), BTreeSet::new());
    for round in 0..60 {
        let (mut set, mut model) = (Set::default(), BTreeSet::new());
        for step in 0..400 {
            let member = match round % 3 {
                kind if kind == 0 || step < 100 => {
                    (rng.i64(..) >> rng.u8(..64)).to_string().into_bytes()
                }
                1 => name(rng.usize(..20)),
                _ => name(rng.usize(..300)),
            };
            assert_eq!(set.contains(&member), model.contains(&member));
            match rng.u8(..5) {
                0 => assert_eq!(set.remove(&member), model.remove(&member)),
                1 if !model.is_empty() => set.pop(&mut rng, |member| assert!(model.remove(member))),
                _ => assert_eq!(set.insert(&member, &limits), model.insert(member)),
            }
            assert_eq!(set.len(), model.len());
        }
        assert_eq!(set.iter().map(|member| member.to_vec()).collect::<BTreeSet<_>>(), model);
        encodings.insert(set.encoding());
    }
    assert_eq!(encodings.len(), 3);
}

#[test]
fn building_at_once_picks_the_form_and_refuses_a_repeat() {
    let limits = Limits::default();
    for (count, last, encoding) in [
        (511, Element::Int(i64::MIN), "intset"),
        (512, Element::Int(-1), "hashtable"),
        (127, Element::Bytes(&[0; 64]), "listpack"),
        (127, Element::Bytes(&[0; 65]), "hashtable"),
        (128, Element::Bytes(b""), "hashtable"),
    ] {
        let mut members: Vec<_> = (0..count).map(Element::Int).chain([last]).collect();
        let set = Set::from_elements(&members, &limits).unwrap();
        assert_eq!((set.len(), set.encoding()), (members.len(), encoding));
        assert!(members.iter().all(|member| set.contains(&member.item())));
        members[0] = last;
        assert!(Set::from_elements(&members, &limits).is_none());
    }
}

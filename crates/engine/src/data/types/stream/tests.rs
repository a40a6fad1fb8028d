use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;

type Fields = Vec<Vec<u8>>;

fn owned(entry: Entry) -> (StreamId, Fields) {
    (entry.id, entry.fields().flat_map(|(name, value)| [name.to_vec(), value.to_vec()]).collect())
}

fn random_id(rng: &mut Rng, below: StreamId) -> StreamId {
    StreamId::new(rng.u64(0..=below.ms + 1), rng.u64(0..3))
}

fn random_fields(rng: &mut Rng) -> Fields {
    let names = if rng.u8(..4) == 0 { rng.usize(1..4) } else { 2 };
    (0..names)
        .flat_map(|name| {
            let len = if rng.u8(..10) == 0 { rng.usize(..300) } else { rng.usize(..4) };
            [vec![b'f'; name], vec![rng.u8(..); len]]
        })
        .collect()
}

#[test]
fn a_stream_behaves_like_an_ordered_map() {
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let limits = Limits { stream_node_max_entries: rng.usize(..8), ..Limits::default() };
        let mut stream = Stream::default();
        let mut model = BTreeMap::<StreamId, Fields>::new();
        for _ in 0..300 {
            let last = stream.entries().last_id();
            match rng.u8(..20) {
                0..12 => {
                    let id = StreamId::new(last.ms + rng.u64(..2), rng.u64(..3));
                    let fields = random_fields(rng);
                    let added = stream.append(id, fields.iter().map(Vec::as_slice), &limits);
                    assert_eq!(added, id > last);
                    if added {
                        model.insert(id, fields);
                    }
                }
                12..18 => {
                    let id = if rng.bool() { last } else { random_id(rng, last) };
                    let deleted =
                        stream.delete(id, References::Keep, &mut Released::new()) == Deletion::Done;
                    assert_eq!(deleted, model.remove(&id).is_some());
                }
                18 => stream.set_history(random_id(rng, last), StreamId::MIN, 1000),
                _ => trim_both(rng, &mut stream, &mut model),
            }
            let entries = stream.entries();
            let (start, end) = (random_id(rng, last), random_id(rng, last));
            let mut expected: Vec<_> = model.clone().into_iter().collect();
            assert_eq!(entries.len(), expected.len());
            assert_eq!(entries.first().map(owned).as_ref(), expected.first());
            assert_eq!(entries.last().map(owned).as_ref(), expected.last());
            expected.retain(|(id, _)| (start..=end).contains(id));
            assert_eq!(entries.range(start, end).map(owned).collect::<Vec<_>>(), expected);
            expected.reverse();
            assert_eq!(entries.range_rev(start, end).map(owned).collect::<Vec<_>>(), expected);
        }
        let threshold = Threshold::MinId(StreamId::MAX);
        stream.trim(
            Trim { threshold, is_approximate: false, limit: usize::MAX },
            References::Keep,
            &mut Released::new(),
        );
        assert_eq!(stream.heap_bytes(), Stream::default().heap_bytes(), "seed {seed}");
    }
}

fn trim_both(rng: &mut Rng, stream: &mut Stream, model: &mut BTreeMap<StreamId, Fields>) {
    let (threshold, due) = if rng.bool() {
        let max = rng.usize(..30);
        (Threshold::MaxLen(max), model.len().saturating_sub(max))
    } else {
        let min = random_id(rng, stream.entries().last_id());
        (Threshold::MinId(min), model.range(..min).count())
    };
    let trim = Trim { threshold, is_approximate: rng.bool(), limit: usize::MAX };
    let trimmed = stream.trim(trim, References::Keep, &mut Released::new());
    let count = trimmed.map_or(0, |trimmed| trimmed.count);
    assert!(count == due || (trim.is_approximate && count < due));
    let len_before = model.len();
    model.retain(|id, _| trimmed.is_none_or(|trimmed| *id > trimmed.through));
    assert_eq!(len_before - model.len(), count);
}

#[test]
fn a_pending_entry_has_one_owner_at_most() {
    let rng = &mut Rng::with_seed(1);
    let mut stream = Stream::default();
    stream.add_group(b"group", Group::new(StreamId::MIN, None));
    let mut model = BTreeMap::<StreamId, Option<Vec<u8>>>::new();
    for _ in 0..2000 {
        let (id, name) = (StreamId::new(1, rng.u64(..20)), [rng.u8(..4)]);
        stream.edit_group(b"group", |group, _| {
            match rng.u8(..10) {
                0..6 => {
                    group.add_consumer(&name, 0, None);
                    let owner = (rng.u8(..5) > 0).then_some(&name[..]);
                    group.assign(id, owner, 0, 1);
                    model.insert(id, owner.map(<[u8]>::to_vec));
                }
                6..9 => assert_eq!(group.acknowledge(id), model.remove(&id).is_some()),
                _ => {
                    let held = model.extract_if(.., |_, owner| owner.as_deref() == Some(&name));
                    assert_eq!(group.remove_consumer(&name).unwrap_or(0), held.count());
                }
            }
            let owners = group.pending_from(StreamId::MIN).map(|(id, entry)| (id, entry.owner()));
            assert!(owners.eq(model.iter().map(|(id, owner)| (*id, owner.as_deref()))));
            for consumer in group.consumers() {
                let held = model.iter().filter(|(_, by)| by.as_deref() == Some(consumer.name()));
                assert!(consumer.pending_from(StreamId::MIN).eq(held.map(|(id, _)| *id)));
            }
        });
    }
    assert!(stream.remove_group(b"group").is_some());
    assert_eq!(stream.heap_bytes(), Stream::default().heap_bytes());
}

#[test]
fn ids_step_across_milliseconds_and_stop_at_the_ends() {
    assert_eq!(StreamId::new(1, u64::MAX).next(), Some(StreamId::new(2, 0)));
    assert_eq!(StreamId::new(2, 0).previous(), Some(StreamId::new(1, u64::MAX)));
    assert_eq!((StreamId::MAX.next(), StreamId::MIN.previous()), (None, None));
    assert_eq!(&*StreamId::MAX.text(), b"18446744073709551615-18446744073709551615");
}

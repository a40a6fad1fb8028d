use super::*;
use crate::data::types::array::Array;
use crate::data::types::packed::Element;
use crate::data::types::stream::{Group, Stream, StreamId};
use crate::data::types::{Limits, hash::Hash, list::End, list::List, set::Set, zset::SortedSet};
use crate::data::value::{Value, ValueRef};
use fastrand::Rng;

const SEEDS: std::ops::Range<u64> = 0..60;

fn text(rng: &mut Rng) -> Vec<u8> {
    match rng.u8(..20) {
        0..6 => (rng.i64(..) >> rng.u8(..64)).to_string().into_bytes(),
        6..8 => format!("{}ab", rng.u8(..)).repeat(rng.usize(..200)).into_bytes(),
        8 => (0..rng.usize(..5000)).map(|_| rng.u8(..4)).collect(),
        _ => (0..rng.usize(..40)).map(|_| rng.u8(..)).collect(),
    }
}

fn random_stream(rng: &mut Rng, len: usize, limits: &Limits) -> Stream {
    let (mut stream, mut group) = (Stream::default(), Group::new(StreamId::new(3, 1), Some(2)));
    group.add_consumer(b"ann", 1000, None);
    for ms in 1..len as u64 {
        let (id, name) = (StreamId::new(ms, rng.u64(..)), [rng.u8(..2)]);
        stream.append(id, [&name[..], &text(rng)].into_iter(), limits);
        if rng.bool() {
            group.assign(id, rng.bool().then_some(b"ann"), rng.i64(0..), rng.u64(..9));
        }
    }
    stream.add_group(b"readers", group);
    stream
}

/// One value of each type, with up to `most` elements.
fn random_values(rng: &mut Rng, most: usize) -> [Value<'static>; 8] {
    let (limits, len) = (&Limits::default(), rng.usize(1..=most));
    let (mut list, mut set, mut zset) = (List::default(), Set::default(), SortedSet::default());
    let (mut hash, mut timed) = (Hash::default(), Hash::default());
    let mut array = Array::default();
    array.seek(rng.u64(..) >> rng.u8(..64));
    for _ in 0..len {
        let (name, value) = (text(rng), text(rng));
        list.push(End::Back, &name, limits);
        set.insert(&name, limits);
        zset.insert(&name, rng.choice([0.1, -7.0, f64::INFINITY, 1e300]).unwrap(), limits);
        hash.insert(&name, &value, limits);
        array.set(rng.u64(..=Array::MAX_INDEX) >> rng.u8(..64), &value, limits);
        timed.insert(&name, &value, limits);
        if rng.bool() {
            timed.set_deadline(&name, rng.i64(0..=i64::MAX));
        }
    }
    [
        Value::string(text(rng).repeat(len)),
        Value::List(list),
        Value::Set(set),
        Value::SortedSet(zset),
        Value::Hash(hash),
        Value::Hash(timed),
        Value::Stream(random_stream(rng, len, limits)),
        Value::Array(array),
    ]
}

/// What a value holds, a line for each element.
fn lines(value: ValueRef) -> Vec<String> {
    let show = |bytes: &[u8]| bytes.escape_ascii().to_string();
    let sorted = |mut lines: Vec<String>| {
        lines.sort();
        lines
    };
    match value {
        ValueRef::List(list) => list.to_vec(0..usize::MAX).iter().map(|it| show(it)).collect(),
        ValueRef::Set(set) => sorted(set.iter().map(|member| show(&member)).collect()),
        ValueRef::SortedSet(zset) => {
            zset.iter().map(|(member, score)| format!("{}={score}", show(&member))).collect()
        }
        ValueRef::Hash(hash) => {
            let line = |field: &[u8], value: &[u8]| match hash.deadline(field) {
                Some(deadline) => format!("{}={}@{deadline}", show(field), show(value)),
                None => format!("{}={}", show(field), show(value)),
            };
            sorted(hash.iter().map(|(field, value)| line(&field, &value)).collect())
        }
        ValueRef::Stream(stream) => {
            let entries = stream.entries().range(StreamId::MIN, StreamId::MAX);
            let mut lines: Vec<_> = entries
                .map(|entry| format!("{:?} {:?}", entry.id, entry.fields().collect::<Vec<_>>()))
                .collect();
            lines.extend(stream.groups().map(|(name, group)| {
                let pending = group.pending_from(StreamId::MIN);
                let pending =
                    pending.map(|(id, it)| (id, it.owner(), it.delivery_time, it.delivery_count));
                let unowned = group.unowned_from(0).map(|(_, id)| id);
                let lists = (Vec::from_iter(pending), Vec::from_iter(unowned));
                format!("{} {} {lists:?}", show(name), group.consumers().len())
            }));
            lines
        }
        ValueRef::Array(array) => {
            let lines =
                array.range(0..=Array::MAX_INDEX).map(|(at, it)| format!("{at}={}", show(&it)));
            lines.chain([format!("next {}", array.cursor())]).collect()
        }
        string => vec![show(&string.as_string().unwrap())],
    }
}

fn restore(payload: &[u8]) -> Result<Value<'static>> {
    let (data, version) = unseal(payload, false).expect("the seal is intact");
    undump(data, version, &Limits::default())
}

#[test]
fn every_type_survives_a_dump() {
    for seed in SEEDS {
        for value in random_values(&mut Rng::with_seed(seed), if seed < 4 { 2500 } else { 20 }) {
            let copy = restore(&dump(value.as_ref())).unwrap();
            assert_eq!(lines(copy.as_ref()), lines(value.as_ref()), "seed {seed}");
        }
    }
}

#[test]
fn a_value_written_in_pieces_has_the_same_bytes() {
    let mut values = random_values(&mut Rng::with_seed(1), 3000);
    values[0] = Value::string(vec![7; 300_000]);
    for value in values {
        let (mut whole, mut cut) = (Output::new(false), Output::new(false));
        write_value(&mut whole, value.as_ref(), None, usize::MAX);
        let (mut place, mut pieces) = (None, 0);
        while pieces == 0 || place.is_some() {
            let limit = cut.effort() + 1000;
            place = write_value(&mut cut, value.as_ref(), place, limit);
            pieces += 1;
        }
        assert!(pieces > 5 && cut.bytes == whole.bytes, "{}", value.as_ref().type_of().name());
    }
}

#[test]
fn a_mangled_payload_is_refused_or_makes_a_sound_value() {
    let mut rng = Rng::with_seed(2);
    let ours = SEEDS.flat_map(|seed| random_values(&mut Rng::with_seed(seed), 5));
    let ours = ours.map(|value| unseal(&dump(value.as_ref()), false).unwrap().0.to_vec());
    let old = OLD_ENCODINGS.iter().cycle().take(400).map(|(data, _)| data.to_vec());
    for data in ours.chain(old) {
        let cut = undump(&data[..rng.usize(..data.len())], Version(14), &Limits::default());
        assert!(cut.is_err());
        for _ in 0..10 {
            let (mut data, at) = (data.clone(), rng.usize(..data.len()));
            data[at] = *rng.choice(&[0, 1, 0x80, 0x81, 0xC3, 0xFF, data[at] ^ 1]).unwrap();
            if let Ok(value) = undump(&data, Version(14), &Limits::default()) {
                let copy = restore(&dump(value.as_ref())).unwrap();
                assert_eq!(lines(copy.as_ref()), lines(value.as_ref()));
            }
        }
    }
}

#[test]
fn declared_lengths_take_no_memory() {
    const HUGE: &[u8] = b"\x81\x7F\xFF\xFF\xFF\xFF\xFF\xFF\xFF";
    for tag in 0..33 {
        let compressed = [&[tag, 0xC3, 2][..], HUGE, b"\x00a"].concat();
        for data in [[&[tag], HUGE, b"\x01a"].concat(), compressed] {
            assert!(undump(&data, Version(15), &Limits::default()).is_err(), "tag {tag}");
        }
    }
}

/// Encodings that no current server writes, spelled out from the format's description.
const OLD_ENCODINGS: &[(&[u8], &[&str])] = &[
    (b"\x03\x03\x01a\x031.5\x01b\xFE\x01c\xFF", &["c=-inf", "a=1.5", "b=inf"]),
    (b"\x09\x0A\x01\x01f\x02\x02hi..\xFF", &["f=hi"]),
    (
        b"\x0A\x1A\x1A\0\0\0\x14\0\0\0\x04\0\0\x02hi\x04\xF3\x02\xC0\0\x80\x04\xF0\x01\0\x01\xFF",
        &["hi", "2", "-32768", "65537"],
    ),
    (b"\x0B\x0C\x02\0\0\0\x02\0\0\0\xFF\xFF\x07\0", &["-1", "7"]),
    (b"\x0C\x13\x13\0\0\0\x0D\0\0\0\x02\0\0\x01m\x03\x030.5\xFF", &["m=0.5"]),
    (b"\x0D\x11\x11\0\0\0\x0D\0\0\0\x02\0\0\x01f\x03\xFE\xF6\xFF", &["f=-10"]),
    (b"\x0E\x01\x0E\x0E\0\0\0\x0A\0\0\0\x01\0\0\x01x\xFF", &["x"]),
    (b"\x16\x02\x09\x01f\x01v\0\x01g\x01w", &["f=v@9", "g=w"]),
    (b"\x17\x0F\x0F\0\0\0\x03\0\x81f\x02\x81v\x02\x09\x01\xFF", &["f=v@9"]),
];

#[test]
fn old_encodings_are_read() {
    for (data, expected) in OLD_ENCODINGS {
        let value = undump(data, Version(12), &Limits::default());
        assert_eq!(lines(value.unwrap().as_ref()), *expected, "tag {}", data[0]);
    }
}

#[test]
fn what_cannot_be_held_is_named() {
    let refusal = |data| undump(data, Version(14), &Limits::default()).err().unwrap().to_string();
    let json = b"\x07\x81\x45\xE2\x52\x38\xDF\x91\x2C\x03";
    assert_eq!(refusal(&json[..]), "Shardwell cannot hold a value of the module type ReJSON-RL");
    assert_eq!(refusal(b"\x21\x01"), "Shardwell cannot hold a value of Redis's type 33");
}

#[test]
fn a_seal_is_checked() {
    // As Redis 7.4.7 dumps the string "bar".
    let payload = b"\x00\x03bar\x0C\x00\x2D\xC8\x7D\xA0\x14\x4C\x63\x5E";
    assert_eq!(seal(b"\x00\x03bar".to_vec(), Version(12)), payload);
    assert!(unseal(&[b"\x00\x03baz", &payload[5..]].concat(), false).is_none());
    assert!(unseal(&seal(b"\x00\x03bar".to_vec(), Version(16)), false).is_none());
    assert!(unseal(b"\x00\x03bar\x0C\0\0\0\0\0\0\0\0\0", false).is_some());
}

#[test]
fn listpack_elements_of_every_width_read_back() {
    let ints = (0..64).flat_map(|shift| [i64::MAX >> shift, (i64::MAX >> shift) ^ -1, 1 << shift]);
    let lens = [0, 63, 64, 125, 126, 4095, 4096, 16_377, 16_378, 16_379];
    let strings = lens.map(|len| vec![b'x'; len]);
    let elements: Vec<_> =
        ints.map(Element::Int).chain(strings.iter().map(|text| Element::Bytes(text))).collect();
    let mut builder = listpack::Builder::default();
    elements.iter().for_each(|element| builder.string(&element.item()));
    assert_eq!(listpack::parse(&builder.finish()).unwrap(), elements);
}

/// The version in which a value is written for `reader`, and what then reads back.
fn written_for(value: ValueRef, reader: Version) -> (Version, Value<'static>) {
    let mut out = Output::new(true);
    out.reader = reader;
    let version = write_tag(&mut out, value);
    write_value(&mut out, value, None, usize::MAX);
    (version, undump(&out.bytes, version, &Limits::default()).unwrap())
}

#[test]
fn each_reader_gets_the_oldest_version_that_holds_the_data() {
    let values = random_values(&mut Rng::with_seed(1), 3000);
    for (reader, expected) in [
        (Version::NEWEST, [9, 9, 9, 9, 9, 12, 14, 14]),
        (Version::FIELD_DEADLINES, [9, 9, 9, 9, 9, 12, 11, 14]),
        (Version::PORTABLE, [9, 9, 9, 9, 9, 12, 10, 14]),
        (Version::VALKEY, [9, 9, 9, 9, 9, 80, 11, 14]),
    ] {
        for (value, expected) in values.iter().zip(expected) {
            let (version, copy) = written_for(value.as_ref(), reader);
            assert_eq!(version, Version(expected));
            assert_eq!(lines(copy.as_ref()), lines(value.as_ref()), "{reader:?}");
        }
    }
    assert!(Version::VALKEY.reads(Version(11)) && !Version::VALKEY.reads(Version(12)));
    assert!(!Version::NEWEST.reads(Version::VALKEY));
}

#[test]
fn a_large_node_with_long_names_stays_small() {
    let limits =
        Limits { stream_node_max_entries: 0, stream_node_max_bytes: 0, ..Limits::default() };
    let (mut stream, name) = (Stream::default(), vec![b'n'; 50_000]);
    for ms in 1..5000 {
        let name = if ms == 2 { &b"other"[..] } else { &name };
        stream.append(StreamId::new(ms, 0), [name, b"v"].into_iter(), &limits);
    }
    stream.delete(StreamId::new(1, 0), Default::default(), &mut Default::default());
    let copy = restore(&dump(ValueRef::Stream(&stream))).unwrap();
    assert!(copy.as_ref().heap_bytes() < 200_000);
    let Value::Stream(copy) = copy else { panic!("not a stream") };
    assert_eq!(copy.entries().len(), 4998);
    assert!(copy.entries().last().unwrap().fields().eq([(&name[..], &b"v"[..])]));
}

#[test]
fn a_count_of_entries_past_the_limit_is_read() {
    let data = b"\x15\0\0\0\0\0\0\0\0\x81\x80\0\0\0\0\0\0\0\0";
    let Ok(Value::Stream(stream)) = undump(data, Version(11), &Limits::default()) else { panic!() };
    assert_eq!(stream.entries().added(), i64::MAX as u64);
}

#[test]
fn hashes_with_a_template_are_read() {
    let pack = |elements: &[&str]| {
        let (mut builder, mut out) = (listpack::Builder::default(), Output::new(false));
        elements.iter().for_each(|element| builder.string(element.as_bytes()));
        out.string(&builder.finish());
        out.bytes
    };
    let read = |tag, data: &[u8]| {
        let data = [b"\x07\x02\x02id\x04name", data].concat();
        let (mut source, mut decoder) = (&data[..], Decoder::default());
        let mut input = Input::new(&mut source, 16);
        decoder.read_template(&mut input)?;
        let value = decoder.read(&mut input, tag, Version(15), &Limits::default())?;
        Result::Ok(lines(value.unwrap().as_ref()))
    };
    let (packed, plain) = (pack(&["7", "12", "ann"]), &b"\xC0\x0C\x03ann"[..]);
    let names = [[&[0], &pack(&["id", "name"])[..]].concat(), b"\x01\x02\x02id\x04name".to_vec()];
    let mut hashes = vec![(30, packed.clone()), (32, [&[7], plain].concat())];
    for names in &names {
        hashes.extend([(29, [&names[..], &packed].concat()), (31, [names, plain].concat())]);
    }
    for (tag, data) in hashes {
        assert_eq!(read(tag, &data).unwrap(), ["id=12", "name=ann"], "tag {tag}");
    }
    for values in [&["8", "12", "ann"][..], &["7", "12"], &["x", "12", "ann"], &[]] {
        assert!(read(30, &pack(values)).is_err(), "{values:?}");
    }
}

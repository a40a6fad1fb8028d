use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use shardwell_resp::*;
use std::sync::Arc;

const LIMITS: RequestLimits = RequestLimits { max_bulk_bytes: 1 << 20, authenticated: true };

type Words = Vec<Vec<u8>>;

fn parse(input: &[u8]) -> Result<Option<(Words, usize)>, ProtocolError> {
    let (mut input, mut spans) = (input.to_vec(), Vec::new());
    let end = match parse_request(&input, 0, LIMITS, &mut spans)? {
        Parsed::Incomplete => return Ok(None),
        Parsed::Array { end } => end,
        Parsed::Inline { line, end } => {
            split_inline(&mut input, line, &mut Vec::new(), &mut spans)?;
            end
        }
    };
    Ok(Some((spans.iter().map(|span| span.of(&input).to_vec()).collect(), end)))
}

#[test]
fn malformed_requests_name_their_fault() {
    use ProtocolError::*;
    let long = "1".repeat(70_000);
    for (input, error) in [
        ("*abc\r\n", ArgumentCount),
        ("*3000000000\r\n", ArgumentCount),
        ("*1\r\n$-1\r\n", BulkLength),
        ("*1\r\n$01\r\nx\r\n", BulkLength),
        ("*1\r\n$1048577\r\n", BulkLength),
        ("*1\r\n:1\r\n", NotBulk(b':')),
        ("*1\r\n\r\n", NotBulk(b'\r')),
        ("SET k \"open\r\n", Quotes),
        ("SET k 'a'b\r\n", Quotes),
        (&long, LongInline),
        (&format!("*{long}"), LongCountLine),
        (&format!("*1\r\n${long}"), LongLengthLine),
    ] {
        assert_eq!(parse(input.as_bytes()), Err(error), "{input:.30?}");
    }
}

#[test]
fn requests_are_small_until_the_client_logs_in() {
    let limits = RequestLimits { authenticated: false, ..LIMITS };
    let parse = |input: &[u8]| parse_request(input, 0, limits, &mut Vec::new());
    assert_eq!(parse(b"*11\r\n"), Err(ProtocolError::ArgumentCountBeforeAuth));
    assert_eq!(parse(b"*1\r\n$16385\r\n"), Err(ProtocolError::BulkLengthBeforeAuth));
    assert_eq!(parse(b"*10\r\n$16384\r\n"), Ok(Parsed::Incomplete));
}

#[test]
fn inline_words_honour_quotes_and_escapes() {
    let words = split_words(br#" a "b \x41\n\q" 'it\'s \n' half" quoted" "" "#).unwrap();
    assert_eq!(words, [&b"a"[..], b"b A\nq", br"it's \n", b"half quoted", b""]);
}

#[test]
fn numbers_have_one_spelling() {
    assert_eq!(parse_int(b"-9223372036854775808"), Some(i64::MIN));
    for bad in ["", "-", "-0", "+1", "01", "1 ", "9223372036854775808", "99999999999999999999"] {
        assert_eq!(parse_int(bad.as_bytes()), None, "{bad}");
    }
    for bad in ["", " 1", "1 ", "nan", "1e999", "1e-999", "0x"] {
        assert_eq!(parse_float(bad.as_bytes()), None, "{bad}");
    }
    assert_eq!(parse_float(b"-0x1.8p1"), Some(-3.0));
    assert_eq!(parse_float(b"+inf"), Some(f64::INFINITY));
}

#[test]
fn doubles_are_laid_out_as_redis_does() {
    for text in
        ["0", "-0", "3", "-2.5", "0.000001", "1e-7", "0.001234567", "1.2345678e-4", "1e+21", "-inf"]
    {
        assert_eq!(&*format_double(text.parse().unwrap()), text.as_bytes());
    }
}

#[test]
fn shared_strings_keep_their_place_in_an_aggregate() {
    let (mut reply, long) =
        (Reply::new(true), Arc::new(Excerpt::copy_of(&[b'x'; SHARED_FROM_BYTES])));
    reply.error("ERR two\r\nlines");
    let open = reply.open();
    reply.bulk_shared(&long);
    reply.double(1.5);
    reply.close_map(open, 1);
    let mut bytes = reply.flatten();
    let frames: Vec<_> = std::iter::from_fn(|| Frame::parse(&mut bytes).unwrap()).collect();
    assert_eq!(
        frames,
        [Frame::Error(b"ERR two  lines"), Frame::Map(1), Frame::Bulk(&long), Frame::Double(1.5)]
    );
}

#[test]
fn an_excerpt_is_edited_without_the_rest_of_its_buffer() {
    let mut excerpt = Excerpt::new(b"head value tail".to_vec(), 5..10);
    assert_eq!(&*excerpt, b"value");
    excerpt.to_mut().push(b's');
    excerpt.to_mut().push(b'!');
    assert_eq!(&*excerpt, b"values!");
}

#[test]
fn the_framer_tells_where_an_arriving_argument_will_lie() {
    let arriving = |input: &[u8]| {
        let mut framer = Framer::default();
        assert_eq!(framer.advance(input, LIMITS), Ok(None));
        framer.arriving(input, LIMITS)
    };
    assert_eq!(arriving(b"*2\r\n$1\r\na\r\n$1000\r\nbc"), 18..1020);
    assert_eq!(arriving(b"*2\r\n$1\r\na\r\n$10"), 14..14);
    assert_eq!(arriving(b"GET k"), 5..5);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_request_is_found_exactly_when_its_last_byte_arrives(
        args in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..130), 0..12)
    ) {
        let (mut bytes, mut framer) = (Vec::new(), Framer::default());
        write_command(&mut bytes, &args);
        for len in 0..bytes.len() {
            prop_assert_eq!(framer.advance(&bytes[..len], LIMITS), Ok(None));
            prop_assert!((len..=bytes.len()).contains(&framer.arriving(&bytes[..len], LIMITS).end));
        }
        prop_assert_eq!(framer.advance(&bytes, LIMITS), Ok(Some(bytes.len())));
        prop_assert_eq!(parse(&bytes[..bytes.len() - 1]), Ok(None));
        prop_assert_eq!(parse(&bytes), Ok(Some((args, bytes.len()))));
    }

    #[test]
    fn the_framer_and_the_parser_agree_on_any_input(input in "[*$0-2a\r\n-]{0,24}") {
        let parsed = parse(input.as_bytes()).map(|request| request.map(|(_, end)| end));
        prop_assert_eq!(Framer::default().advance(input.as_bytes(), LIMITS), parsed);
    }

    #[test]
    fn a_double_reads_back_unchanged(value in any::<f64>()) {
        prop_assert_eq!(parse_float(&format_double(value)), Some(value));
    }
}

#[test]
fn a_head_s_pattern_finds_only_the_same_name_and_count() {
    let first = b"*2\r\n$3\r\nGET\r\n$1\r\na\r\n";
    let pattern = shardwell_resp::Head::parse(first, 0).unwrap().pattern(0).unwrap();
    for at in 0..first.len() {
        let mut input = [&first[..], first].concat();
        input[first.len() + at] ^= 1;
        let found = pattern.find(&input, first.len()).map(|head| (head.name, head.count));
        assert_eq!(found, (at >= b"*2\r\n$3\r\nGET".len()).then_some((&b"GET"[..], 2)), "{at}");
    }
    let long = b"*2\r\n$9\r\nRANDOMKEY\r\n$1\r\na\r\n";
    assert!(shardwell_resp::Head::parse(long, 0).unwrap().pattern(0).is_none());
}

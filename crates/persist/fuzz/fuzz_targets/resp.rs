//! Any bytes parse or are refused, the same way whether they arrive at once or one by one.
#![no_main]

use shardwell_resp::{Frame, Framer, Parsed, RequestLimits, parse_request, split_words};

const LIMITS: RequestLimits = RequestLimits { max_bulk_bytes: 512 << 20, authenticated: true };

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut replies = bytes;
    while let Ok(Some(_)) = Frame::parse(&mut replies) {}

    let mut rest = bytes;
    while !rest.is_empty() {
        let (mut spans, mut framer) = (Vec::new(), Framer::default());
        let at_once = parse_request(rest, 0, LIMITS, &mut spans).map(|parsed| match parsed {
            Parsed::Array { end } => Some(end),
            Parsed::Inline { line, end } => {
                _ = split_words(&rest[line]);
                Some(end)
            }
            Parsed::Incomplete => None,
        });
        let mut steps = (1..=rest.len()).map(|len| framer.advance(&rest[..len], LIMITS));
        assert_eq!(steps.find(|step| *step != Ok(None)).unwrap_or(Ok(None)), at_once);
        let Ok(Some(end)) = at_once else { break };
        assert!(spans.iter().all(|span| span.start as usize + span.of(rest).len() < end));
        rest = &rest[end..];
    }
});

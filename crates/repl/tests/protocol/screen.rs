use crate::pair::COMMANDS;
use crate::resp;
use shardwell_repl::Dialect::{self, Redis, Valkey};
use shardwell_repl::{Release, Screen};

fn passes(command: &str, dialect: Dialect) -> bool {
    Screen::new(&COMMANDS).pass(&mut resp(command), dialect).is_ok()
}

#[test]
fn a_command_passes_from_the_first_release_that_knows_it() {
    let redis = [(7, 0), (7, 2), (7, 4), (8, 0), (8, 2), (8, 4), (8, 6), (8, 8)];
    let valkey = [(7, 2), (8, 1), (9, 0), (9, 1)];
    let old = (Some((7, 0)), Some((7, 2)));
    for (command, expected) in [
        ("SET ifeq ifne PXAT 1", old),
        ("XADD s NOMKSTREAM MINID ~ 1 LIMIT 9 5-1 acked idmp", old),
        ("BITOP xor a b", old),
        ("ZUNIONSTORE a 1 count AGGREGATE MAX", old),
        ("FUNCTION LOAD code", old),
        ("RESTORE k 0 value\x0b\0checksum", (Some((7, 2)), Some((7, 2)))),
        ("RESTORE k 0 value\x0c\0checksum", (Some((7, 4)), None)),
        ("RESTORE k 0 value\x50\0checksum", (None, Some((9, 0)))),
        ("HPEXPIREAT h 70368744177663 FIELDS 1 f", (Some((7, 4)), Some((9, 0)))),
        ("HPEXPIREAT h 70368744177664 FIELDS 1 f", (None, Some((9, 0)))),
        ("HGETDEL h FIELDS 1 f", (Some((8, 0)), Some((9, 1)))),
        ("BITOP DIFF a b c", (Some((8, 2)), None)),
        ("XTRIM s MINID 7 ACKED", (Some((8, 2)), None)),
        ("XDELEX s IDS 1 1", (Some((8, 2)), None)),
        ("SET k v IFEQ w", (Some((8, 4)), Some((8, 1)))),
        ("XADD s KEEPREF IDMP p i 1-1 f v", (Some((8, 6)), None)),
        ("XNACK s g FAIL IDS 1 1", (Some((8, 8)), None)),
        ("ZINTERSTORE a 1 b AGGREGATE COUNT", (Some((8, 8)), None)),
        ("GEOSEARCHSTORE a b BYPOLYGON 3 0 0 0 1 1 1", (None, Some((9, 0)))),
    ] {
        let first = |releases: &[(u16, u16)], kind: fn(Release) -> Dialect| {
            releases
                .iter()
                .copied()
                .find(|(major, minor)| passes(command, kind(Release(*major, *minor))))
        };
        assert_eq!((first(&redis, Redis), first(&valkey, Valkey)), expected, "{command}");
        assert!(passes(command, Dialect::Shardwell) && passes(command, Dialect::Tool));
    }
}

#[test]
fn no_byte_of_an_unknown_command_leaves_however_the_stream_is_split() {
    let known = resp("SELECT 1; MULTI; HSET h f v");
    let stream = [known.clone(), resp("HPERSIST h FIELDS 1 f; EXEC")].concat();
    for piece in 1..=stream.len() {
        for release in [Release(7, 2), Release(7, 4)] {
            let (mut screen, mut sent) = (Screen::new(&COMMANDS), Vec::new());
            let outcome = stream.chunks(piece).try_for_each(|bytes| {
                let mut bytes = bytes.to_vec();
                screen.pass(&mut bytes, Redis(release)).map(|()| sent.extend(bytes))
            });
            match outcome {
                Ok(()) => assert!(release == Release(7, 4) && sent == stream),
                Err(_) => assert!(release == Release(7, 2) && known.starts_with(&sent)),
            }
        }
    }
}

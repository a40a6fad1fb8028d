use crate::{point, resp};
use shardwell_repl::{
    Ack, AckReader, Acknowledger, Error, Greeting, Handshake, Payload, Progress, Upstream,
};
use std::io::{BufReader, Read};
use std::time::Instant;

/// What the replica sends when it hears these lines, and how that ends.
fn converse(greeting: &Greeting, lines: &[&str]) -> (Vec<u8>, Result<Progress, Error>) {
    let (mut handshake, mut sent) = Handshake::begin(greeting);
    for line in lines {
        match handshake.advance(line.as_bytes()) {
            Ok(Progress::Send(bytes)) => sent.extend(bytes),
            outcome => return (sent, outcome),
        }
    }
    panic!("the handshake did not end");
}

#[test]
fn a_new_replica_logs_in_and_asks_for_everything() {
    let (user, password) = (Some("copy".into()), Some("secret".into()));
    let greeting = Greeting { user, password, port: 7000, ..Greeting::default() };
    let full = format!("+FULLRESYNC {} 42", "a".repeat(40));
    let (sent, outcome) = converse(&greeting, &["-NOAUTH", "+OK", "+OK", "+OK", "-ERR", "", &full]);
    let expected = "PING; AUTH copy secret; REPLCONF listening-port 7000; \
        REPLCONF capa eof capa psync2 capa shardwell; REPLCONF version 9.1.0; PSYNC ? -1";
    assert_eq!(sent, resp(expected));
    assert_eq!(outcome, Ok(Progress::FullSync(point(b'a', 42))));
}

#[test]
fn a_replica_asks_for_the_byte_after_its_last() {
    let greeting = Greeting { resume_from: Some(point(b'a', 42)), ..Greeting::default() };
    for (answer, id) in
        [("+CONTINUE".into(), b'a'), (format!("+CONTINUE {}", "b".repeat(40)), b'b')]
    {
        let (sent, outcome) = converse(&greeting, &["+PONG", "+OK", "+OK", "+OK", &answer]);
        assert!(sent.ends_with(&resp(&format!("PSYNC {} 43", "a".repeat(40)))));
        assert_eq!(outcome, Ok(Progress::Resume(point(id, 0).id)));
    }
}

#[test]
fn a_refusal_names_the_request() {
    let greeting = Greeting { password: Some("wrong".into()), ..Greeting::default() };
    let error = converse(&greeting, &["-NOAUTH", "-WRONGPASS no"]).1.unwrap_err();
    assert_eq!(error.to_string(), "the primary answered AUTH with: WRONGPASS no");
    let negative = format!("+FULLRESYNC {} -1", "a".repeat(40));
    for answer in ["-LOADING", "+CONTINUE", "+FULLRESYNC short 1", &negative] {
        let outcome = converse(&Greeting::default(), &["+PONG", "+OK", "+OK", "+OK", answer]).1;
        assert!(matches!(outcome, Err(Error::Refused { request: "PSYNC", .. })), "{answer}");
    }
}

#[test]
fn a_snapshot_ends_exactly_where_the_stream_starts() {
    let marker = "0123456789".repeat(4);
    let snapshot = format!("REDIS{}!{}", &marker[..39], &marker[..5]);
    let framings = [(format!("${}", snapshot.len()), ""), (format!("$EOF:{marker}"), &marker)];
    for (header, trailer) in framings {
        let sent = format!("{snapshot}{trailer}stream");
        for buffer_bytes in 1..=sent.len() {
            let mut source = BufReader::with_capacity(buffer_bytes, sent.as_bytes());
            let (mut loaded, mut rest) = (String::new(), String::new());
            Payload::new(header.as_bytes(), &mut source)
                .unwrap()
                .read_to_string(&mut loaded)
                .unwrap();
            source.read_to_string(&mut rest).unwrap();
            assert_eq!((&loaded, rest.as_str()), (&snapshot, "stream"));
        }
        for len in 0..snapshot.len() + trailer.len() {
            let mut payload = Payload::new(header.as_bytes(), &sent.as_bytes()[..len]).unwrap();
            assert!(payload.read_to_end(&mut Vec::new()).is_err(), "{header} cut at {len}");
        }
    }
    for header in ["-ERR no", "$-1", "$EOF:short", "$"] {
        assert!(Payload::new(header.as_bytes(), &b""[..]).is_err(), "{header}");
    }
}

#[test]
fn acknowledgements_are_read_from_among_keepalives() {
    let acks = [Ack { applied: 5, synced: None }, Ack { applied: 9, synced: Some(7) }];
    let sent = [b"\n".into(), acks[0].encode(), resp("PING"), acks[1].encode()].concat();
    let mut reader = AckReader::default();
    let heard: Vec<_> = sent.chunks(1).filter_map(|byte| reader.receive(byte).unwrap()).collect();
    assert_eq!(heard, acks);
    assert_eq!(
        reader.receive(&resp("REPLCONF ACK 9 FACK -1")),
        Ok(Some(Ack { applied: 9, synced: None }))
    );
    assert!(reader.receive(b"*1\r\n$1000000\r\n").is_err());
}

#[test]
fn an_offset_is_on_disk_once_its_log_position_is() {
    let (now, mut upstream) = (Instant::now(), Upstream::new(&crate::pair::COMMANDS, 16, 0));
    let mut acknowledger = Acknowledger::new(10, 1, now);
    let request = resp("REPLCONF GETACK *");
    let synced = [(1, 0), (3, 1), (4, 2), (4, 3)].map(|(appended, on_disk)| {
        upstream.receive(&request);
        acknowledger.has_applied(&upstream.next_run().unwrap().unwrap(), appended, now);
        acknowledger.poll(Some(on_disk), now).unwrap().synced
    });
    let after = |runs| Some(10 + runs * request.len() as u64);
    assert_eq!(synced, [None, after(1), after(1), after(2)]);
    assert_eq!(acknowledger.poll(Some(3), now), None);
}

use crate::{recorded, recording, resp};
use shardwell_engine::{CommandTable, command_table};
use shardwell_repl::Upstream;
use std::sync::LazyLock;

static COMMANDS: LazyLock<CommandTable> = LazyLock::new(command_table);

/// The runs in these bytes, and the error after them.
fn runs(bytes: &[u8]) -> (Vec<Vec<u8>>, Option<String>) {
    let (mut upstream, mut runs) = (Upstream::new(&COMMANDS, 16, 0), Vec::new());
    upstream.receive(bytes);
    loop {
        match upstream.next_run() {
            Ok(Some(run)) => runs.push(run.bytes.to_vec()),
            end => return (runs, end.err().map(|error| error.to_string())),
        }
    }
}

#[test]
fn a_replica_passes_on_only_whole_transactions_however_the_bytes_are_split() {
    let units = [
        ("SET a 1", 0),
        ("SELECT 2", 2),
        ("MULTI; DEL a; SELECT 5; DEL b; EXEC", 5),
        ("PING", 5),
        ("MULTI; SET a 1; SET b 2; EXEC", 5),
        ("REPLCONF GETACK all", 5),
    ];
    let (mut stream, mut ends) = (Vec::new(), vec![(100, 0)]);
    for (unit, db) in units.iter().chain(&[("SELECT 0", 0)]).cycle().take(21) {
        stream.extend(resp(unit));
        ends.push((100 + stream.len() as u64, *db));
    }
    for piece in 1..stream.len() {
        let (mut upstream, mut history, mut asked) =
            (Upstream::new(&COMMANDS, 16, 0), recording(), 0);
        for bytes in stream.chunks(piece) {
            upstream.receive(bytes);
            while let Some(run) = upstream.next_run().unwrap() {
                history.expect(&run);
                asked += usize::from(run.wants_ack);
                // The engine takes in any number of whole commands at a time.
                for command in run.bytes.chunk_by(|before, next| (*before, *next) != (b'\n', b'*'))
                {
                    history.relay(command);
                    let cut = history.cut();
                    assert!(ends.contains(&(cut.point.offset, cut.db)), "{cut:?}");
                }
            }
        }
        assert_eq!(recorded(&history), stream);
        assert!(asked > 0);
    }
}

#[test]
fn a_run_stops_before_what_cannot_be_applied() {
    let cases = [
        ("FROBNICATE a", "'FROBNICATE' from the primary: unknown command"),
        ("MULTI; SET b 1; FROBNICATE a; EXEC", "'FROBNICATE' from the primary: unknown command"),
        ("SET a", "'SET' from the primary: wrong number of arguments"),
        ("SELECT 16", "'SELECT' from the primary: no such database: raise 'databases'"),
        ("SUBSCRIBE news", "'SUBSCRIBE' from the primary: it has no place in a replication stream"),
        ("EXEC", "'EXEC' from the primary: it has no place in a replication stream"),
    ];
    for (bad, message) in cases {
        let (runs, error) = runs(&resp(&format!("SET a 1; SET a 2; {bad}; SET a 3")));
        assert_eq!(runs.concat(), resp("SET a 1; SET a 2"));
        assert_eq!(error, Some(format!("cannot apply {message}")));
    }
    assert_eq!(
        runs(b"\n+OK\r\n"),
        (vec![b"\n".into()], Some("protocol error: '+OK ' is not a command".into()))
    );
}

#[test]
fn a_new_shape_of_command_ends_its_run() {
    let expected = ["SET a 1", "SET a 2; SET a 3; SET a 4 NOVEL", "SET a 5"];
    assert_eq!(runs(&resp(&expected.join(";"))), (expected.map(resp).into(), None));
}

#[test]
fn a_failed_command_is_found_among_the_replies() {
    let mut upstream = Upstream::new(&COMMANDS, 16, 0);
    upstream.receive(&resp("MULTI; INCR a; DECR b; EXEC"));
    let run = upstream.next_run().unwrap().unwrap();
    let check =
        |replies: &str| run.check(replies.as_bytes(), false).map_err(|error| error.to_string());
    assert_eq!(check("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:-1\r\n$4\r\n-ERR\r\n"), Ok(()));
    assert_eq!(
        check("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:1\r\n-WRONGTYPE no\r\n").unwrap_err(),
        "cannot apply 'EXEC' from the primary: WRONGTYPE no"
    );
    assert_eq!(
        check("+OK\r\n+QUEUED\r\n-ERR no\r\n").unwrap_err(),
        "cannot apply 'DECR' from the primary: ERR no"
    );
    let missing = b"+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n:1\r\n-ERR no such key\r\n";
    assert!(run.check(missing, true).is_ok() && run.check(missing, false).is_err());
}

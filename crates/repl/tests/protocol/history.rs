use crate::{point, recorded, recording, resp};
use shardwell_repl::{Backlog, Change, Cut, History};

fn record(history: &mut History, changes: &[(u32, usize, &str)]) {
    let encoded: Vec<_> = changes.iter().map(|(unit, db, text)| (*unit, *db, resp(text))).collect();
    history.record(encoded.iter().map(|(unit, db, command)| Change {
        unit: *unit,
        db: *db,
        command,
    }));
}

#[test]
fn a_backlog_gives_back_any_stretch_that_it_keeps() {
    let mut rng = fastrand::Rng::with_seed(1);
    let (mut backlog, mut stream) = (Backlog::starting_at(7), vec![0; 7]);
    for _ in 0..200 {
        let len = rng.choice([0, 1, 100, 16 << 10, 40_000]).unwrap();
        let bytes: Vec<_> = std::iter::repeat_with(|| rng.u8(..)).take(len).collect();
        backlog.append(&bytes);
        stream.extend(bytes);
        assert_eq!(backlog.end(), stream.len() as u64);

        let kept = rng.u64(backlog.start()..=backlog.end());
        backlog.forget_before(kept);
        assert!(backlog.start() <= kept && kept - backlog.start() < 16 << 10);

        let (from, most, mut out) = (rng.u64(kept..=backlog.end()), rng.usize(..50_000), vec![]);
        assert!(backlog.read(from, most, &mut out));
        assert_eq!(out, stream[from as usize..stream.len().min(from as usize + most)]);
        assert!(!backlog.read(backlog.start() - 1, 1, &mut out));
        assert!(!backlog.read(backlog.end() + 1, 1, &mut out));
    }
}

#[test]
fn several_changes_of_one_unit_become_a_transaction() {
    let mut history = recording();
    record(&mut history, &[(0, 0, "SET a 1"), (1, 0, "DEL a"), (1, 3, "DEL b"), (2, 3, "DEL c")]);
    record(&mut history, &[(2, 3, "DEL d")]);
    let expected = "SELECT 0; SET a 1; MULTI; DEL a; SELECT 3; DEL b; EXEC; DEL c; DEL d";
    assert_eq!(recorded(&history), resp(expected));
}

#[test]
fn the_stream_selects_its_database_again_after_a_cut() {
    let mut history = recording();
    record(&mut history, &[(0, 3, "DEL a")]);
    let cut = history.cut();
    record(&mut history, &[(0, 3, "DEL b")]);
    assert_eq!(recorded(&history), resp("SELECT 3; DEL a; SELECT 3; DEL b"));
    assert_eq!(cut, Cut { point: point(b'a', 100 + resp("SELECT 3; DEL a").len() as u64), db: 3 });
}

#[test]
fn pings_and_requests_are_not_changes() {
    let mut history = recording();
    history.ping();
    history.ask_for_acks();
    assert_eq!(recorded(&history), resp("PING; REPLCONF GETACK *"));
    assert_eq!(history.last_change(), 100);
}

#[test]
fn the_old_id_is_good_only_up_to_a_promotion() {
    let mut history = recording();
    history.ping();
    history.branch(point(b'b', 0).id);
    history.ping();
    let resumes = |digit, offset| history.can_resume(point(digit, offset));
    assert!(resumes(b'a', 100) && resumes(b'a', 114) && resumes(b'b', 128));
    assert!(!resumes(b'a', 99) && !resumes(b'a', 115) && !resumes(b'b', 129));
    assert!(!resumes(b'c', 114));
}

#[test]
fn trimming_spares_what_a_replica_still_needs() {
    let mut history = recording();
    (0..10_000).for_each(|_| history.ping());
    history.trim(1000, Some(100));
    assert!(history.can_resume(point(b'a', 100)));
    history.trim(1000, None);
    assert!(!history.can_resume(point(b'a', 100)));
    assert!(history.can_resume(point(b'a', history.end().offset - 1000)));
}

#[test]
fn nothing_resumes_across_a_time_without_recording() {
    let mut history = recording();
    history.stop(point(b'b', 0).id);
    record(&mut history, &[(0, 0, "DEL unrecorded")]);
    assert_eq!(history.end(), point(b'b', 100));
    history.start(point(b'c', 0).id);
    assert_eq!(
        [b'a', b'b', b'c'].map(|id| history.can_resume(point(id, 100))),
        [false, false, true]
    );
}

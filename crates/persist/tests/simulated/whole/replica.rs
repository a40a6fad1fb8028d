//! A replica, which outlives its primary's crashes.

use super::threads::DATABASES;
use super::{State, load_options};
use shardwell_engine::{Dataset, Is, Mode, Rules, Session, Standalone};
use shardwell_persist::load_rdb;
use shardwell_repl::{Cut, Point, Upstream};
use shardwell_resp::Reply;

pub struct Replica {
    rules: Rules,
    seed: u64,
    following: Option<Following>,
}

struct Following {
    standalone: Standalone,
    session: Session,
    upstream: Upstream,
    /// How far the stream has arrived.
    point: Point,
}

impl Replica {
    pub fn new(rules: Rules, seed: u64) -> Self {
        Self { rules: Rules { replica: true, ..rules }, seed, following: None }
    }

    pub fn point(&mut self) -> Option<&mut Point> {
        self.following.as_mut().map(|following| &mut following.point)
    }

    pub fn load(&mut self, mut snapshot: &[u8], now_ms: i64) {
        let dataset = Dataset::new(1 + self.seed as usize % 3, DATABASES, self.seed)
            .compressing_as(&self.rules);
        let preface =
            load_rdb(&mut snapshot, "the snapshot".as_ref(), &dataset, &load_options(self.rules));
        let (preface, mut standalone) =
            (preface.unwrap(), Standalone::new(dataset, self.rules, now_ms));
        standalone.engine().scripts.replace_libraries(&preface.libraries).unwrap();
        let Cut { point, db } = Cut::from_fields(&preface.aux).unwrap();
        let session = standalone.connect(Mode::default().with(Is::Primary, true).with_db(db));
        let upstream = Upstream::new(standalone.engine().commands, DATABASES, db);
        self.following = Some(Following { standalone, session, upstream, point });
    }

    pub fn receive(&mut self, bytes: &[u8], now_ms: i64) {
        let Following { standalone, session, upstream, point } = self.following.as_mut().unwrap();
        *standalone.now_ms() = now_ms;
        point.offset += bytes.len() as u64;
        upstream.receive(bytes);
        while let Some(run) = upstream.next_run().unwrap() {
            let mut replies = Reply::default();
            assert_eq!(standalone.run(session, run.bytes, &mut replies), run.bytes.len());
            if let Err(error) = run.check(replies.flatten(), false) {
                panic!("seed {}: {error}, in {}", self.seed, run.bytes.escape_ascii());
            }
        }
    }

    pub(super) fn state(&self, now_ms: i64) -> State {
        State::read(self.following.as_ref().unwrap().standalone.engine(), now_ms)
    }
}

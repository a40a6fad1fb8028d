//! What a life has committed and promised. A prefix is named by its number of steps.

use super::threads::Finished;
use shardwell_persist::{Log, SyncPolicy};

/// Steps with the same data, which a recovery may show.
struct Stretch {
    ticket: u64,
    first: usize,
    last: usize,
    is_cut: bool,
}

pub struct Record {
    policy: SyncPolicy,
    pub committed: usize,
    /// No recovery may show fewer steps.
    pub promised: usize,
    stretches: Vec<Stretch>,
    next_cut: usize,
    /// From here on the log follows a snapshot. Until it does, replies promise nothing.
    protected_from: Option<usize>,
    /// Batches whose replies wait, each with its position in the log.
    waiting: Vec<(usize, u64)>,
    /// The last save that reached `dbfilename`, and the later ones that may have.
    dumps: Vec<usize>,
    /// Where each batch ends in the replication stream.
    offsets: Vec<(u64, usize)>,
}

impl Record {
    pub fn new(policy: SyncPolicy, ticket: u64, offset: u64) -> Self {
        Self {
            policy,
            committed: 0,
            promised: 0,
            stretches: vec![Stretch { ticket, first: 0, last: 0, is_cut: true }],
            next_cut: 0,
            protected_from: Some(0),
            waiting: Vec::new(),
            dumps: Vec::new(),
            offsets: vec![(offset, 0)],
        }
    }

    pub fn expect_cut(&mut self, steps: usize) {
        self.next_cut = steps;
    }

    pub fn commit(&mut self, &Finished { steps, log_position }: &Finished, log: &Log, offset: u64) {
        assert!(steps > std::mem::replace(&mut self.committed, steps), "commits are out of order");
        let (ticket, is_cut, latest) =
            (log.appended(), steps == self.next_cut, self.stretches.last_mut().unwrap());
        if is_cut || ticket != latest.ticket {
            self.stretches.push(Stretch { ticket, first: steps, last: steps, is_cut });
        } else if log.is_open() {
            latest.last = steps;
        }
        if self.policy == SyncPolicy::Always && log.is_open() && log_position > 0 {
            self.waiting.push((steps, log_position));
        }
        self.offsets.push((offset, steps));
    }

    /// Replies that may leave are promises, and so is what WAITAOF would be told.
    pub fn observe(&mut self, log: &Log) {
        let Some(from) = self.protected_from else { return };
        let answered = self.waiting.iter().filter(|(_, position)| *position <= log.released());
        let synced = self.stretches.iter().filter(|it| !it.is_cut && it.ticket <= log.synced());
        let promises = answered.map(|(steps, _)| *steps).chain(synced.map(|it| it.first));
        self.promised = promises.filter(|steps| *steps >= from).fold(self.promised, usize::max);
    }

    pub fn close(&mut self) {
        self.protected_from = None;
    }

    pub fn adopt(&mut self, steps: usize, is_followed: bool) {
        self.promised = self.promised.max(steps);
        self.protected_from = self.protected_from.or(is_followed.then_some(steps));
    }

    pub fn dump(&mut self, steps: usize, is_in_place: bool) {
        if is_in_place {
            self.dumps = vec![steps];
        } else if !self.dumps.is_empty() {
            self.dumps.push(steps);
        }
    }

    /// The prefixes that `dbfilename` may hold, if this life has written it.
    pub fn dumped(&self) -> Option<Vec<usize>> {
        (!self.dumps.is_empty()).then(|| self.dumps.clone())
    }

    /// The prefixes that a recovery may show if its log ends at `ticket`, or at 0 without a log.
    pub fn recoverable(&self, ticket: u64) -> Vec<usize> {
        let fits = |it: &&Stretch| it.ticket == ticket || ticket == 0 && it.is_cut;
        let prefixes = self.stretches.iter().filter(fits).map(|it| it.last);
        prefixes.filter(|steps| *steps >= self.promised).collect()
    }

    /// The first end of a batch in the stream from `offset` on, and the steps up to there.
    pub fn batch_end(&self, offset: u64) -> (u64, usize) {
        let (end, _) = self.offsets.iter().find(|(end, _)| *end >= offset).unwrap();
        *self.offsets.iter().rfind(|(other, _)| other == end).unwrap()
    }
}

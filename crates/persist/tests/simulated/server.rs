//! A server without threads or commands: it appends numbers to a few strings, logs that, and
//! remembers every state that it has been in.

use crate::disk::SimulatedDisk;
use fastrand::Rng;
use shardwell_engine::{Dataset, SavedKey, ValueRef};
use shardwell_persist::{BadTail, Data, LoadOptions, Loaded, Log, LogWriter, Preface, Result};
use shardwell_persist::{Role, Snapshot, Store, SyncPolicy};
use shardwell_resp::write_command;
use std::sync::Arc;
use std::time::{Duration, Instant};

const KEYS: u8 = 5;

pub type Content = [Vec<u8>; KEYS as usize];

pub struct Server {
    pub log: Arc<Log>,
    writer: LogWriter,
    shards: usize,
    pub rng: Rng,
    now: Instant,
    /// The content after each write, and the write's ticket if it was logged.
    history: Vec<(Content, Option<u64>)>,
    /// The last state in `history` that was said to be safe on disk.
    promised: usize,
    policy: SyncPolicy,
    /// Until a log that was off has its snapshot, replies promise nothing.
    is_switching_on: bool,
}

pub fn content_of(mut data: Data) -> Content {
    let mut content = Content::default();
    let Ok(()) = data.dataset.try_for_each(|SavedKey { key, value, .. }| {
        content[usize::from(key[0])] = value.as_string().unwrap().to_vec();
        Ok::<_, std::convert::Infallible>(())
    });
    content
}

impl Server {
    pub fn start(
        disk: &SimulatedDisk,
        policy: SyncPolicy,
        bad_tail: BadTail,
        seed: u64,
    ) -> Result<Self> {
        let mut rng = Rng::with_seed(seed);
        let shards = rng.usize(2..=4);
        let store = Store::open(Box::new(disk.clone()), 1)?;
        let options = LoadOptions { bad_tail, ..LoadOptions::default() };
        let Loaded { data, start, .. } = store.recover(Dataset::new(shards, 1, seed), &options)?;
        let (log, writer) = Log::new(store.into(), start);
        log.set_policy(policy);
        log.begin_segment(log.store().new_file_set(shards));
        let (history, now) = (vec![(content_of(data), None)], Instant::now());
        Ok(Self {
            log,
            writer,
            shards,
            rng,
            now,
            history,
            promised: 0,
            policy,
            is_switching_on: false,
        })
    }

    pub fn content(&self) -> &Content {
        &self.history.last().unwrap().0
    }

    /// Whether a recovery may show `content`: a state that was passed through, and none older than
    /// what was promised.
    pub fn allows(&self, content: &Content) -> bool {
        self.history[self.promised..].iter().any(|(state, _)| state == content)
    }

    pub fn has_been(&self, content: &Content) -> bool {
        self.history.iter().any(|(state, _)| state == content)
    }

    pub fn write(&mut self) {
        if self.log.is_failing() {
            return;
        }
        let (mut content, mut parts) = (self.content().clone(), vec![Vec::new(); self.shards]);
        let (text, first) = (format!("{},", self.rng.u32(..)), self.rng.u8(..KEYS));
        for key in (0..KEYS).filter(|&key| key == first || self.rng.bool()) {
            content[usize::from(key)].extend(text.as_bytes());
            let part = &mut parts[usize::from(key) % self.shards];
            write_command(part, [b"APPEND", &[key][..], text.as_bytes()]);
        }
        let parts = parts.iter().enumerate().filter(|(_, part)| !part.is_empty());
        self.log
            .append(parts.map(|(shard, part)| (shard, move |out: &mut Vec<u8>| out.extend(part))));
        self.history.push((content, self.log.is_open().then(|| self.log.appended())));
    }

    pub fn flush(&mut self) {
        self.now += Duration::from_millis(400);
        self.writer.round(self.now);
        let replies_promise = self.policy == SyncPolicy::Always && !self.is_switching_on;
        let safe = if replies_promise { self.log.released() } else { self.log.synced() };
        let is_safe = |(_, ticket): &(_, Option<u64>)| ticket.is_some_and(|ticket| ticket <= safe);
        self.promised = self.history.iter().rposition(is_safe).unwrap_or(0).max(self.promised);
    }

    pub fn switch_log_off(&mut self) {
        self.log.close();
        self.is_switching_on = true;
    }

    fn act_quickly(&mut self) {
        if self.rng.u8(..3) == 0 { self.flush() } else { self.write() }
    }

    /// Takes a snapshot while writes go on. With `logs`, the log goes on or starts at its cut.
    pub fn save(&mut self, logs: bool) -> bool {
        let (log, shards) = (self.log.clone(), self.shards);
        let (set, cut) = (log.store().new_file_set(shards), self.history.len() - 1);
        let (snapshot, mut sinks) = Snapshot::new(shards, true);
        if logs {
            log.begin_segment(set);
        }
        let written =
            snapshot.write_set(log.store(), set, Role::LogBase, &Preface::default(), |shard| {
                self.act_quickly();
                for (key, text) in
                    self.history[cut].0.iter().enumerate().skip(shard).step_by(shards)
                {
                    let (key, value) = (&[key as u8], ValueRef::Text(text));
                    sinks[shard]
                        .save(SavedKey { db: 0, key, value, deadline: None }, &mut { usize::MAX });
                }
                sinks[shard].flush(true);
                Ok(())
            });
        let adopted = written.and_then(|written| {
            let outcome = log.adopt(written);
            self.write();
            self.flush();
            outcome.try_recv().expect("one round answers")
        });
        log.store().sweep(set);
        if adopted.is_ok() {
            self.promised = self.promised.max(cut);
            self.is_switching_on &= !logs || log.status().needs_snapshot;
        }
        adopted.is_ok()
    }

    pub fn work(&mut self, actions: usize) {
        for _ in 0..actions {
            match self.rng.u8(..30) {
                0..3 => _ = self.save(true),
                3 => _ = self.save(self.log.is_open()),
                4 => self.switch_log_off(),
                _ => self.act_quickly(),
            }
        }
    }
}

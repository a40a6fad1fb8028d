//! Rebuilds the data from a folder: the snapshot's files in parallel, then the log in order.
//!
//! Invariant: no ticket is used again until every trace of its earlier use is gone from the log.
//! Otherwise a second crash could join the halves of two different batches. What is cut off for
//! that is copied aside first.

use crate::aof::LogStart;
use crate::aof::merge::Merge;
use crate::disk::{Disk, FileReader};
use crate::error::{Error, Result, WayOut};
use crate::load::{Aux, BadTail, Data, LoadOptions, load_rdb, load_threads};
use crate::manifest::{Manifest, Segment};
use crate::rdb_writer::Preface;
use crate::replay::{Origin, Replay};
use crate::store::Store;
use parking_lot::Mutex;
use shardwell_engine::Dataset;
use std::sync::atomic::Ordering::Relaxed;

type Opener<'a> = dyn Fn(&str) -> Result<FileReader> + Sync + 'a;

/// The files that a manifest names. Each is open only while it is read, so that a server which had
/// enough descriptors to write them has enough to read them.
pub(crate) struct Files<'a> {
    open: Box<Opener<'a>>,
    manifest: &'a Manifest,
    options: &'a LoadOptions,
    pub snapshot_bytes: u64,
    pub log_bytes: u64,
}

/// Where the replayed part of the log ends.
#[derive(Default)]
pub(crate) struct LogEnd {
    /// The last segment that was used.
    last: Option<Segment>,
    /// The files that go on beyond what was used, with the length of that.
    tails: Vec<(String, u64)>,
    pub batches: u64,
    used_bytes: u64,
    pub dropped_bytes: u64,
    /// The intact records among those bytes.
    pub stranded_records: u64,
    pub last_ticket: u64,
}

/// What a start has loaded.
pub struct Loaded {
    pub data: Data,
    /// The auxiliary fields that were saved with exactly this data, if any were.
    pub aux: Aux,
    pub start: LogStart,
}

impl Store {
    /// Fills `dataset` from the files, and leaves them fit for the log to go on.
    pub fn recover(&self, dataset: Dataset, options: &LoadOptions) -> Result<Loaded> {
        let (disk, manifest) = (self.disk(), self.manifest());
        let files = Files::on(&*disk, &manifest, options)?;
        let (data, aux, end) = files.load(dataset)?;
        self.cut_log(&end)?;
        self.sync_snapshot()?;
        let start = LogStart {
            last_ticket: end.last_ticket,
            log_bytes: end.used_bytes,
            snapshot_bytes: files.snapshot_bytes,
            batches: end.batches,
            segments: manifest.segments.len(),
            is_complete: true,
        };
        Ok(Loaded { data, aux: self.take_note(end.last_ticket)?.unwrap_or(aux), start })
    }

    /// Syncs every tail too, since what a killed server wrote may not have reached the disk.
    pub(crate) fn cut_log(&self, end: &LogEnd) -> Result<()> {
        let (Some(last), disk) = (end.last, self.disk()) else { return Ok(()) };
        if !end.tails.is_empty() {
            let (aside, bytes) = (self.copy_aside(&end.tails)?, end.dropped_bytes);
            log::warn!("Set the last {bytes} bytes of the log aside, in {}", aside.display());
        }
        for (name, len) in &end.tails {
            disk.truncate(name, *len)?;
        }
        for name in last.set.log_names() {
            disk.open(&name)?.sync()?;
        }
        if self.manifest().segments.last() != Some(&last) {
            let is_used = |segment: &Segment| segment.set.generation <= last.set.generation;
            self.switch(|manifest| manifest.segments.retain(is_used))?;
        }
        Ok(())
    }
}

impl<'a> Files<'a> {
    pub fn on(
        disk: &'a dyn Disk,
        manifest: &'a Manifest,
        options: &'a LoadOptions,
    ) -> Result<Self> {
        Self::find(manifest, options, move |name| {
            FileReader::open(disk, name, &options.progress)
                .map_err(Error::opening(&disk.path(name)))
        })
    }

    pub fn find(
        manifest: &'a Manifest,
        options: &'a LoadOptions,
        open: impl Fn(&str) -> Result<FileReader> + Sync + 'a,
    ) -> Result<Self> {
        let open = Box::new(open);
        let mut files = Self { open, manifest, options, snapshot_bytes: 0, log_bytes: 0 };
        for name in manifest.names() {
            let size = files.open(&name)?.size;
            *if name.ends_with(".rdb") {
                &mut files.snapshot_bytes
            } else {
                &mut files.log_bytes
            } += size;
        }
        options.progress.total_bytes.fetch_add(files.snapshot_bytes + files.log_bytes, Relaxed);
        Ok(files)
    }

    pub fn open(&self, name: &str) -> Result<FileReader> {
        (self.open)(name)
    }

    pub fn snapshot_names(&self) -> Vec<String> {
        self.manifest.snapshot.iter().flat_map(|set| set.snapshot_names()).collect()
    }

    pub fn load(&self, dataset: Dataset) -> Result<(Data, Aux, LogEnd)> {
        let expired_before = self.options.expired_before.filter(|_| self.log_bytes == 0);
        let options = &LoadOptions { expired_before, ..self.options.clone() };
        let Preface { aux, libraries } = self.load_snapshot(&dataset, options)?;
        let mut replay = Replay::new(Data { dataset, libraries }, options, Origin::Own)?;
        let end = self.replay_log(&mut replay)?;
        Ok((replay.finish()?, if end.batches == 0 { aux } else { Aux::new() }, end))
    }

    /// Returns the first file's preface, which is the whole snapshot's.
    fn load_snapshot(&self, dataset: &Dataset, options: &LoadOptions) -> Result<Preface> {
        let (names, threads) = (self.snapshot_names(), load_threads(dataset, options));
        let readers = threads.min(names.len());
        let options = &LoadOptions { threads: Some(threads / readers.max(1)), ..options.clone() };
        let (names, first) = (Mutex::new(names.iter().enumerate()), Mutex::default());
        let work = || {
            while let Some((index, name)) = { names.lock().next() } {
                let mut file = self.open(name)?;
                let path = file.path.clone();
                let preface = load_rdb(&mut file, &path, dataset, options)?;
                if index == 0 {
                    *first.lock() = preface;
                }
            }
            Ok::<_, Error>(())
        };
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..readers).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| worker.join().expect("loading cannot panic"))
        })?;
        Ok(first.into_inner())
    }

    fn replay_log(&self, replay: &mut Replay) -> Result<LogEnd> {
        let (mut end, mut damage) = (LogEnd::default(), None);
        let mut segments = self.manifest.segments.iter().peekable();
        while let Some(segment) = segments.next() {
            let files = segment.set.log_names().map(|name| self.open(&name));
            let mut merge = Merge::new(files.collect::<Result<_>>()?, segment.first_ticket)?;
            if damage.is_none() {
                let end_ticket = segments.peek().map(|next| next.first_ticket);
                merge.run(end_ticket.unwrap_or(u64::MAX), |payload, path, offset| {
                    replay.add_record(payload, path, offset)
                })?;
                end.batches += merge.next_ticket - segment.first_ticket;
                (end.last, end.last_ticket) = (Some(*segment), merge.next_ticket - 1);
                damage = self.judge(&merge, end_ticket)?;
            }
            for (name, file) in segment.set.log_names().zip(&merge.files) {
                end.used_bytes += file.used;
                end.dropped_bytes += file.size() - file.used;
                end.tails.extend((file.used < file.size()).then_some((name, file.used)));
            }
            end.stranded_records += merge.count_rest()?;
        }
        match damage {
            Some(damage) if !self.options.may_drop(end.dropped_bytes) => return Err(damage),
            Some(damage) => log::warn!("Loading the log only up to this: {}", damage.summary()),
            None => {}
        }
        if let count @ 1.. = end.stranded_records {
            let ticket = end.last_ticket + 1;
            log::warn!(
                "{count} whole records with right checksums follow a gap in the log, at ticket \
                 {ticket}. They are not loaded, since an earlier write is missing"
            );
        }
        Ok(end)
    }

    /// Returns the damage that stopped a merge, if it was more than a crash can do.
    fn judge(&self, merge: &Merge, end_ticket: Option<u64>) -> Result<Option<Error>> {
        let (path, offset) = merge.suspect();
        let blame = |problem| Error::at(path, offset, problem, WayOut::FixLog);
        let has_gap = end_ticket.is_some_and(|ticket| ticket != merge.next_ticket);
        let damage = merge.damage().or_else(|| {
            has_gap.then(|| blame("the log has lost records here, though it goes on later"))
        });
        if damage.is_none() && merge.files.iter().any(|file| file.used < file.size()) {
            if self.options.bad_tail == BadTail::Refuse {
                return Err(blame("the log's tail is torn"));
            }
            log::warn!("{} is torn at offset {offset}", path.display());
        }
        Ok(damage)
    }
}

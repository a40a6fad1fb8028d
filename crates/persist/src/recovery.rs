//! Rebuilds the data from a folder: the snapshot's files in parallel, then the log in order.
//!
//! Invariant: no ticket is used again until every trace of its earlier use is gone from the disk.
//! Otherwise a second crash could join the halves of two different batches.

use crate::aof::LogStart;
use crate::aof::merge::Merge;
use crate::disk::{Disk, FileReader};
use crate::error::{Error, Result, WayOut};
use crate::load::{BadTail, Data, LoadOptions, load_rdb};
use crate::manifest::{Manifest, Segment};
use crate::replay::Replay;
use crate::store::Store;
use parking_lot::Mutex;
use shardwell_engine::Dataset;

/// Every file that a manifest names, open, so that a running server cannot take one away.
pub(crate) struct Files {
    pub snapshot: Vec<FileReader>,
    pub segments: Vec<(Segment, Vec<FileReader>)>,
}

/// Where the replayed part of the log ends.
#[derive(Default)]
pub(crate) struct LogEnd {
    /// The last segment that was used, and the length of each of its files that was.
    last: Option<(Segment, Vec<u64>)>,
    pub batches: u64,
    used_bytes: u64,
    pub dropped_bytes: u64,
    last_ticket: u64,
}

impl Store {
    /// Fills `dataset` from the files, and leaves them fit for the log to go on.
    pub fn recover(&self, dataset: Dataset, options: &LoadOptions) -> Result<(Data, LogStart)> {
        let manifest = self.manifest();
        let (data, end) = self.read(dataset, options)?;
        self.cut_log(&end)?;
        let start = LogStart {
            last_ticket: end.last_ticket,
            log_bytes: end.used_bytes,
            segments: manifest.segments.len(),
            is_complete: true,
        };
        Ok((data, start))
    }

    /// Fills `dataset` from the files, and changes nothing.
    pub fn load(&self, dataset: Dataset, options: &LoadOptions) -> Result<Data> {
        Ok(self.read(dataset, options)?.0)
    }

    fn read(&self, dataset: Dataset, options: &LoadOptions) -> Result<(Data, LogEnd)> {
        Files::open(&*self.disk, &self.manifest(), options)?.load(dataset, options)
    }

    /// Syncs every tail too, since what a killed server wrote may not have reached the disk.
    pub(crate) fn cut_log(&self, end: &LogEnd) -> Result<()> {
        let Some((last, lengths)) = &end.last else { return Ok(()) };
        for (name, len) in last.set.log_names().zip(lengths) {
            self.disk.truncate(&name, *len).map_err(Error::io(&self.disk.path(&name)))?;
        }
        if self.manifest().segments.last() != Some(last) {
            let is_used = |segment: &Segment| segment.set.generation <= last.set.generation;
            let switched = self.switch(|manifest| manifest.segments.retain(is_used));
            switched.map_err(Error::io(&self.disk.path("")))?;
        }
        Ok(())
    }
}

impl Files {
    pub fn open(disk: &dyn Disk, manifest: &Manifest, options: &LoadOptions) -> Result<Self> {
        let open = |name: String| {
            let file = FileReader::open(disk, &name, &options.progress);
            file.map_err(Error::opening(&disk.path(&name)))
        };
        let snapshot = manifest.snapshot.iter().flat_map(|set| set.snapshot_names()).map(open);
        let segments = manifest.segments.iter().map(|segment| {
            Ok((*segment, segment.set.log_names().map(open).collect::<Result<_>>()?))
        });
        let snapshot = snapshot.collect::<Result<_>>()?;
        Ok(Self { snapshot, segments: segments.collect::<Result<_>>()? })
    }

    pub fn has_log(&self) -> bool {
        self.segments.iter().flat_map(|(_, files)| files).any(|file| file.size > 0)
    }

    pub fn load(self, dataset: Dataset, options: &LoadOptions) -> Result<(Data, LogEnd)> {
        let expired_before = options.expired_before.filter(|_| !self.has_log());
        let options = &LoadOptions { expired_before, ..options.clone() };
        let libraries = load_snapshot(self.snapshot, &dataset, options)?;
        let mut replay = Replay::new(Data { dataset, libraries }, options, WayOut::Restore)?;
        let end = replay_log(self.segments, &mut replay, options.bad_tail)?;
        Ok((replay.finish()?, end))
    }
}

/// Returns the libraries.
fn load_snapshot(
    files: Vec<FileReader>,
    dataset: &Dataset,
    options: &LoadOptions,
) -> Result<Vec<Vec<u8>>> {
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(files.len());
    let files = Mutex::new(files);
    let work = || {
        let mut libraries = Vec::new();
        while let Some(mut file) = { files.lock().pop() } {
            let path = file.path.clone();
            libraries.extend(load_rdb(&mut file, &path, dataset, options)?.libraries);
        }
        Ok(libraries)
    };
    std::thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        let results =
            workers.into_iter().map(|worker| worker.join().expect("loading cannot panic"));
        Ok(results.collect::<Result<Vec<_>>>()?.concat())
    })
}

fn replay_log(
    segments: Vec<(Segment, Vec<FileReader>)>,
    replay: &mut Replay,
    bad_tail: BadTail,
) -> Result<LogEnd> {
    let total_bytes: u64 = segments.iter().flat_map(|(_, files)| files).map(|file| file.size).sum();
    let (mut end, mut segments) = (LogEnd::default(), segments.into_iter().peekable());
    let is_fixing = bad_tail == BadTail::CutDamaged;
    while let Some((segment, files)) = segments.next() {
        let end_ticket = segments.peek().map(|(next, _)| next.first_ticket);
        let mut merge = Merge::new(files, segment.first_ticket);
        merge.run(end_ticket.unwrap_or(u64::MAX), is_fixing, |file| {
            replay.add_record(&file.payload, file.path(), file.offset)
        })?;
        let lengths: Vec<u64> = merge.files.iter().map(|file| file.offset).collect();
        end.batches += merge.next_ticket - segment.first_ticket;
        end.used_bytes += lengths.iter().sum::<u64>();
        (end.last, end.last_ticket) = (Some((segment, lengths)), merge.next_ticket - 1);
        if end_ticket.is_some_and(|ticket| ticket != merge.next_ticket) {
            if is_fixing {
                break;
            }
            return Err(merge.blame("the log has lost records here, though it goes on later"));
        }
        if merge.files.iter().any(|file| file.offset < file.size()) {
            if bad_tail == BadTail::Refuse {
                return Err(merge.blame("the log's tail is torn"));
            }
            let file = merge.suspect();
            log::warn!("{} is torn at offset {}", file.path().display(), file.offset);
        }
    }
    end.dropped_bytes = total_bytes - end.used_bytes;
    if end.dropped_bytes > 0 {
        log::warn!(
            "Dropped the last {} bytes of the log, back to a whole batch",
            end.dropped_bytes
        );
    }
    Ok(end)
}

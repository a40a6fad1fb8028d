//! Runs logged commands on a dataset. Nothing expires or is evicted meanwhile: the log says when.
//!
//! The reading thread collects commands into chunks. It and its helpers take turns to plan the next
//! batch of those, so batches get their stamps in the log's order, and run side by side on the shards.

mod chunk;
mod runner;

pub use chunk::{Origin, UNLIMITED};

use crate::error::{Error, Result};
use crate::load::{Data, LoadOptions, load_threads};
use chunk::Chunk;
use runner::{Pending, Runner};
use shardwell_engine::{Limits, Rules, Standalone};
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::SystemTime;

const CHUNK_BYTES: usize = 256 << 10;
/// An old log may hold scripts, and Lua's deepest nesting takes about 2 MiB.
const STACK_BYTES: usize = 8 << 20;
const SELECT: &[u8] = b"*2\r\n$6\r\nSELECT\r\n";

pub struct Replay {
    standalone: Standalone,
    runner: Runner,
    helpers: Helpers,
    threads: usize,
    chunk: Chunk,
    /// Whether some database other than the first may be selected.
    has_selected: bool,
}

/// They end when this is dropped.
struct Helpers {
    pending: Arc<Pending>,
    threads: Vec<JoinHandle<()>>,
}

impl Drop for Helpers {
    fn drop(&mut self) {
        self.pending.close();
        self.threads.drain(..).for_each(|thread| thread.join().expect("a replay cannot panic"));
    }
}

impl Replay {
    pub fn new(data: Data, options: &LoadOptions, origin: Origin) -> Result<Self> {
        // What was once accepted must load, whatever the limit is today.
        let limits = Limits { proto_max_bulk_len: UNLIMITED.max_bulk_bytes, ..options.limits };
        let rules = Rules { limits, policy: options.policy, ..data.dataset.rules_for_replay() };
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_millis() as i64);
        let threads = load_threads(&data.dataset, options);
        let standalone = Standalone::new(data.dataset, rules, now_ms);
        standalone.engine().scripts.replace_libraries(&data.libraries).map_err(Error::Library)?;
        let pending = Arc::new(Pending::new(standalone.engine(), origin, now_ms));
        Ok(Self {
            runner: Runner::new(&pending),
            standalone,
            helpers: Helpers { pending, threads: Vec::new() },
            threads,
            chunk: Chunk::default(),
            has_selected: false,
        })
    }

    /// Adds a record of our own log: commands in database 0, unless the first is a SELECT.
    pub fn add_record(&mut self, commands: &[u8], path: &Arc<Path>, offset: u64) -> Result<()> {
        let selects = commands.starts_with(SELECT);
        if std::mem::replace(&mut self.has_selected, selects) && !selects {
            self.add(&[SELECT, b"$1\r\n0\r\n"].concat(), path, offset)?;
        }
        self.add(commands, path, offset)
    }

    /// Adds whole commands. An error may concern earlier ones.
    pub fn add(&mut self, commands: &[u8], path: &Arc<Path>, offset: u64) -> Result<()> {
        self.chunk.add(commands, path, offset);
        if self.chunk.commands.len() < CHUNK_BYTES {
            return Ok(());
        }
        let Helpers { pending, threads } = &mut self.helpers;
        while threads.len() + 1 < self.threads {
            let (runner, thread) = (Runner::new(pending), std::thread::Builder::new());
            threads.push(thread.stack_size(STACK_BYTES).spawn(move || runner.help())?);
        }
        pending.push(std::mem::take(&mut self.chunk));
        self.chunk.commands.reserve(CHUNK_BYTES * 9 / 8);
        // The helpers are left enough for the time that the next chunk takes to read.
        self.runner.run_until_left(threads.len());
        if pending.has_failed() { self.stop() } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<Data> {
        self.helpers.pending.push(std::mem::take(&mut self.chunk));
        self.stop()?;
        let libraries = self.standalone.engine().scripts.libraries();
        Ok(Data { dataset: self.standalone.into_dataset(), libraries })
    }

    fn stop(&mut self) -> Result<()> {
        self.runner.run_until_left(0);
        self.runner.finish_batches();
        let pending = Arc::clone(&self.helpers.pending);
        self.helpers = Helpers { pending, threads: Vec::new() };
        self.helpers.pending.outcome()
    }
}

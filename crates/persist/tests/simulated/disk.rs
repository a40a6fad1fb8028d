//! A disk in memory that fails on cue, and loses what was not synced when the power is cut.

use fastrand::Rng;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use shardwell_persist::{Disk, DiskFile};
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

/// A folder of the disk, and the prefix that its files' names have.
#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>, String);

struct State {
    files: Vec<Content>,
    names: BTreeMap<String, usize>,
    synced_names: BTreeMap<String, usize>,
    /// Each gives files to names or takes them away, atomically.
    name_changes: Vec<Vec<(String, Option<usize>)>>,
    calls: usize,
    failing_calls: Range<usize>,
    rng: Rng,
}

#[derive(Default)]
struct Content {
    bytes: Vec<u8>,
    synced: Vec<u8>,
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        Self(
            Arc::new(Mutex::new(State {
                files: Vec::new(),
                names: BTreeMap::new(),
                synced_names: BTreeMap::new(),
                name_changes: Vec::new(),
                calls: 0,
                failing_calls: 0..0,
                rng: Rng::with_seed(seed),
            })),
            String::new(),
        )
    }

    /// Makes these calls fail, counting those that change something from now on.
    pub fn fail(&self, calls: Range<usize>) {
        let mut state = self.0.lock();
        (state.calls, state.failing_calls) = (0, calls);
    }

    /// Another disk with the same files, all of them synced.
    pub fn copy(&self) -> Self {
        let (state, copy) = (self.0.lock(), Self::new(0));
        for (name, index) in &state.names {
            let file = copy.create(name).unwrap();
            file.write_to(0, &state.files[*index].bytes).and_then(|()| file.sync()).unwrap();
        }
        copy.sync_names().unwrap();
        copy
    }

    fn full(&self, name: &str) -> String {
        self.1.clone() + name
    }

    pub fn calls(&self) -> usize {
        self.0.lock().calls
    }

    /// Keeps some unsynced changes of names, and of each file's unsynced bytes a prefix, perhaps
    /// with zeros after it.
    pub fn cut_power(&self) {
        let State { files, names, synced_names, name_changes, rng, .. } = &mut *self.0.lock();
        name_changes
            .drain(..)
            .filter(|_| rng.bool())
            .for_each(|change| apply(synced_names, change));
        names.clone_from(synced_names);
        for Content { bytes, synced } in files {
            let same = bytes.iter().zip(&*synced).take_while(|(a, b)| a == b).count();
            if rng.u8(..3) > 0 {
                let kept = rng.usize(same..=bytes.len());
                let padded = if rng.bool() { kept } else { rng.usize(kept..=bytes.len()) };
                *synced = bytes[..kept].to_vec();
                synced.resize(padded, 0);
            }
            bytes.clone_from(synced);
        }
    }

    pub fn bytes(&self, name: &str) -> MappedMutexGuard<'_, Vec<u8>> {
        MutexGuard::map(self.0.lock(), |state| &mut state.files[state.names[name]].bytes)
    }
}

fn apply(names: &mut BTreeMap<String, usize>, change: Vec<(String, Option<usize>)>) {
    for (name, file) in change {
        match file {
            Some(file) => names.insert(name, file),
            None => names.remove(&name),
        };
    }
}

impl State {
    fn call(&mut self) -> io::Result<()> {
        self.calls += 1;
        let fails = self.failing_calls.contains(&(self.calls - 1));
        if fails { Err(io::ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.names.get(name).copied().ok_or(io::ErrorKind::NotFound.into())
    }

    fn change_names(&mut self, change: Vec<(String, Option<usize>)>) {
        apply(&mut self.names, change.clone());
        self.name_changes.push(change);
    }
}

impl Disk for SimulatedDisk {
    fn create(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        let (mut state, name) = (self.0.lock(), &self.full(name));
        state.call()?;
        let index = state.find(name).unwrap_or_else(|_| {
            state.files.push(Content::default());
            let index = state.files.len() - 1;
            state.change_names(vec![(name.into(), Some(index))]);
            index
        });
        state.files[index].bytes.clear();
        Ok(Box::new(Handle(self.clone(), index)))
    }

    fn open(&self, name: &str) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(Handle(self.clone(), self.0.lock().find(&self.full(name))?)))
    }

    fn truncate(&self, name: &str, len: u64) -> io::Result<()> {
        let mut state = self.0.lock();
        state.call()?;
        let index = state.find(&self.full(name))?;
        let Content { bytes, synced } = &mut state.files[index];
        bytes.truncate(len as usize);
        synced.clone_from(bytes);
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.call()?;
        let index = state.find(&self.full(from))?;
        state.change_names(vec![(self.full(from), None), (self.full(to), Some(index))]);
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let mut state = self.0.lock();
        state.call()?;
        state.change_names(vec![(self.full(name), None)]);
        Ok(())
    }

    fn list(&self) -> io::Result<Vec<String>> {
        let state = self.0.lock();
        let inside =
            state.names.keys().filter_map(|name| name.strip_prefix(&self.1)?.split('/').next());
        Ok(inside.map(str::to_owned).collect())
    }

    fn sync_names(&self) -> io::Result<()> {
        let mut state = self.0.lock();
        state.call()?;
        state.synced_names = state.names.clone();
        state.name_changes.clear();
        Ok(())
    }

    fn subfolder(&self, name: &str) -> io::Result<Box<dyn Disk>> {
        self.0.lock().call()?;
        Ok(Box::new(Self(self.0.clone(), format!("{name}/"))))
    }

    fn identity(&self) -> Option<u64> {
        None
    }

    fn is_held(&self) -> bool {
        true
    }

    fn path(&self, name: &str) -> PathBuf {
        self.full(name).into()
    }
}

struct Handle(SimulatedDisk, usize);

impl DiskFile for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.0.lock().files[self.1].bytes.len() as u64)
    }

    fn read_from(&self, offset: u64, out: &mut [u8]) -> io::Result<usize> {
        let state = self.0.0.lock();
        io::Read::read(&mut &state.files[self.1].bytes[offset as usize..], out)
    }

    /// A write that fails may still store some of its bytes.
    fn write_to(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut state = self.0.0.lock();
        let outcome = state.call();
        let count = if outcome.is_ok() { bytes.len() } else { state.rng.usize(..=bytes.len()) };
        let (file, offset) = (&mut state.files[self.1].bytes, offset as usize);
        file.resize(file.len().max(offset + count), 0);
        file[offset..][..count].copy_from_slice(&bytes[..count]);
        outcome
    }

    /// As on Linux, a sync that fails may forget the unsynced bytes, and the next one succeed.
    fn sync(&self) -> io::Result<()> {
        let state = &mut *self.0.0.lock();
        let outcome = state.call();
        let Content { bytes, synced } = &mut state.files[self.1];
        if outcome.is_ok() {
            synced.clone_from(bytes);
        } else if state.rng.bool() {
            bytes.clone_from(synced);
        }
        outcome
    }
}

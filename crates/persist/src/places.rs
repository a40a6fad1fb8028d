//! Finds a server's data folder in its `dir`, and decides what a start loads.
//!
//! Invariant: a start never removes data. Own files that something else takes the place of are set
//! aside, and only once that has loaded.

use crate::aof::LogStart;
use crate::disk::{Disk, if_found};
use crate::dump::Dump;
use crate::error::{Error, Result};
use crate::folder::Folder;
use crate::import::RedisFiles;
use crate::load::{Data, LoadOptions};
use crate::manifest::{Fingerprint, MANIFEST, Manifest, Owner, hash_of};
use crate::recovery::{Files, Loaded};
use crate::store::Store;
use shardwell_engine::Dataset;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// The name of a data folder, or the start of it.
pub(crate) const FOLDER: &str = "shardwell-data";

/// The settings that say where the data is.
#[derive(Clone, Debug)]
pub struct Places {
    pub dir: PathBuf,
    pub dbfilename: String,
    pub appenddirname: String,
    pub appendfilename: String,
    pub appendonly: bool,
    pub databases: usize,
}

/// What a start loads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Source {
    /// The folder's snapshot and log.
    Own,
    /// The folder's snapshot, without a log that was switched off.
    OwnSnapshot,
    /// The file at `dbfilename`, if there is one, and the own files stay for now.
    Dump,
    /// Redis's files, if there are any, in place of the folder's.
    Outside,
}

/// The data folders in `dir`, without those that were renamed to get them out of the way.
pub(crate) fn folders_in(dir: &Path) -> Vec<(String, Manifest)> {
    let mut names = Folder::unlocked(dir).list().unwrap_or_default();
    names.retain(|name| name.starts_with(FOLDER));
    names.sort();
    let read = |name: String| {
        let manifest = Manifest::read(&Folder::unlocked(&dir.join(&name))).ok()??;
        let made_as = manifest.owner.map_or(hash_of(FOLDER.as_bytes()), |owner| owner.folder);
        (made_as == hash_of(name.as_bytes())).then_some((name, manifest))
    };
    names.into_iter().filter_map(read).collect()
}

impl Places {
    pub fn dump(&self) -> Dump {
        Dump { dir: Arc::new(Folder::unlocked(&self.dir)), name: self.dbfilename.clone() }
    }

    fn owner(&self, folder: &Path) -> Owner {
        Owner {
            dump: hash_of(self.dbfilename.as_bytes()),
            log: hash_of(format!("{}/{}", self.appenddirname, self.appendfilename).as_bytes()),
            folder: hash_of(folder.file_name().unwrap_or_default().as_encoded_bytes()),
        }
    }

    /// The folder that belongs to these settings. It need not exist. As in Redis, a log goes by its
    /// own name, and a snapshot by `dbfilename`.
    pub fn folder(&self) -> PathBuf {
        let (folders, ours) = (folders_in(&self.dir), self.owner(&self.dir));
        let rank = |(name, manifest): &(String, Manifest)| {
            let Some(owner) = manifest.owner else { return manifest.has_data().then_some(3) };
            let is_our_log = owner.log == Owner::ANY || owner.log == ours.log && manifest.has_log();
            if (owner.dump, owner.log) == (ours.dump, ours.log) {
                Some(0)
            } else if self.appendonly && is_our_log && Folder::locked(&self.dir.join(name)).is_ok()
            {
                Some(1)
            } else {
                let is_other_log = self.appendonly && !is_our_log && manifest.has_live_log();
                (owner.dump == ours.dump && !is_other_log).then_some(2)
            }
        };
        if let Some((_, name)) = folders.iter().filter_map(|one| Some((rank(one)?, &one.0))).min() {
            return self.dir.join(name);
        }
        let base = match &*self.dbfilename {
            "dump.rdb" => FOLDER.to_owned(),
            name => format!("{FOLDER}-{name}"),
        };
        let is_taken = |name: &String| {
            folders.iter().any(|(other, manifest)| other == name && manifest.owner.is_some())
        };
        let mut names = std::iter::once(base.clone()).chain((2..).map(|n| format!("{base}-{n}")));
        self.dir.join(names.find(|name| !is_taken(name)).expect("the names never end"))
    }

    /// Makes the folder if need be, and locks it.
    pub fn open(&self) -> Result<Store> {
        Store::open(Box::new(Folder::locked(&self.folder())?), self.databases)
    }

    /// Fits a running server's store for a snapshot, also if its folder has been removed or `dir`
    /// has changed.
    pub fn prepare(&self, store: &Store) -> Result<()> {
        let disk = store.disk();
        if !disk.is_held() || disk.path("").parent() != Some(&self.dir) {
            store.move_to(self.open()?);
        }
        store.look_for_losses();
        if store.manifest().owner.is_none() || self.appendonly {
            self.claim(store, self.dump().fingerprint().unwrap_or_default())?;
        }
        Ok(())
    }

    /// Records whose the folder is, and that the file now at `dbfilename` holds nothing newer.
    fn claim(&self, store: &Store, found: Option<Fingerprint>) -> Result<()> {
        let (before, mut owner) = (store.manifest(), self.owner(&store.disk().path("")));
        if !self.appendonly {
            // Without a log of its own, this server may not know what the log is called.
            let unknown = before.has_log().then_some(Owner::ANY);
            owner.log = before.owner.map(|owner| owner.log).or(unknown).unwrap_or(owner.log);
        }
        let unseen = found.filter(|found| !before.seen.contains(found));
        if before.owner != Some(owner) || unseen.is_some() {
            store.switch(|manifest| {
                manifest.owner = Some(owner);
                unseen.into_iter().for_each(|found| manifest.see(found));
            })?;
        }
        Ok(())
    }

    /// Without `appendonly`, a log is loaded once more, and then falls behind the data.
    fn retire_log(&self, store: &Store) -> Result<()> {
        if !self.appendonly && store.manifest().has_live_log() {
            log::warn!(
                "`appendonly` is off, so the next start will not load the log unless it is on"
            );
            store.switch(|manifest| manifest.is_retired = true)?;
        }
        Ok(())
    }

    /// Redis's files in `dir`, the one to load first.
    pub fn redis_files(&self) -> Result<Vec<RedisFiles>> {
        let Self { dir, dbfilename, appenddirname, appendfilename, appendonly, .. } = self;
        RedisFiles::find(dir, dbfilename, appenddirname, appendfilename, *appendonly)
    }

    /// Loads what a start should, and leaves the folder fit to go on from that.
    pub fn recover(
        &self,
        store: Option<&Store>,
        dataset: Dataset,
        options: &LoadOptions,
    ) -> Result<Loaded> {
        let Some(store) = store else { return import(&self.redis_files()?, dataset, options) };
        let (dump, manifest) = (self.dump(), store.manifest());
        dump.discard_draft(store);
        let found = dump.fingerprint()?;
        let source = self.choose(store, found);
        if source == Source::Own && self.appendonly {
            let logs = self
                .redis_files()?
                .into_iter()
                .filter(|files| !matches!(files, RedisFiles::Snapshot(_)));
            for log in logs.filter(|log| log.last_change() > last_change(store)) {
                let (log, folder) = (log.path().display(), store.disk().path(""));
                log::warn!(
                    "Not loading {log}, though it is newer; to load it, move {} away",
                    folder.display()
                );
            }
        }
        let mut loaded = match source {
            Source::Own => store.recover(dataset, options)?,
            _ => self.load_without_log(source, store, dataset, options)?,
        };
        if source == Source::Outside && manifest.has_data() {
            store.replace(Some(store.new_generation()), |manifest| {
                let (databases, owner) = (manifest.databases, manifest.owner);
                *manifest = Manifest { databases, owner, ..Manifest::default() };
            })?;
            store.remove_unnamed(|_| true);
        }
        // A full disk should not keep the data from being served.
        if let Err(error) = self.claim(store, found).and_then(|()| self.retire_log(store)) {
            log::warn!("Cannot update the manifest: {error}");
        }
        loaded.start.is_complete &= self.appendonly;
        Ok(loaded)
    }

    /// Loads the files again for a running server, and changes nothing.
    pub fn reload(
        &self,
        store: Option<&Store>,
        dataset: Dataset,
        options: &LoadOptions,
    ) -> Result<Loaded> {
        let Some(store) = store.filter(|store| store.has_data()) else {
            return match &self.redis_files()?[..] {
                [] => Err(Error::NoData(self.dir.clone())),
                found => import(found, dataset, options),
            };
        };
        // A log that goes on must go on from its own data.
        match if self.appendonly {
            Source::Own
        } else {
            self.choose(store, self.dump().fingerprint()?)
        } {
            Source::Own => load_own(store, &store.manifest(), dataset, options),
            source => self.load_without_log(source, store, dataset, options),
        }
    }

    fn choose(&self, store: &Store, found: Option<Fingerprint>) -> Source {
        let (manifest, path) = (store.manifest(), self.dir.join(&self.dbfilename));
        if !manifest.has_data() {
            return Source::Outside;
        }
        let uses_log = manifest.has_log() && (self.appendonly || !manifest.is_retired);
        if found.is_some_and(|found| !manifest.seen.contains(&found)) {
            // Release 0.1.0 kept no record of the file that it had moved in from.
            if manifest.owner.is_some() && (!uses_log || self.is_restored(store, found)) {
                log::warn!("Loading {}, which this server did not write", path.display());
                return Source::Outside;
            }
            log::warn!("Not loading {}, since the data folder holds newer data", path.display());
        }
        match manifest.merged {
            _ if uses_log => Source::Own,
            _ if manifest.is_log_base => Source::Dump,
            _ if manifest.is_unsynced && found.is_some() => Source::Dump,
            Some(merged) if found.is_some_and(|found| found != merged.fingerprint) => Source::Dump,
            // Whoever removes the file means to start empty, unless only the folder was copied here.
            Some(merged) if found.is_none() && store.disk().identity() == Some(merged.folder) => {
                log::warn!("Starting empty, since {} has been removed", path.display());
                Source::Outside
            }
            _ if manifest.has_log() => Source::OwnSnapshot,
            _ => Source::Own,
        }
    }

    /// Whether an unknown file at `dbfilename` is meant to take the place of a log. It is not if the
    /// log went on after the file came, or if a server that shares `dir` wrote it.
    fn is_restored(&self, store: &Store, found: Option<Fingerprint>) -> bool {
        let came = fs::metadata(self.dir.join(&self.dbfilename)).map(|file| {
            UNIX_EPOCH + Duration::new(file.ctime().max(0) as u64, file.ctime_nsec() as u32)
        });
        let is_writer =
            |(_, other): &(_, Manifest)| other.merged.map(|merged| merged.fingerprint) == found;
        came.is_ok_and(|came| Some(came) >= last_change(store))
            && !folders_in(&self.dir).iter().any(is_writer)
    }

    fn load_without_log(
        &self,
        source: Source,
        store: &Store,
        dataset: Dataset,
        options: &LoadOptions,
    ) -> Result<Loaded> {
        let (manifest, mut files) = (store.manifest(), self.redis_files()?);
        if source == Source::OwnSnapshot {
            return load_own(
                store,
                &Manifest { segments: Vec::new(), ..manifest },
                dataset,
                options,
            );
        }
        // A log of Redis's that was here before our own files is stale.
        let used_until = last_change(store).filter(|_| manifest.has_data() || manifest.aside > 0);
        files.retain(|files| match files {
            RedisFiles::Snapshot(_) => true,
            log => {
                source == Source::Outside
                    && (used_until.is_none() || log.last_change() > used_until)
            }
        });
        let mut loaded = import(&files, dataset, options)?;
        // A log needs no snapshot of nothing.
        loaded.start.is_complete = files.is_empty() && source == Source::Outside;
        Ok(loaded)
    }
}

/// When the manifest, or a file that it names, was last written.
fn last_change(store: &Store) -> Option<SystemTime> {
    let modified =
        |name: String| if_found(fs::metadata(store.disk().path(&name))).ok()??.modified().ok();
    store.manifest().names().chain([MANIFEST.into()]).filter_map(modified).max()
}

fn load_own(
    store: &Store,
    manifest: &Manifest,
    dataset: Dataset,
    options: &LoadOptions,
) -> Result<Loaded> {
    let (data, aux, _) = Files::on(&*store.disk(), manifest, options)?.load(dataset)?;
    Ok(Loaded { data, aux, start: LogStart::default() })
}

/// Loads the first of `found`, if there is one.
fn import(found: &[RedisFiles], dataset: Dataset, options: &LoadOptions) -> Result<Loaded> {
    let Some((files, others)) = found.split_first() else {
        let data = Data { dataset, libraries: Vec::new() };
        return Ok(Loaded { data, aux: Vec::new(), start: LogStart::default() });
    };
    log::info!("Loading {}", files.path().display());
    for other in others {
        log::warn!("Not loading {}; `appendonly` chooses between them", other.path().display());
    }
    let (data, aux) = files.load(dataset, options)?;
    Ok(Loaded { data, aux, start: LogStart::default() })
}

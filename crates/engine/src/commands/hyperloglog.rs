//! HyperLogLog commands.
//!
//! Invariant: a sparse sketch is changed on a copy, so one that turns out corrupt stays as it was.

use super::prelude::*;
use crate::data::types::hyperloglog::{Corrupt, Observation, Registers, Sketch, self_test};
use crate::data::value::Str;

pub const FAMILY: Family = Family {
    group: Group::HyperLogLog,
    commands: &[&[PFADD, PFCOUNT, PFMERGE, PFDEBUG, PFSELFTEST]],
};

const NOT_A_SKETCH: Error = Error::fixed("WRONGTYPE Key is not a valid HyperLogLog string value.");

impl From<Corrupt> for Error {
    fn from(_: Corrupt) -> Self {
        Self::fixed("INVALIDOBJ Corrupted HLL object detected")
    }
}

fn read<'a>(db: &'a mut Keyspace, key: Key) -> Result<Option<Sketch<&'a [u8]>>> {
    let sketch = db.string(key)?.map(|string| match string {
        Str::Text(bytes) => Sketch::new(bytes),
        Str::Raw(bytes) => Sketch::new(&bytes[..]),
        Str::Digits { .. } => None,
    });
    sketch.map(|sketch| sketch.ok_or(NOT_A_SKETCH)).transpose()
}

/// Replaces the key's bytes, and keeps its TTL.
fn write(db: &mut Keyspace, key: Key, sketch: Sketch<Vec<u8>>) -> Result<()> {
    let mut string = db.edit_string(key)?;
    *string.bytes() = sketch.into_bytes();
    string.changed_quietly(1);
    Ok(())
}

const PFADD: Command = Command::new("pfadd", -2, pfadd)
    .flags(&[Write, DenyOom, Fast])
    .keys(&[Keys::at(1, Access::INSERT)])
    .doc("2.8.9", "key [element ...]", "Counts elements into a HyperLogLog.");

fn pfadd(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (key, max_bytes) = (args.key()?, db.limits().hll_sparse_max_bytes);
    let observations = args.map(Observation::of);
    let stored = read(db, key)?;
    let mut changed = stored.is_none();
    if stored.is_some_and(|sketch| sketch.is_dense()) {
        let mut string = db.edit_string(key)?;
        let mut sketch = Sketch::new(string.bytes()).ok_or(NOT_A_SKETCH)?;
        observations.for_each(|seen| changed |= sketch.add_to_dense(seen));
        if changed {
            sketch.forget_estimate();
            string.changed("pfadd");
        }
    } else {
        let mut sketch = stored.map(|sketch| sketch.to_owned()).unwrap_or_default();
        for seen in observations {
            changed |= sketch.add(seen, max_bytes)?;
        }
        if changed {
            sketch.forget_estimate();
            write(db, key, sketch)?;
            db.notify(Class::String, "pfadd", key);
        }
    }
    reply.int(changed.into());
    Ok(())
}

/// The union of these keys' sketches, and whether any of them is dense.
fn unite(db: &mut Keyspace, keys: &[Key]) -> Result<(Registers, bool)> {
    let (mut union, mut any_dense) = (Registers::default(), false);
    for &key in keys {
        if let Some(sketch) = read(db, key)? {
            union.absorb(&sketch)?;
            any_dense |= sketch.is_dense();
        }
    }
    Ok((union, any_dense))
}

const PFCOUNT: Command = Command::new("pfcount", -2, pfcount)
    .flags(&[ReadOnly, MayReplicate])
    .keys(&[Keys::range(1, -1, 1, Access::REFRESH)])
    .doc(
        "2.8.9",
        "key [key ...]",
        "Estimates how many distinct elements some HyperLogLogs have seen.",
    );

fn pfcount(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let estimate = match args.remaining() {
        1 => estimate_and_cache(db, args.key()?)?,
        count => unite(db, &args.keys(count)?)?.0.estimate(),
    };
    reply.int(estimate as i64);
    Ok(())
}

fn estimate_and_cache(db: &mut Keyspace, key: Key) -> Result<u64> {
    let Some(sketch) = read(db, key)? else { return Ok(0) };
    if let Some(estimate) = sketch.cached_estimate() {
        return Ok(estimate);
    }
    let estimate = sketch.estimate()?;
    let mut string = db.edit_string(key)?;
    Sketch::new(string.bytes()).ok_or(NOT_A_SKETCH)?.cache_estimate(estimate);
    string.changed_quietly(1);
    Ok(estimate)
}

const PFMERGE: Command = Command::new("pfmerge", -2, pfmerge)
    .flags(&[Write, DenyOom])
    .keys(&[Keys::at(1, Access::MERGE), Keys::range(2, -1, 1, Access::READ)])
    .doc("2.8.9", "destkey [sourcekey ...]", "Adds to a HyperLogLog all that others have seen.");

fn pfmerge(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    db.count_lookups(true);
    let keys = args.keys(args.remaining())?;
    let (union, any_dense) = unite(db, &keys)?;
    db.count_lookups(false);
    let mut sketch = read(db, keys[0])?.map(|sketch| sketch.to_owned()).unwrap_or_default();
    if any_dense {
        sketch.make_dense()?;
    }
    sketch.merge(&union, db.limits().hll_sparse_max_bytes)?;
    sketch.forget_estimate();
    write(db, keys[0], sketch)?;
    db.notify(Class::String, "pfadd", keys[0]);
    reply.ok();
    Ok(())
}

const PFDEBUG: Command = Command::new("pfdebug", 3, pfdebug)
    .flags(&[Write, DenyOom, Admin])
    .keys(&[Keys::at(2, Access::REFRESH)])
    .doc(
        "2.8.9",
        "GETREG|DECODE|ENCODING|TODENSE key",
        "Shows or changes how a HyperLogLog is stored.",
    );

fn pfdebug(db: &mut Keyspace, args: &mut Args, reply: &mut Reply) -> Result<()> {
    let (subcommand, key) = (args.keyword().ok_or(Error::SYNTAX)?, args.key()?);
    let sketch = read(db, key)?.ok_or(Error::fixed("ERR The specified key does not exist"))?;
    let is_dense = sketch.is_dense();
    match &*subcommand {
        b"ENCODING" => reply.status(if is_dense { "dense" } else { "sparse" }),
        b"DECODE" if is_dense => return Err(Error::fixed("ERR HLL encoding is not sparse")),
        b"DECODE" => reply.bulk(sketch.describe_runs()),
        b"GETREG" | b"TODENSE" => {
            let (registers, mut sketch) = (sketch.registers()?, sketch.to_owned());
            if !is_dense {
                sketch.make_dense()?;
                write(db, key, sketch)?;
            }
            if *subcommand == *b"TODENSE" {
                reply.int((!is_dense).into());
            } else {
                reply.array(registers.values().len());
                registers.values().iter().for_each(|&value| reply.int(value.into()));
            }
        }
        _ => return Err(Error::quoting("ERR Unknown PFDEBUG subcommand '", &args[1], "'")),
    }
    Ok(())
}

const PFSELFTEST: Command = Command::new("pfselftest", 1, pfselftest)
    .flags(&[Admin])
    .scope(Scope::Connection)
    .doc("2.8.9", "", "Checks the HyperLogLog encodings and estimator against each other.");

fn pfselftest(db: &mut Keyspace, _: &mut Args, reply: &mut Reply) -> Result<()> {
    self_test(db.rng().u64(..)).map_err(|why| Error::new(format!("TESTFAILED {why}")))?;
    reply.ok();
    Ok(())
}

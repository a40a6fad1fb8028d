//! Tells the kernel how readily to kill the server when memory runs out.

use std::{fs, io};

use parking_lot::Mutex;

use crate::settings::{OomScoreAdj, Refused, Settings};

const FILE: &str = "/proc/self/oom_score_adj";

/// The score that the process came with, while another is in force.
static INHERITED: Mutex<Option<i64>> = Mutex::new(None);

/// Sets the score that `settings` give to the server's role, or puts the inherited one back.
pub fn apply(settings: &Settings) -> Result<(), Refused> {
    write(settings).map_err(|error| ("oom-score-adj", format!("cannot set {FILE}: {error}")))
}

fn write(settings: &Settings) -> io::Result<()> {
    let mut kept = INHERITED.lock();
    let inherited = match (*kept, settings.oom_score_adj) {
        (Some(score), _) => score,
        (None, OomScoreAdj::No) => return Ok(()),
        (None, _) => fs::read_to_string(FILE)?.trim().parse().map_err(io::Error::other)?,
    };
    let given = settings.oom_score_adj_values[usize::from(settings.replicaof.is_some())];
    let score = match settings.oom_score_adj {
        OomScoreAdj::No => inherited,
        OomScoreAdj::Yes | OomScoreAdj::Relative => inherited + given,
        OomScoreAdj::Absolute => given,
    };
    fs::write(FILE, score.clamp(-1000, 1000).to_string())?;
    *kept = (settings.oom_score_adj != OomScoreAdj::No).then_some(inherited);
    Ok(())
}

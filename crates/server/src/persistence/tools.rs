//! The `export` and `check` subcommands.

use shardwell_persist::Summary;
use std::path::Path;

pub fn export(dir: &Path, out: &Path) -> Result<(), String> {
    let keys = shardwell_persist::export(dir, out).map_err(|error| error.to_string())?;
    println!("Wrote {keys} keys to {}", out.display());
    Ok(())
}

pub fn check(dir: &Path, fix: bool) -> Result<(), String> {
    let Summary { keys, logged_batches, dropped_bytes } =
        shardwell_persist::check(dir, fix).map_err(|error| error.to_string())?;
    println!("{} loads: {keys} keys, after {logged_batches} logged batches", dir.display());
    match dropped_bytes {
        0 => {}
        _ if fix => println!("Dropped the last {dropped_bytes} bytes of the log"),
        _ => println!(
            "The last {dropped_bytes} bytes of the log are not a whole batch: they are still being \
             written, or the next start will drop them"
        ),
    }
    Ok(())
}

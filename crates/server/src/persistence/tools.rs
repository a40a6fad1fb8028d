//! The `export` and `check` subcommands.

use shardwell_persist::Summary;
use std::path::Path;

pub fn export(dir: &Path, out: &Path) -> Result<(), String> {
    let keys = shardwell_persist::export(dir, out).map_err(|error| error.to_string())?;
    println!("Wrote {keys} keys to {}", out.display());
    Ok(())
}

pub fn check(path: &Path, fix: bool) -> Result<(), String> {
    let Summary { keys, logged_batches, dropped_bytes, stranded_records } =
        shardwell_persist::check(path, fix).map_err(|error| error.to_string())?;
    let log = if path.is_file() {
        String::new()
    } else {
        format!(", after {logged_batches} logged batches")
    };
    println!("{} loads: {keys} keys{log}", path.display());
    match dropped_bytes {
        0 => {}
        _ if fix => println!("Set the last {dropped_bytes} bytes of the log aside"),
        _ => println!(
            "The last {dropped_bytes} bytes of the log are not a whole batch: they are still being \
             written, or the next start will set them aside"
        ),
    }
    if stranded_records > 0 {
        println!("They include {stranded_records} whole records, which follow a gap");
    }
    Ok(())
}

//! Shardwell: a Redis-compatible server for multi-core Linux.

mod acl;
mod admin;
mod net;
mod observe;
mod persistence;
mod process;
mod replication;
mod runtime;
mod settings;

use process::launch::{self, Action};
use std::process::ExitCode;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(cause) => {
            eprintln!("shardwell: {cause}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), String> {
    match launch::parse_arguments(std::env::args_os().skip(1))? {
        Action::Print(text) => println!("{text}"),
        Action::Export { dir, out } => persistence::export(&dir, &out)?,
        Action::Check { dir, fix } => persistence::check(&dir, fix)?,
        Action::Serve(mut settings) => {
            launch::prepare(&mut settings)?;
            exit_on_panic();
            process::serve(*settings).inspect_err(|cause| log::error!("{cause}"))?;
        }
    }
    Ok(())
}

/// A thread that died could leave a shard lent for ever, so the whole process goes.
fn exit_on_panic() {
    std::panic::set_hook(Box::new(|panic| {
        log::error!("Shardwell stops because of a bug: {panic}");
        eprintln!("{panic}\n{}", std::backtrace::Backtrace::capture());
        std::process::abort();
    }));
}

//! Shardwell: a Redis-compatible server for multi-core Linux.

mod acl;
mod admin;
mod cluster;
mod net;
mod observe;
mod persistence;
mod process;
mod replication;
mod runtime;
mod settings;

use process::launch::{self, Action};
use settings::LiveSettings;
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
        Action::Ping { port } => process::ping::ping(port)?,
        Action::Serve(settings) => {
            let settings = &*Box::leak(Box::new(LiveSettings::new(*settings)));
            launch::prepare(settings)?;
            exit_on_panic(settings);
            process::serve(settings).inspect_err(|cause| log::error!("{cause}"))?;
        }
    }
    Ok(())
}

/// A thread that died could leave a shard lent for ever, so the whole process goes.
fn exit_on_panic(settings: &'static LiveSettings) {
    std::panic::set_hook(Box::new(|panic| {
        // The message may quote a key or a value.
        let report = match panic.location() {
            Some(place) if settings.get().hide_user_data_from_log => format!("panicked at {place}"),
            _ => panic.to_string(),
        };
        log::error!("Shardwell stops because of a bug: {report}");
        eprintln!("{report}\n{}", std::backtrace::Backtrace::capture());
        std::process::abort();
    }));
}

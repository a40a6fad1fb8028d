//! Shardwell: a Redis-compatible server for multi-core Linux.

mod acl;
mod balance;
mod commands;
mod connection;
mod event_loop;
mod feeder;
mod host;
mod housekeeping;
mod launch;
mod listen;
mod logging;
mod memory;
mod metrics;
mod observe;
mod pause;
mod peer;
mod persistence;
mod replication;
mod server;
mod settings;
mod shutdown;
mod threads;
mod tls;
mod transport;

use launch::Action;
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
            let server =
                server::Server::start(*settings).inspect_err(|cause| log::error!("{cause}"))?;
            housekeeping::run(server);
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

//! A load generator, and benchmarks of Shardwell beside Redis and Valkey. See `bench/README.md`.

mod chart;
mod compare;
mod load;
mod options;
mod refresh;
mod scenarios;
mod single;
mod soak;
mod table;
mod trial;

use std::process::ExitCode;

use argh::FromArgs;

/// Shardwell's load generator and benchmarks.
#[derive(FromArgs)]
struct Arguments {
    #[argh(subcommand)]
    action: Action,
}

#[derive(FromArgs)]
#[argh(subcommand)]
enum Action {
    Compare(compare::Compare),
    Refresh(refresh::Refresh),
    Load(single::Single),
    Soak(soak::Soak),
}

fn main() -> ExitCode {
    let outcome = match argh::from_env::<Arguments>().action {
        Action::Compare(compare) => compare.run(),
        Action::Refresh(refresh) => refresh.run(),
        Action::Load(load) => load.run(),
        Action::Soak(soak) => soak.run(),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("shardwell-bench: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

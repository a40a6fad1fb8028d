//! Simulates the real planner, stamp, queues and driver on more cores than this host has, in virtual
//! time. bench/README.md has the method.
//!
//! usage: scripts/bench ordering [LOAD...]

mod costs;
mod event_loop;
mod loads;
mod machine;
mod simulation;
mod stopwatch;
mod timings;

use costs::Costs;
use loads::{CACHE_LOADS, Load, SEARCH_LOADS, Shape};
use shardwell_engine::{CommandTable, Engine, Rules, command_table};
use simulation::Simulation;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::LazyLock;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static COMMANDS: LazyLock<CommandTable> = LazyLock::new(command_table);

/// A simulation is timed in this many slices, after one to warm up.
const SLICES: usize = 8;

/// One of the simulations that a load is compared in. In a round each client sends one pipeline.
struct Size {
    cores: usize,
    clients_per_core: usize,
    rounds_per_slice: u64,
    rounds: u64,
}

const TWO_CORES: [Size; 2] = [
    Size { cores: 1, clients_per_core: 16, rounds_per_slice: 2, rounds: 16 },
    Size { cores: 2, clients_per_core: 8, rounds_per_slice: 4, rounds: 32 },
];
/// A loop's batches can be no larger than what its clients have sent.
const MANY_CORES: [Size; 5] = [
    Size { cores: 1, clients_per_core: 50, rounds_per_slice: 32, rounds: 200 },
    Size { cores: 16, clients_per_core: 50, rounds_per_slice: 32, rounds: 24 },
    Size { cores: 16, clients_per_core: 200, rounds_per_slice: 8, rounds: 8 },
    Size { cores: 64, clients_per_core: 50, rounds_per_slice: 32, rounds: 8 },
    Size { cores: 64, clients_per_core: 200, rounds_per_slice: 8, rounds: 4 },
];

/// The simulations are timed in turns, so that all meet the same drift of the host.
fn simulate(load: Load, shape: Shape, sizes: &[Size], costs: Costs) -> Vec<Simulation> {
    let traffic = Rc::new(shape.traffic(load));
    let start = |size: &Size| {
        let rules = Rules { logging: load.logging, ..Rules::default() };
        let engine = Engine::new(shape.dataset(size.cores), &COMMANDS, rules);
        let mut simulation = Simulation::new(&engine, &traffic, size.clients_per_core, costs);
        simulation.record(size.rounds_per_slice);
        simulation.forget();
        simulation
    };
    let mut simulations: Vec<_> = sizes.iter().map(start).collect();
    for _ in 0..SLICES {
        simulations.iter_mut().zip(sizes).for_each(|(it, size)| it.record(size.rounds_per_slice));
    }
    simulations.iter_mut().zip(sizes).for_each(|(it, size)| it.run(size.rounds));
    simulations
}

fn print_costs(costs: Costs) {
    let Costs { handover, bulk_line, poll, read, write, signal, wake_up, .. } = costs;
    println!("Measured, in nanoseconds:\n");
    println!("| Cache line | One of many | Poll | Read | Write | Waking | Wake-up |");
    println!("|---:|---:|---:|---:|---:|---:|---:|");
    println!("| {handover} | {bulk_line} | {poll} | {read} | {write} | {signal} | {wake_up} |");
}

fn print_two_cores(loads: impl Iterator<Item = Load>, costs: Costs) {
    println!("\nSimulated, searches of long lists, in requests a second:\n");
    println!("| Load | One core | Two cores | Gain |\n|---|---:|---:|---:|");
    for load in loads {
        let simulations = simulate(load, Shape::SEARCHES, &TWO_CORES, costs);
        let [one, two] = [0, 1].map(|at| simulations[at].rate());
        println!("| {} | {one:.0} | {two:.0} | {:.2}x |", load.name, two / one);
    }
}

fn print_many_cores(loads: impl Iterator<Item = Load>, costs: Costs) {
    println!("\nSimulated, GET and SET at pipeline 16 on a million keys; times are a request's:\n");
    print!("| Load | Cores | Clients on each | Million a second | Gain | Engine, ns | Kernel, ns ");
    println!("| Cache lines, ns | Waiting, ns | Requests in a batch | Run on another core |");
    println!("|---|{}", "---:|".repeat(10));
    for load in loads {
        // Simulating 64 cores that mostly wait takes minutes.
        let sizes = if load.rare.is_some() { &MANY_CORES[..3] } else { &MANY_CORES };
        let simulations = simulate(load, Shape::CACHE, sizes, costs);
        for (simulation, size) in simulations.iter().zip(sizes) {
            let (rate, totals) = (simulation.rate(), simulation.totals());
            let nanos = totals.nanos.map(|nanos| (nanos / totals.requests.max(1)).to_string());
            println!(
                "| {} | {} | {} | {:.1} | {:.1}x | {} | {} | {}% |",
                load.name,
                size.cores,
                size.clients_per_core,
                rate / 1e6,
                rate / simulations[0].rate(),
                nanos.join(" | "),
                totals.requests / totals.batches.max(1),
                100 * totals.foreign_steps / totals.steps.max(1),
            );
        }
    }
}

fn main() -> std::io::Result<ExitCode> {
    let names: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let known: Vec<_> = SEARCH_LOADS.iter().chain(&CACHE_LOADS).map(|load| load.name).collect();
    if !names.iter().all(|name| known.contains(&name.as_str())) {
        eprintln!("usage: scripts/bench ordering [{}]...", known.join("|"));
        return Ok(ExitCode::from(2));
    }
    let is_chosen = |load: &Load| names.is_empty() || names.iter().any(|name| name == load.name);
    let costs = Costs::measure()?;
    print_costs(costs);
    print_two_cores(SEARCH_LOADS.into_iter().filter(is_chosen), costs);
    print_many_cores(CACHE_LOADS.into_iter().filter(is_chosen), costs);
    Ok(ExitCode::SUCCESS)
}

//! Measures what the simulation cannot run: cache lines that move between cores, system calls and
//! wake-ups.

use mio::{Events, Interest, Poll, Token, Waker};
use std::hint::black_box;
use std::io::{Read, Result, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

const TRIALS: usize = 500;
const HANDOVERS: u64 = 200;
const BULK_LINES: usize = 256;
/// A trial that takes longer than this lost its core.
const LONGEST_TRIAL: u64 = 200_000;
/// About sixteen requests, and their replies.
const REQUEST_BYTES: usize = 720;
const REPLY_BYTES: usize = 1560;

/// In nanoseconds.
#[derive(Clone, Copy)]
pub struct Costs {
    pub clock: u64,
    /// A cache line that another core wrote last, if nothing else can be done meanwhile.
    pub handover: u64,
    /// The same, for one of many lines that are fetched together.
    pub bulk_line: u64,
    pub poll: u64,
    pub read: u64,
    pub write: u64,
    /// What waking a thread costs the caller, and how long the thread then takes to run.
    pub signal: u64,
    pub wake_up: u64,
}

impl Costs {
    pub fn measure() -> Result<Self> {
        let thousand_readings =
            || timed(|| (0..1000).for_each(|_| _ = black_box(Instant::now()))).0;
        let clock = percentile((0..TRIALS).map(|_| thousand_readings()), 50) / 1000;
        let [handover, bulk_line] = cache_lines();
        let [poll, read, write] = socket_calls()?;
        let [signal, wake_up] = wake_ups()?;
        Ok(Self { clock, handover, bulk_line, poll, read, write, signal, wake_up })
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (u64, T) {
    let (began, result) = (Instant::now(), work());
    (began.elapsed().as_nanos() as u64, result)
}

fn percentile(nanos: impl Iterator<Item = u64>, percent: usize) -> u64 {
    let mut nanos: Vec<_> = nanos.filter(|nanos| *nanos < LONGEST_TRIAL).collect();
    nanos.sort_unstable();
    *nanos.get(nanos.len() * percent / 100).expect("the host is too busy to measure anything")
}

fn column<const N: usize>(trials: &[[u64; N]], index: usize, percent: usize) -> u64 {
    percentile(trials.iter().map(|trial| trial[index]), percent)
}

/// Runs each on a core of its own, and returns the first one's result.
fn on_two_cores<T: Send, F: FnOnce() -> T + Send>(sides: [F; 2]) -> T {
    let cores = core_affinity::get_core_ids().unwrap_or_default();
    let [first, .., last] = cores[..] else { panic!("this benchmark needs two cores") };
    std::thread::scope(|scope| {
        let spawn = |(work, core): (F, _)| {
            scope.spawn(move || {
                core_affinity::set_for_current(core);
                work()
            })
        };
        let mut threads: Vec<_> = sides.into_iter().zip([first, last]).map(spawn).collect();
        threads.remove(0).join().expect("no thread panics")
    })
}

#[derive(Default)]
#[repr(align(64))]
struct Line(AtomicU64);

/// A virtual machine's cores may share a cache at one moment and none at the next. Most cores of a
/// large host share none, so this takes the slow end of the trials.
fn cache_lines() -> [u64; 2] {
    let baton = &Line::default();
    let lines = &Vec::from_iter((0..BULK_LINES).map(|_| Line::default()));
    let side = |side: u64| {
        move || {
            let wait = || while baton.0.load(Acquire) % 2 != side {};
            let pass = |_| {
                wait();
                baton.0.fetch_add(1, Release);
            };
            let trial = |_| {
                (0..2).for_each(pass);
                let (handovers, ()) = timed(|| (0..HANDOVERS / 2).for_each(pass));
                wait();
                let scattered = (0..BULK_LINES).map(|at| &lines[at * 97 % BULK_LINES].0);
                let write = |line: &AtomicU64| line.store(line.load(Relaxed) + 1, Relaxed);
                let (bulk, ()) = timed(|| scattered.for_each(write));
                pass(0);
                [handovers, bulk]
            };
            (0..TRIALS).map(trial).collect::<Vec<_>>()
        }
    };
    let trials = on_two_cores([side(0), side(1)]);
    [column(&trials, 0, 90) / HANDOVERS, column(&trials, 1, 90).div_ceil(BULK_LINES as u64)]
}

fn socket_calls() -> Result<[u64; 3]> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let mut client = TcpStream::connect(listener.local_addr()?)?;
    let mut server = mio::net::TcpStream::from_std(listener.accept()?.0);
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1));
    poll.registry().register(&mut server, Token(0), Interest::READABLE)?;
    let (mut requests, mut replies) = ([0; REQUEST_BYTES], [0; REPLY_BYTES]);
    let trial = |_| {
        client.write_all(&requests)?;
        let calls = [
            timed(|| poll.poll(&mut events, Some(Duration::ZERO))),
            timed(|| server.read_exact(&mut requests)),
            timed(|| server.write_all(&replies)),
        ];
        client.read_exact(&mut replies)?;
        let nanos = calls.each_ref().map(|(nanos, _)| *nanos);
        calls.into_iter().try_for_each(|(_, result)| result).map(|()| nanos)
    };
    let trials = (0..10 * TRIALS).map(trial).collect::<Result<Vec<_>>>()?;
    Ok([0, 1, 2].map(|call| column(&trials, call, 50)))
}

/// Two threads wake each other in turn.
fn wake_ups() -> Result<[u64; 2]> {
    let [first, second] = [Poll::new()?, Poll::new()?];
    let waker = |poll: &Poll| Waker::new(poll.registry(), Token(0));
    let wakers = [waker(&first)?, waker(&second)?];
    wakers[0].wake()?;
    let side = |mut poll: Poll, other: usize| {
        let (mut events, other) = (Events::with_capacity(1), &wakers[other]);
        let trial = move |_| {
            let (asleep, woken) = timed(|| poll.poll(&mut events, None));
            let (signal, sent) = timed(|| other.wake());
            woken.and(sent).map(|()| [signal, signal + asleep])
        };
        move || (0..TRIALS).map(trial).collect::<Result<Vec<_>>>()
    };
    let trials = on_two_cores([side(first, 1), side(second, 0)])?;
    Ok([column(&trials, 0, 50), column(&trials, 1, 50) / 2])
}

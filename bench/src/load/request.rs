//! What a load sends. A request is encoded once; making one copies it and fills in key numbers.

use fastrand::Rng;
use shardwell_rig::{encode, words};

/// Key numbers have a fixed width, so that a request's length never changes.
const DIGITS: usize = 10;
pub const MAX_KEYS: u64 = 10_u64.pow(DIGITS as u32);

/// One operation: a command, or several.
#[derive(Clone)]
pub struct Request {
    wire: Vec<u8>,
    slots: Vec<Slot>,
    pub replies: u32,
    /// The bytes and replies of the second round trip, if there is one.
    pub second_trip: Option<(usize, u32)>,
}

#[derive(Clone)]
struct Slot {
    at: usize,
    /// The place of an earlier slot whose number this one repeats.
    repeats: Option<usize>,
}

const MARKS: [&str; 3] = ["{n}", "{1}", "{2}"];

fn with_room_for_numbers(line: &str) -> String {
    let padded = |mark: &str| format!("{mark:_<DIGITS$}");
    MARKS.iter().fold(line.to_owned(), |line, mark| line.replace(mark, &padded(mark)))
}

/// Letters at random, so that a snapshot cannot compress them away.
fn value(bytes: usize) -> String {
    let mut rng = Rng::with_seed(0);
    (0..bytes).map(|_| rng.alphabetic()).collect()
}

fn slots_of(wire: &[u8]) -> Vec<Slot> {
    let (mut slots, mut fresh) = (Vec::new(), Vec::new());
    for (at, window) in wire.windows(MARKS[0].len()).enumerate() {
        match MARKS.iter().position(|mark| mark.as_bytes() == window) {
            Some(0) => {
                fresh.push(at);
                slots.push(Slot { at, repeats: None });
            }
            Some(nth) => slots.push(Slot { at, repeats: Some(fresh[nth - 1]) }),
            None => {}
        }
    }
    slots
}

impl Request {
    /// Reads a line such as `SET key:{n} {value}`.
    ///
    /// `{n}` is a new key number, and `{1}` and `{2}` repeat the first and second. `;` separates
    /// commands, and `;;` also waits for the replies so far.
    pub fn new(line: &str, value_bytes: usize) -> Request {
        let (line, value) = (with_room_for_numbers(line), value(value_bytes).into_bytes());
        let (mut wire, mut replies, mut first_trip) = (Vec::new(), 0, None);
        for command in line.split(';') {
            let mut args = words(command);
            if args.is_empty() {
                first_trip = Some((wire.len(), replies));
                continue;
            }
            args.iter_mut().filter(|arg| *arg == b"{value}").for_each(|arg| arg.clone_from(&value));
            wire.extend(encode(&args));
            replies += 1;
        }

        let second_trip = first_trip.map(|(bytes, count)| (wire.len() - bytes, replies - count));
        Request { slots: slots_of(&wire), wire, replies, second_trip }
    }

    /// One command as typed into telnet, with the same marks.
    pub fn inline(line: &str, value_bytes: usize) -> Request {
        let line = with_room_for_numbers(line).replace("{value}", &value(value_bytes));
        let wire = format!("{line}\r\n").into_bytes();
        Request { slots: slots_of(&wire), wire, replies: 1, second_trip: None }
    }

    pub fn write(&self, out: &mut Vec<u8>, mut next_key: impl FnMut() -> u64) {
        let start = out.len();
        out.extend_from_slice(&self.wire);
        let wire = &mut out[start..];
        for slot in &self.slots {
            match slot.repeats {
                Some(earlier) => wire.copy_within(earlier..earlier + DIGITS, slot.at),
                None => {
                    let mut number = next_key();
                    for digit in wire[slot.at..slot.at + DIGITS].iter_mut().rev() {
                        *digit = b'0' + (number % 10) as u8;
                        number /= 10;
                    }
                }
            }
        }
    }
}

/// How key numbers are chosen.
#[derive(Clone, Copy)]
pub enum Keys {
    /// Evenly, below this.
    Uniform(u64),
    /// Below this, with the skew of Zipf's law at exponent 0.99.
    Zipf(u64),
    /// Each once, counting up from this.
    From(u64),
}

impl Keys {
    /// The source for one of `threads` threads.
    pub fn source(self, thread: u64, threads: u64) -> impl FnMut() -> u64 {
        const SKEW: f64 = 1.0 - 0.99;
        let mut rng = Rng::with_seed(thread);
        let (Keys::Uniform(count) | Keys::Zipf(count) | Keys::From(count)) = self;
        let span = (count as f64 + 1.0).powf(SKEW) - 1.0;
        let mut next = count + thread;
        move || match self {
            Keys::Uniform(_) => rng.u64(..count),
            // The inverse of the continuous distribution, which needs no table.
            Keys::Zipf(_) => ((1.0 + span * rng.f64()).powf(1.0 / SKEW) as u64 - 1).min(count - 1),
            Keys::From(_) => {
                next += threads;
                next - threads
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_numbers_are_filled_in_and_repeated() {
        let request = Request::new("WATCH a{n} b{n} ;; DEL b{2} a{1} ; PING", 0);
        let mut wire = Vec::new();
        request.write(&mut wire, Keys::From(41).source(0, 1));

        let first = encode(&["WATCH", "a0000000041", "b0000000042"]);
        let second = [encode(&["DEL", "b0000000042", "a0000000041"]), encode(&["PING"])].concat();
        assert_eq!((request.replies, request.second_trip), (3, Some((second.len(), 2))));
        assert_eq!(wire, [first, second].concat());
    }

    #[test]
    fn zipf_gives_half_the_requests_to_a_thousandth_of_the_keys() {
        let mut source = Keys::Zipf(1_000_000).source(0, 1);
        let hot = (0..10_000).filter(|_| source() < 1000).count();
        assert!((4500..5500).contains(&hot), "{hot}");
    }
}

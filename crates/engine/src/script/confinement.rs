//! Decides whether a script or function is *confined*: whether it needs only the shards of its keys.
//!
//! Invariant: confined code runs only commands that keep to elements of the `KEYS` that it was
//! given, and changes nothing that a later call could see in the interpreter. Any doubt means that
//! it is not confined.
//!
//! The bytecode is interpreted over sets of possible values, along all branches at once, until the
//! sets stop growing. The work is capped in proportion to the code's length.

mod calls;
mod flow;
mod heap;
mod keys;
#[cfg(test)]
mod tests;
mod values;

pub use keys::keeps_to_its_keys;

use super::bytecode::{self, Chunk};
use crate::exec::table::CommandTable;
use calls::Calls;
use flow::{Memory, Pass};
use hashbrown::HashMap;
use heap::{Doubt, Heap};
use values::{Item, List};

/// Longer bytecode is not examined.
pub const MAX_BYTECODE_BYTES: usize = 1 << 20;

const STEPS_PER_INSTRUCTION: usize = 400;
const MIN_STEPS: usize = 100_000;
const MAX_STEPS: usize = 10_000_000;

const TOO_INTRICATE: &str = "it is too intricate to examine";

const BODY: usize = 0;

/// `Ok` if the code is confined, or else why not.
pub type Verdict = Result<(), String>;

impl From<&Doubt> for String {
    fn from(doubt: &Doubt) -> Self {
        format!("line {}: {}", doubt.line, doubt.cause)
    }
}

/// Takes the script's bytecode, unless that is too long.
pub fn of_script(dump: Option<&[u8]>, commands: &CommandTable) -> Verdict {
    let heap = follow(dump, commands)?.heap;
    let doubts = heap.functions.iter().filter_map(|function| function.doubt.as_ref());
    let first = heap.doubt.as_ref().or(doubts.min_by_key(|doubt| doubt.line));
    first.map_or(Ok(()), |doubt| Err(doubt.into()))
}

/// A verdict for each of the functions that a library's body has registered.
pub fn of_library(dump: Option<&[u8]>, commands: &CommandTable, names: &[&[u8]]) -> Vec<Verdict> {
    let verdicts = || {
        let Calls { mut heap, registered, .. } = follow(dump, commands)?;
        let graph = CallGraph::of(&heap);
        let unknown = heap.functions.len();
        let mut nodes = |callbacks| {
            let node = |callback| match callback {
                Item::Function(function) => Some(function),
                Item::Unknown => Some(unknown),
                _ => None,
            };
            Vec::from_iter(heap.values.items(callbacks).filter_map(node))
        };
        let entries: HashMap<_, _> =
            registered.iter().map(|(name, callbacks)| (*name, nodes(*callbacks))).collect();
        if heap.values.is_exhausted() {
            return Err(TOO_INTRICATE.into());
        }
        let at_load = spread(&graph.callees, [(BODY, ())]);
        let at_call = spread(&graph.callees, entries.values().flatten().map(|node| (*node, ())));
        if let Some(line) = lasting_change(&heap, &at_load, &at_call) {
            return Err(format!("line {line}: its library may keep state between calls"));
        }
        let own = heap.functions.iter().enumerate();
        let doubts =
            spread(&graph.callers, own.filter_map(|(at, f)| Some((at, f.doubt.as_ref()?))));
        if let Some(doubt) = heap.doubt.as_ref().or(doubts[BODY]) {
            return Err(String::from(doubt));
        }
        let doubt_of = |name| entries.get(&name)?.iter().find_map(|node| doubts[*node]);
        let of_unnamed = doubt_of(None);
        let verdict = |name| match doubt_of(Some(name)).or(of_unnamed) {
            Some(doubt) => Err(doubt.into()),
            None if entries.contains_key(&Some(name)) || entries.contains_key(&None) => Ok(()),
            None => Err("its registration cannot be followed".into()),
        };
        Ok(names.iter().copied().map(verdict).collect())
    };
    verdicts().unwrap_or_else(|cause| vec![Err(cause); names.len()])
}

fn follow<'a>(dump: Option<&'a [u8]>, commands: &'a CommandTable) -> Result<Calls<'a>, String> {
    let chunk = dump.and_then(bytecode::read).ok_or("it is too long to examine")?;
    follow_chunk(&chunk, commands).ok_or_else(|| TOO_INTRICATE.into())
}

fn follow_chunk<'a>(chunk: &Chunk<'a>, commands: &'a CommandTable) -> Option<Calls<'a>> {
    let instructions: usize = chunk.iter().map(|prototype| prototype.code.len()).sum();
    let max_steps = (instructions * STEPS_PER_INSTRUCTION).clamp(MIN_STEPS, MAX_STEPS);
    let mut calls =
        Calls { heap: Heap::new(chunk, max_steps), commands, registered: <_>::default() };
    let mut memories = Vec::from_iter(chunk.iter().map(|_| Memory::default()));
    calls.heap.enter(BODY, &List::default());
    while std::mem::take(&mut calls.heap.has_grown) {
        let mut position = 0;
        while let Some(&function) = calls.heap.reached.get(position) {
            calls.heap.current = function;
            Pass::run(&mut calls, &chunk[function], &mut memories[function])?;
            position += 1;
        }
        calls.heap.spread_escapes();
    }
    (!calls.heap.values.is_exhausted()).then_some(calls)
}

/// Has a node for each function, and a last one for unknown code, which calls all that escaped.
struct CallGraph {
    callees: Vec<Vec<usize>>,
    callers: Vec<Vec<usize>>,
}

impl CallGraph {
    fn of(heap: &Heap) -> Self {
        let unknown = heap.functions.len();
        let (mut callees, mut callers) = (vec![vec![]; unknown + 1], vec![vec![]; unknown + 1]);
        for (node, function) in heap.functions.iter().enumerate() {
            let edges = function.callees.iter().map(|callee| (node, *callee));
            let edges = edges.chain(function.calls_unknown.map(|_| (node, unknown)));
            for (caller, callee) in edges.chain(function.has_escaped.then_some((unknown, node))) {
                callees[caller].push(callee);
                callers[callee].push(caller);
            }
        }
        Self { callees, callers }
    }
}

/// Gives each node that the starts lead to the mark of one of them.
fn spread<T: Copy>(
    edges: &[Vec<usize>],
    starts: impl IntoIterator<Item = (usize, T)>,
) -> Vec<Option<T>> {
    let mut marks = vec![None; edges.len()];
    let mut queue = std::collections::VecDeque::from_iter(starts);
    while let Some((node, mark)) = queue.pop_front() {
        if marks[node].is_none() {
            marks[node] = Some(mark);
            queue.extend(edges[node].iter().map(|next| (*next, mark)));
        }
    }
    marks
}

/// The first line on which a call may change a table or variable that loading made.
fn lasting_change(heap: &Heap, at_load: &[Option<()>], at_call: &[Option<()>]) -> Option<u32> {
    let lasts = |owner: usize| at_load[owner].is_some();
    let called = heap.functions.iter().zip(at_call).filter(|(_, mark)| mark.is_some());
    let changes = called.flat_map(|(function, _)| &function.changes);
    let changes = changes.filter(|(owner, _)| lasts(**owner)).map(|(_, line)| *line);
    let tables = heap.tables.iter().filter(|table| table.maker.is_some_and(lasts));
    // What unknown code makes may have state of its own, as the iterator of `gmatch` has.
    let loading = heap.functions.iter().zip(at_load).filter(|(_, mark)| mark.is_some());
    let opaque = loading.filter_map(|(function, _)| function.calls_unknown);
    changes.chain(tables.filter_map(|table| table.escaped_on_line)).chain(opaque).min()
}

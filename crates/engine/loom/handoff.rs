//! The engine's own turn queue, under every interleaving of a few threads that keep the driver's rules.

mod sync;
#[path = "../src/order/turn_queue.rs"]
mod turn_queue;

use std::sync::Arc;

/// The resident is the list of the turns that have run.
type Queue = turn_queue::TurnQueue<Vec<u64>, Work>;

#[derive(Clone, Copy)]
enum Work {
    Part(u64),
    /// Takes the resident away, and gives it back to end the turn or to go on with a part.
    Lend {
        goes_on: bool,
    },
}

const LEND: u64 = 100;

/// Visits the queue for as long as it says that this thread must come back.
fn visit(queue: &Queue) {
    while let Some(mut visit) = queue.try_enter() {
        let must_return = match visit.take_due() {
            None => visit.leave(),
            Some(Work::Part(number)) => {
                visit.resident().as_mut().unwrap().push(number);
                visit.end_turn()
            }
            Some(Work::Lend { goes_on }) => {
                let mut resident = visit.resident().take().unwrap();
                drop(visit);
                resident.push(LEND);
                if goes_on {
                    queue.resume(resident, Work::Part(0));
                    true
                } else {
                    queue.give_back(resident)
                }
            }
        };
        if !must_return {
            return;
        }
    }
}

/// Takes a turn at once if it is due, and otherwise sends it.
fn carry(queue: &Queue, number: u64, work: Work) {
    if let (true, Work::Part(part)) = (queue.is_due(number), work)
        && let Some(mut taken) = queue.try_enter()
    {
        taken.resident().as_mut().unwrap().push(part);
        if taken.end_turn() {
            visit(queue);
        }
    } else {
        queue.send(number, work);
        visit(queue);
    }
}

/// Each turn has its own thread.
fn check(turns: &'static [Work], wanted: &'static [u64]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let queue = Arc::new(Queue::new(Vec::new()));
        let spawn = |(number, work): (u64, &Work)| {
            let (queue, work) = (Arc::clone(&queue), *work);
            loom::thread::spawn(move || carry(&queue, number, work))
        };
        let threads: Vec<_> = (0..).zip(turns).map(spawn).collect();
        threads.into_iter().for_each(|thread| thread.join().unwrap());
        assert_eq!(queue.try_enter().unwrap().resident().as_deref(), Some(wanted));
    });
}

#[test]
fn turns_run_in_order_and_none_is_left_behind() {
    check(&[Work::Part(0), Work::Part(1), Work::Part(2)], &[0, 1, 2]);
}

#[test]
fn nothing_runs_while_the_resident_is_lent() {
    check(&[Work::Lend { goes_on: false }, Work::Part(1)], &[LEND, 1]);
}

#[test]
fn a_turn_goes_on_after_its_lend_and_before_the_next_turn() {
    check(&[Work::Lend { goes_on: true }, Work::Part(1)], &[LEND, 0, 1]);
}

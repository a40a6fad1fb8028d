//! What a command has lately taken on a shard, which says whether a part is worth another thread.
//!
//! Invariant: one odd sample moves the estimate little. A stall must call no thread, and a cheap
//! command in a lend of its own must not hide the long parts around it.

/// A cheaper sample of this many steps replaces the estimate. A shorter one lowers it by its share.
const CONCLUSIVE_STEPS: u64 = 16;
/// Lets an estimate of zero rise.
const LEAST_RISE_NANOS: u64 = 100;

#[derive(Default)]
pub struct StepCost {
    nanos: u64,
}

impl StepCost {
    pub fn expected_nanos(&self, steps: usize) -> u64 {
        self.nanos * steps as u64
    }

    pub fn record(&mut self, steps: usize, nanos: u64) {
        let Some(each) = nanos.checked_div(steps as u64) else { return };
        self.nanos = match self.nanos.checked_sub(each) {
            Some(fall) => self.nanos - fall * CONCLUSIVE_STEPS.min(steps as u64) / CONCLUSIVE_STEPS,
            None => each.min(self.nanos * 2 + LEAST_RISE_NANOS),
        };
    }
}

#[cfg(test)]
mod tests {
    use super::StepCost;

    fn settled_at(nanos: u64) -> StepCost {
        let mut cost = StepCost::default();
        (0..20).for_each(|_| cost.record(100, 100 * nanos));
        assert_eq!(cost.expected_nanos(10), 10 * nanos);
        cost
    }

    #[test]
    fn one_cheap_command_does_not_hide_long_parts() {
        let mut cost = settled_at(20_000);
        cost.record(1, 500);
        assert!(cost.expected_nanos(10) > 180_000);
    }

    #[test]
    fn one_stall_does_not_make_parts_look_long() {
        let mut cost = settled_at(200);
        cost.record(1, 1_000_000_000);
        assert!(cost.expected_nanos(100) <= 50_000);
    }

    #[test]
    fn cheap_traffic_brings_the_estimate_down() {
        let (mut pipelined, mut unpipelined) = (settled_at(20_000), settled_at(20_000));
        pipelined.record(100, 20_000);
        (0..100).for_each(|_| unpipelined.record(1, 200));
        assert_eq!(pipelined.expected_nanos(1), 200);
        assert!(unpipelined.expected_nanos(1) < 250);
    }
}

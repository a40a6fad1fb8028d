use fastrand::Rng;

use super::*;

#[test]
fn both_encodings_hold_the_highest_value_seen_by_each_register() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let (mut sketch, mut model) = (Sketch::default(), Registers::default());
        let max_bytes = rng.usize(..300);
        for _ in 0..300 {
            // Crowded at both ends, so that runs split and join.
            let index = rng.usize(REGISTERS - 100..REGISTERS + 100) % REGISTERS;
            let value = if rng.u16(..500) == 0 { rng.u8(30..52) } else { rng.u8(1..4) };
            let (seen, rises) = (Observation { index, value }, value > model.0[index]);
            assert_eq!(sketch.add(seen, max_bytes), Ok(rises));
            model.0[index] = value.max(model.0[index]);
            assert!(sketch.is_dense() || sketch.bytes().len() <= max_bytes.max(HEADER + 2));
        }
        assert_eq!(sketch.estimate(), Ok(model.estimate()));
        assert!(sketch.registers() == Ok(model), "seed {seed}");
    }
}

#[test]
fn runs_that_do_not_cover_the_registers_exactly_are_corrupt() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..500 {
        let mut bytes = Sketch::default().0;
        bytes.truncate(HEADER + rng.usize(..=2));
        bytes.extend((0..rng.usize(..8)).map(|_| rng.u8(..)));
        let mut sketch = Sketch::new(bytes).unwrap();
        let covered: usize = sparse::runs(sketch.body()).map(|(_, run)| run.len).sum();
        assert_eq!(sketch.registers().is_ok(), covered == REGISTERS);
        assert_eq!(sketch.estimate().is_ok(), covered == REGISTERS);
        let seen = Observation { index: rng.usize(..REGISTERS), value: 1 };
        assert_eq!(sketch.add(seen, 3000).is_ok(), seen.index < covered);
    }
}

#[test]
fn the_self_test_passes() {
    assert_eq!(self_test(7), Ok(()));
}

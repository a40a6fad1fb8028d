//! Follows values through the registers of one function, along every branch.
//!
//! Invariant: once a pass makes nothing grow, the frame at each instruction covers every real run.

use super::calls::Calls;
use super::values::{Item, List, Value};
use crate::script::bytecode::{Constant, Instruction, Op, Prototype};
use hashbrown::HashMap;

/// An operand from here on names a constant.
const FIRST_CONSTANT: usize = 256;

#[derive(Clone, Copy, Default)]
struct Register {
    value: Value,
    /// A closure may share it, so any call may change it.
    is_captured: bool,
}

type Frame = Vec<Register>;

/// What is kept of a function between passes.
#[derive(Default)]
pub struct Memory {
    constants: Vec<Value>,
    /// What jumps bring, by the position that they lead to.
    arrivals: HashMap<usize, Frame>,
    /// By the position of their constructor.
    tables: HashMap<usize, Value>,
}

pub struct Pass<'p, 'a> {
    calls: &'p mut Calls<'a>,
    prototype: &'p Prototype<'a>,
    memory: &'p mut Memory,
    frame: Frame,
    /// The position of the next instruction.
    next: usize,
    /// Any number of values that the last instruction left, and the register of the first.
    open_end: (usize, List),
}

impl<'p, 'a> Pass<'p, 'a> {
    /// Goes through the heap's current function once. Gives up if the work passes its cap.
    pub fn run(
        calls: &'p mut Calls<'a>,
        prototype: &'p Prototype<'a>,
        memory: &'p mut Memory,
    ) -> Option<()> {
        let frame = vec![Register::default(); prototype.registers];
        let mut pass = Self { calls, prototype, memory, frame, next: 0, open_end: <_>::default() };
        pass.begin();
        let mut falls_through = true;
        while let Some(&instruction) = prototype.code.get(pass.next) {
            let is_reached = pass.arrive(falls_through);
            let heap = &mut pass.calls.heap;
            heap.line = *prototype.lines.get(pass.next)?;
            heap.values.steps += 1;
            if heap.values.is_exhausted() {
                return None;
            }
            pass.next += 1;
            let op = instruction.op()?;
            falls_through = is_reached && pass.step(op, instruction)?;
            // These are followed by words that are operands, not instructions.
            pass.next += match op {
                Op::SetList => usize::from(instruction.c() == 0),
                Op::Closure => pass.upvalue_count(instruction)?,
                _ => 0,
            };
        }
        Some(())
    }

    fn upvalue_count(&self, closure: Instruction) -> Option<usize> {
        Some(
            self.calls.heap.functions[*self.prototype.children.get(closure.wide())?].upvalues.len(),
        )
    }

    fn begin(&mut self) {
        let heap = &mut self.calls.heap;
        for constant in &self.prototype.constants[self.memory.constants.len()..] {
            self.memory.constants.push(match *constant {
                Constant::Nil => Value::NIL,
                Constant::Boolean => heap.values.only(Item::Boolean),
                Constant::Number(number) if f64::from(number as u8) == number => {
                    heap.values.only(Item::Count(number as u8))
                }
                Constant::Number(_) => Value::UNKNOWN,
                Constant::Text(bytes) => heap.values.literal(bytes),
            });
        }
        let arguments = heap.functions[heap.current].arguments.clone();
        heap.values.steps += self.frame.len() + arguments.first.len();
        let parameters = self.prototype.parameters;
        if self.prototype.has_arg_table {
            arguments.skip(parameters).values().for_each(|value| heap.escape(value));
            self.set(parameters, Value::UNKNOWN);
        }
        (0..parameters).for_each(|register| self.set(register, arguments.get(register)));
    }

    /// Takes in the jumps to the next instruction, and says whether anything leads there.
    fn arrive(&mut self, falls_through: bool) -> bool {
        let Some(arrival) = self.memory.arrivals.get(&self.next) else { return falls_through };
        if !falls_through {
            self.frame.fill(Register::default());
        }
        merge(self.calls, &mut self.frame, arrival);
        true
    }

    fn jump(&mut self, target: usize) {
        let empty = || vec![Register::default(); self.frame.len()];
        let is_new = !self.memory.arrivals.contains_key(&target);
        let arrival = self.memory.arrivals.entry(target).or_insert_with(empty);
        let grew = merge(self.calls, arrival, &self.frame) | is_new;
        self.calls.heap.has_grown |= grew && target < self.next;
    }

    /// A register or a constant.
    fn get(&mut self, operand: usize) -> Value {
        if operand >= FIRST_CONSTANT {
            return self.memory.constants[operand - FIRST_CONSTANT];
        }
        let (Register { value, is_captured }, heap) = (self.frame[operand], &mut self.calls.heap);
        match is_captured {
            true => heap.values.join(value, heap.variable((heap.current, operand))),
            false => value,
        }
    }

    fn set(&mut self, register: usize, value: Value) {
        let heap = &mut self.calls.heap;
        heap.values.steps += 1;
        self.frame[register].value = value;
        if self.frame[register].is_captured {
            heap.assign((heap.current, register), value);
        }
    }

    fn set_item(&mut self, register: usize, item: Item) {
        let value = self.calls.heap.values.only(item);
        self.set(register, value);
    }

    /// The values from a register on: so many, or else up to the open end and with it.
    fn gather(&mut self, first: usize, count: Option<usize>) -> List {
        let (end, tail) = match count {
            Some(count) => (first + count, List::default()),
            None => std::mem::take(&mut self.open_end),
        };
        self.calls.heap.values.steps += end - first + tail.first.len();
        tail.after((first..end).map(|register| self.get(register)))
    }

    fn scatter(&mut self, first: usize, count: Option<usize>, values: List) {
        match count {
            Some(count) => (0..count).for_each(|at| self.set(first + at, values.get(at))),
            None => self.open_end = (first, values),
        }
    }

    /// An operator's metamethod is handed its operands.
    fn operate(&mut self, result: usize, operands: impl IntoIterator<Item = usize>) {
        for operand in operands {
            let value = self.get(operand);
            self.calls.heap.escape(value);
        }
        self.set(result, Value::UNKNOWN);
    }

    /// Says whether the next instruction may follow.
    fn step(&mut self, op: Op, instruction: Instruction) -> Option<bool> {
        let (a, b, c) = (instruction.a(), instruction.b(), instruction.c());
        let current = self.calls.heap.current;
        match op {
            Op::Move => {
                let value = self.get(b);
                self.set(a, value);
            }
            Op::LoadConstant => self.set(a, self.memory.constants[instruction.wide()]),
            Op::LoadBoolean if c != 0 => {
                self.set_item(a, Item::Boolean);
                self.jump(self.next + 1);
                return Some(false);
            }
            Op::LoadBoolean | Op::Not => self.set_item(a, Item::Boolean),
            Op::LoadNil => (a..=b).for_each(|register| self.set(register, Value::NIL)),
            Op::GetUpvalue => {
                let heap = &self.calls.heap;
                self.set(a, heap.variable(heap.functions[current].upvalues[b]));
            }
            Op::SetUpvalue => {
                let (value, heap) = (self.get(a), &mut self.calls.heap);
                let variable = heap.functions[current].upvalues[b];
                heap.assign(variable, value);
                heap.note_change(variable.0);
            }
            Op::GetGlobal => {
                let Constant::Text(name) = self.prototype.constants[instruction.wide()] else {
                    return None;
                };
                let value = self.calls.global(name);
                self.set(a, value);
            }
            // The globals are read-only, so it raises an error.
            Op::SetGlobal => return Some(false),
            Op::GetTable | Op::Method => {
                let (target, index) = (self.get(b), self.get(c));
                let value = self.calls.read(target, index);
                if op == Op::Method {
                    self.set(a + 1, target);
                }
                self.set(a, value);
            }
            Op::SetTable => {
                let (target, index, value) = (self.get(a), self.get(b), self.get(c));
                self.calls.heap.write(target, index, value);
            }
            Op::NewTable => {
                let table = self.memory.tables.entry(self.next);
                let table = *table.or_insert_with(|| self.calls.heap.new_table());
                self.set(a, table);
            }
            Op::SetList => {
                let (table, values) = (self.get(a), self.gather(a + 1, (b != 0).then_some(b)));
                values.values().for_each(|item| self.calls.heap.write(table, Value::UNKNOWN, item));
            }
            Op::Arithmetic => self.operate(a, [b, c]),
            Op::Negate => self.operate(a, [b]),
            Op::Concat => self.operate(a, b..=c),
            // Tables have no `__len` in Lua 5.1.
            Op::Length => self.set(a, Value::UNKNOWN),
            Op::Jump | Op::ForPrepare => {
                self.jump(instruction.target(self.next));
                return Some(false);
            }
            // A comparison runs a metamethod only if both sides have it, and so have escaped.
            Op::Test => self.jump(self.next + 1),
            Op::TestSet if c == 0 => {
                self.jump(self.next + 1);
                self.set_item(a, Item::Boolean);
            }
            Op::TestSet => {
                self.jump(self.next + 1);
                let value = self.get(b);
                self.set(a, value);
            }
            Op::Call => {
                let (callee, args) = (self.get(a), self.gather(a + 1, b.checked_sub(1)));
                let results = self.calls.call(callee, &args);
                self.scatter(a, c.checked_sub(1), results);
            }
            Op::Return => {
                let (results, heap) = (self.gather(a, b.checked_sub(1)), &mut self.calls.heap);
                let known = &mut heap.functions[current].results;
                heap.has_grown |= heap.values.widen_list(known, &results);
                return Some(false);
            }
            Op::ForLoop => {
                self.set(a + 3, Value::UNKNOWN);
                self.jump(instruction.target(self.next));
            }
            Op::IteratorLoop => {
                let (iterator, args) = (self.get(a), self.gather(a + 1, Some(2)));
                let results = self.calls.call(iterator, &args);
                let control = results.get(0);
                self.scatter(a + 3, Some(c), results);
                self.jump(self.next + 1);
                self.set(a + 2, control);
            }
            Op::Close => {
                for register in a..self.frame.len() {
                    self.frame[register] =
                        Register { value: self.get(register), is_captured: false };
                }
                self.calls.heap.values.steps += self.frame.len();
            }
            Op::Closure => {
                self.make_closure(a, *self.prototype.children.get(instruction.wide())?)?
            }
            Op::Vararg => {
                let heap = &mut self.calls.heap;
                let extra = heap.functions[current].arguments.skip(self.prototype.parameters);
                heap.values.steps += extra.first.len();
                self.scatter(a, b.checked_sub(1), extra);
            }
        }
        Some(true)
    }

    /// A function may capture the register that it is put in.
    fn make_closure(&mut self, register: usize, function: usize) -> Option<()> {
        self.set_item(register, Item::Function(function));
        let current = self.calls.heap.current;
        for upvalue in 0..self.calls.heap.functions[function].upvalues.len() {
            let source = *self.prototype.code.get(self.next + upvalue)?;
            let variable = if source.op()? == Op::Move {
                self.frame[source.b()].is_captured = true;
                self.set(source.b(), self.frame[source.b()].value);
                (current, source.b())
            } else {
                self.calls.heap.functions[current].upvalues[source.b()]
            };
            self.calls.heap.functions[function].upvalues[upvalue] = variable;
        }
        Some(())
    }
}

/// Makes a frame cover another too, and says whether it grew.
fn merge(calls: &mut Calls, frame: &mut Frame, other: &Frame) -> bool {
    let mut grew = false;
    for (register, other) in frame.iter_mut().zip(other) {
        grew |= calls.heap.values.widen(&mut register.value, other.value);
        grew |= other.is_captured && !std::mem::replace(&mut register.is_captured, true);
    }
    grew
}

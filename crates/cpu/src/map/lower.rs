//! From a program to [`Code`]. Operands are read and written where they lie if their strides and
//! dtypes allow, and through registers if not. Eager mode does this for every op, so it is brief.

use alloc::vec::Vec;

use rushlight_kernel::program::{Binary, Instruction, MAX_ARGS, Opcode, Unary};
use rushlight_kernel::{DType, Map, Program, Scalar, Spec};
use smallvec::{SmallVec, smallvec};

use super::code::{Code, Operation, Place, Slot, Step, Then, Value, Varies};
use super::sweep::WIDEST;
use super::{BLOCK, steps, sweep};
use crate::Level;
use crate::nest::{COLS, Nest, ROWS};
use crate::simd::with_vector;

pub(crate) type Slots = SmallVec<[Slot; 16]>;

/// For each value, one more than the number of the last step that reads it; or 0 if none does.
type LastReads = SmallVec<[u32; 32]>;

/// [`Code`] under construction.
pub(crate) struct Lowering<'a> {
    level: Level,
    nest: &'a Nest,
    code: Code,
}

impl<'a> Lowering<'a> {
    /// Starts with the dtype of each of the nest's operands. Any that are left over are counters.
    pub fn new(level: Level, nest: &'a Nest, mut dtypes: impl Iterator<Item = DType>) -> Self {
        let mut values = Vec::with_capacity(nest.operands() + 5);
        let (cols, rows) = (nest.strides(COLS), nest.strides(ROWS));
        let once = |level| nest.sizes()[level] == 1;
        values.extend((0..nest.operands()).map(|i| {
            let planes = (2..nest.depth()).any(|level| nest.strides(level)[i] != 0);
            let varies = match (cols[i] != 0, rows[i] != 0) {
                (cols, rows) if (cols || once(COLS)) && (rows || once(ROWS)) => Varies::ALWAYS,
                (cols, rows) => Varies::COLS.when(cols).or(Varies::ROWS.when(rows)),
            };
            let (dtype, place) = (dtypes.next().unwrap_or(DType::I64), Place::Operand);
            Value { dtype, varies: varies.or(Varies::PLANES.when(planes)), place }
        }));
        let in_lanes = with_vector!(level, V => sweep::in_lanes::<V> as unsafe fn(_, &mut _));
        let (steps, cost) = (SmallVec::new(), nest.operands());
        Self { level, nest, code: Code { values, steps, in_lanes, register_bytes: 0, cost } }
    }

    /// The whole of a map whose operands are its inputs, its outputs and its counters.
    /// `shares(input, output)` says whether the two may be one buffer.
    pub fn map(
        mut self,
        map: &Map,
        outputs: &[Spec],
        shares: impl Fn(usize, usize) -> bool,
    ) -> Code {
        let inputs = map.program.inputs;
        let mut results = self.program(map);
        for (result, output) in results.iter_mut().zip(outputs) {
            *result = self.convert(*result, output.dtype);
            // An input that is passed on must be set aside before another output overwrites it.
            let input = *result as usize;
            if outputs.len() > 1 && input < inputs && (0..outputs.len()).any(|o| shares(input, o)) {
                *result = self.push(Operation::Copy, output.dtype, &[*result]);
            }
        }
        let last_reads = self.prune(&results);
        for (output, &result) in results.iter().enumerate() {
            let slot = (inputs + output) as Slot;
            let writer = self.code.steps.iter().position(|step| step.result == result);
            let early = writer.filter(|&writer| {
                let needed = |input: usize| last_reads[input] as usize > writer + 1;
                self.value(result).varies == Varies::ALWAYS
                    && self.is_adjacent(slot)
                    && !(0..inputs).any(|input| needed(input) && shares(input, output))
            });
            let earlier = results[..output].iter().position(|&other| other == result);
            match (early, earlier) {
                (Some(writer), _) => self.rename(writer, slot),
                (_, Some(twin)) => self.store((inputs + twin) as Slot, slot),
                _ => self.store(result, slot),
            }
        }
        self.allocate(&last_reads)
    }

    /// Ends with `results` left in values whose columns are adjacent.
    pub fn finish(mut self, results: &mut [Slot]) -> Code {
        for result in results.iter_mut() {
            *result = self.widen(*result);
            let Value { dtype, varies, .. } = self.value(*result);
            if !varies.along(Varies::COLS) {
                let spread = self.add_value(dtype, Varies::ALWAYS, Place::Unplaced);
                self.store(core::mem::replace(result, spread), spread);
            }
        }
        let last_reads = self.prune(results);
        self.allocate(&last_reads)
    }

    /// Adds the steps of a map's program, and returns its results. Those that are inputs have not
    /// been widened. The map's counters are the last operands.
    pub fn program(&mut self, map: &Map) -> Slots {
        let (program, counters) = (&map.program, self.nest.operands() - map.counters.len());
        let mut slots = Slots::new();
        for step in &program.instructions {
            let mut args = [0; MAX_ARGS];
            step.args().zip(&mut args).for_each(|(arg, slot)| *slot = slots[arg]);
            let mut compute = |operation| match self.fuse(program, step, &slots) {
                Some(fused) => fused,
                None => self.push(operation, step.dtype, &args[..step.opcode.arity()]),
            };
            let slot = match step.opcode {
                Opcode::Input(input) => self.widen(input as Slot),
                Opcode::Counter(counter) => self.count(counters + counter),
                Opcode::Constant(_) => {
                    self.constant(step.constant().expect("a constant"), step.dtype)
                }
                Opcode::Cast(dtype) => {
                    let stored = self.convert(args[0], dtype);
                    self.widen(stored)
                }
                Opcode::Unary(op) => compute(Operation::Unary(op)),
                Opcode::Binary(op) => compute(Operation::Binary(op)),
                Opcode::Select => compute(Operation::Select),
                Opcode::Call(function) => compute(Operation::Call(function)),
            };
            slots.push(slot);
        }
        let result = |(output, &register): (usize, &usize)| {
            program.passes_on(output).map_or(slots[register], |input| input as Slot)
        };
        program.outputs.iter().enumerate().map(result).collect()
    }

    /// One step for an f32 instruction and the one that gave it an argument, where there is such.
    fn fuse(&mut self, program: &Program, step: &Instruction, slots: &[Slot]) -> Option<Slot> {
        // The operation and arguments behind argument `i`, if that is a binary one on f32.
        let source = |i| {
            let source = &program.instructions[step.arg(i)];
            let Opcode::Binary(op) = source.opcode else { return None };
            let (a, b) = (slots[source.arg(0)], slots[source.arg(1)]);
            (self.value(a).dtype == DType::F32 && step.dtype == DType::F32).then_some((op, a, b))
        };
        let arg = |i| slots[step.arg(i)];
        let sides: &[Then] = match step.opcode {
            Opcode::Select => {
                let (op, a, b) = source(0)?;
                return Some(self.push(Operation::Choose(op), step.dtype, &[a, b, arg(1), arg(2)]));
            }
            Opcode::Unary(Unary::Relu) => &[Then::Relu],
            Opcode::Binary(Binary::Add) => &[Then::Add, Then::Add],
            Opcode::Binary(Binary::Sub) => &[Then::Sub, Then::SubFrom],
            Opcode::Binary(Binary::Mul) => &[Then::Mul, Then::Mul],
            _ => return None,
        };
        let (side, (op, a, b)) = (0..sides.len()).find_map(|side| {
            let found =
                source(side).filter(|s| matches!(s.0, Binary::Add | Binary::Sub | Binary::Mul));
            // A value that is hoisted, or that others read, is better computed on its own.
            let alone = || {
                self.value(arg(side)).varies == Varies::ALWAYS && uses(program, step.arg(side)) == 1
            };
            Some((side, found.filter(|_| alone())?))
        })?;
        let args = [a, b, arg(sides.len() - 1 - side)];
        Some(self.push(Operation::Chain(op, sides[side]), step.dtype, &args[..=sides.len()]))
    }

    /// The addresses of an operand that has no buffer.
    pub fn count(&mut self, operand: usize) -> Slot {
        self.push(Operation::Count, DType::I64, &[operand as Slot])
    }

    /// `slot` as `dtype`, by the path that [`Scalar::cast`] takes.
    fn convert(&mut self, slot: Slot, dtype: DType) -> Slot {
        if self.value(slot).dtype == dtype {
            return slot;
        }
        let mut slot = self.readable(slot);
        for next in [self.value(slot).dtype.widened(), dtype.widened(), dtype] {
            if self.value(slot).dtype != next {
                slot = self.push(Operation::Convert(next), next, &[slot]);
            }
        }
        slot
    }

    /// `slot` in a form that any step can read.
    fn widen(&mut self, slot: Slot) -> Slot {
        let slot = self.convert(slot, self.value(slot).dtype.widened());
        self.readable(slot)
    }

    fn readable(&mut self, slot: Slot) -> Slot {
        let value = self.value(slot);
        match value.place != Place::Operand
            || !value.varies.along(Varies::COLS)
            || self.is_adjacent(slot)
        {
            true => slot,
            false => self.push(Operation::Copy, value.dtype, &[slot]),
        }
    }

    fn is_adjacent(&self, operand: Slot) -> bool {
        let stride = self.nest.strides(COLS)[operand as usize];
        stride == self.value(operand).dtype.size() as isize || self.nest.sizes()[COLS] == 1
    }

    fn value(&self, slot: Slot) -> Value {
        self.code.values[slot as usize]
    }

    fn add_value(&mut self, dtype: DType, varies: Varies, place: Place) -> Slot {
        self.code.values.push(Value { dtype, varies, place });
        self.code.values.len() as Slot - 1
    }

    fn constant(&mut self, value: Scalar, dtype: DType) -> Slot {
        let mut bytes = [0; 8];
        value.store(dtype, &mut bytes);
        self.add_value(dtype, Varies::NEVER, Place::Constant(u64::from_ne_bytes(bytes)))
    }

    /// Adds a step whose result is a new value.
    fn push(&mut self, operation: Operation, dtype: DType, args: &[Slot]) -> Slot {
        let varies = args.iter().fold(Varies::NEVER, |all, &arg| all.or(self.value(arg).varies));
        let result = self.add_value(dtype, varies, Place::Unplaced);
        self.push_step(operation, args, result, varies);
        result
    }

    fn store(&mut self, from: Slot, output: Slot) {
        self.push_step(Operation::Copy, &[from], output, Varies::ALWAYS);
    }

    fn push_step(&mut self, operation: Operation, from: &[Slot], result: Slot, varies: Varies) {
        let args = core::array::from_fn(|i| from.get(i).copied().unwrap_or(0));
        let dtype = self.value(from[from.len() - 1]).dtype;
        let kernel = with_vector!(self.level, V => steps::kernel::<V>(operation, dtype));
        let arity = from.len() as u8;
        let mut sizes = [0; MAX_ARGS + 2];
        for (size, &slot) in sizes.iter_mut().zip([result].iter().chain(from)) {
            *size = self.value(slot).dtype.size() as u8;
        }
        self.code.steps.push(Step { kernel, operation, varies, sizes, arity, args, result });
    }

    /// Has a step put its result in `slot`, and those after it look there.
    fn rename(&mut self, writer: usize, slot: Slot) {
        let old = core::mem::replace(&mut self.code.steps[writer].result, slot);
        let args = self.code.steps[writer..].iter_mut().flat_map(|step| &mut step.args);
        args.filter(|arg| **arg == old).for_each(|arg| *arg = slot);
    }

    /// Drops the steps that `results` do not need, which fusion and passed-on inputs leave behind.
    fn prune(&mut self, results: &[Slot]) -> LastReads {
        let mut last_reads: LastReads = smallvec![0; self.code.values.len()];
        let (last, steps) = (&mut last_reads[..], &mut self.code.steps);
        results.iter().for_each(|&result| last[result as usize] = u32::MAX);
        for step in steps.iter().rev() {
            if last[step.result as usize] != 0 {
                step.args().iter().for_each(|&arg| last[arg as usize] |= 1);
            }
        }
        steps.retain(|step| last[step.result as usize] != 0);
        for (number, step) in (1..).zip(steps.iter()) {
            step.args().iter().for_each(|&arg| last[arg as usize] = last[arg as usize].max(number));
        }
        last_reads
    }

    /// Gives a register to each result that is not an output.
    fn allocate(mut self, last_reads: &[u32]) -> Code {
        let Code { values, steps, register_bytes, cost, .. } = &mut self.code;
        // The element size, offset and last reader of each register that can be used again.
        let mut shared = SmallVec::<[(usize, usize, u32); 8]>::new();
        for (number, step) in (1..).zip(steps.iter()) {
            let always = step.varies == Varies::ALWAYS;
            if always {
                *cost += steps::cost(step.operation, values[step.args[0] as usize].dtype);
            }
            let (value, last_read) =
                (&mut values[step.result as usize], last_reads[step.result as usize]);
            if value.place != Place::Unplaced {
                continue;
            }
            // Hoisted values last from block to block. Others may overwrite their own arguments.
            let size = value.dtype.size();
            let free = shared.iter_mut().find(|free| always && free.0 == size && free.2 <= number);
            value.place = Place::Register(free.as_ref().map_or(*register_bytes, |free| free.1));
            if let Some(free) = free {
                free.2 = last_read;
                continue;
            }
            if always {
                shared.push((size, *register_bytes, last_read));
            }
            // The extra cache line staggers the registers over the cache's sets.
            let single = !step.varies.along(Varies::COLS) && !step.varies.along(Varies::ROWS);
            *register_bytes += if single { WIDEST } else { size * BLOCK + 64 };
        }
        self.code
    }
}

/// How often a program refers to a register.
fn uses(program: &Program, register: usize) -> usize {
    let args = program.instructions[register..].iter().flat_map(Instruction::args);
    args.chain(program.outputs.iter().copied()).filter(|&arg| arg == register).count()
}

//! From a program to [`Code`]. Operands are read and written where they lie if their strides and
//! dtypes allow, and through registers if not. Eager mode does this for every op, so it is brief.

use alloc::vec::Vec;

use rushlight_kernel::program::{Binary, Instruction, MAX_ARGS, Opcode};
use rushlight_kernel::{DType, Map, Program, Scalar, Spec};
use smallvec::SmallVec;

use super::activation::Activation;
use super::code::{Code, Operation, Place, Slot, Step, Value, Varies};
use super::peephole::Shortcut;
use super::{idioms, steps, sweep};
use crate::Level;
use crate::nest::{COLS, Nest, ROWS};
use crate::simd::{HAS_VECTORS, with_vector};

/// How many steps back [`Lowering::converted`] looks. Each may double the work that it repeats.
const NARROW_DEPTH: usize = 2;

pub(crate) type Slots = SmallVec<[Slot; 16]>;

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
        let cols = nest.strides(COLS);
        let rows = nest.strides(ROWS);
        let once = |level| nest.sizes()[level] == 1;
        values.extend((0..nest.operands()).map(|i| {
            let planes = (2..nest.depth()).any(|level| nest.strides(level)[i] != 0);
            let varies = match (cols[i] != 0, rows[i] != 0) {
                (cols, rows) if (cols || once(COLS)) && (rows || once(ROWS)) => Varies::ALWAYS,
                (cols, rows) => Varies::COLS.when(cols).or(Varies::ROWS.when(rows)),
            };
            let dtype = dtypes.next().unwrap_or(DType::I64);
            let place = Place::Operand;
            Value { dtype, varies: varies.or(Varies::PLANES.when(planes)), place }
        }));
        let in_lanes = with_vector!(level, V => sweep::in_lanes::<V> as unsafe fn(_, &mut _));
        let cost = nest.operands();
        let code = Code { values, steps: SmallVec::new(), in_lanes, register_bytes: 0, cost };
        Self { level, nest, code }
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
        let last_reads = self.code.prune(&results);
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
        self.code.allocate(&last_reads);
        self.code
    }

    /// `slot` in its widened dtype, with adjacent columns.
    pub fn with_columns(&mut self, slot: Slot) -> Slot {
        let slot = self.widen(slot);
        let Value { dtype, varies, .. } = self.value(slot);
        if varies.along(Varies::COLS) {
            return slot;
        }
        let spread = self.add_value(dtype, Varies::ALWAYS, Place::Unplaced);
        self.store(slot, spread);
        spread
    }

    /// Ends with `results` left where they are.
    pub fn finish(mut self, results: &[Slot]) -> Code {
        let last_reads = self.code.prune(results);
        self.code.allocate(&last_reads);
        self.code
    }

    /// The two f32 that `slot` is the product of, if both have adjacent columns.
    pub fn factors(&self, slot: Slot) -> Option<[Slot; 2]> {
        let (Binary::Mul, a, b) = self.code.source(slot)? else { return None };
        let has_columns = |factor| self.value(factor).varies.along(Varies::COLS);
        (has_columns(a) && has_columns(b)).then_some([a, b])
    }

    /// Adds the steps of a map's program, and returns its results. Those that are inputs have not
    /// been widened. The map's counters are the last operands.
    pub fn program(&mut self, map: &Map) -> Slots {
        let program = &map.program;
        let counters = self.nest.operands() - map.counters.len();
        let mut slots = Slots::new();
        for (register, instruction) in program.instructions.iter().enumerate() {
            let dtype = instruction.dtype;
            let slot = match instruction.opcode {
                Opcode::Input(input) => {
                    let typed = self.convert(input as Slot, dtype);
                    self.readable(typed)
                }
                Opcode::Counter(counter) => self.count(counters + counter),
                Opcode::Constant(_) => {
                    self.constant(instruction.constant().expect("a constant"), dtype)
                }
                Opcode::Cast(dtype) => {
                    let stored = self.convert(slots[instruction.arg(0)], dtype);
                    self.widen(stored)
                }
                Opcode::Unary(op) => self.compute(Operation::Unary(op), program, register, &slots),
                Opcode::Binary(op) => {
                    self.compute(Operation::Binary(op), program, register, &slots)
                }
                Opcode::Select => self.compute(Operation::Select, program, register, &slots),
                Opcode::Call(call) => {
                    self.compute(Operation::Call(call), program, register, &slots)
                }
            };
            slots.push(slot);
        }
        let result = |(output, &register): (usize, &usize)| {
            let input = program.passes_on(output).map(|input| input as Slot);
            let dtype = program.output_dtype(output);
            input
                .filter(|&input| self.value(input).dtype.widened() == dtype)
                .unwrap_or(slots[register])
        };
        program.outputs.iter().enumerate().map(result).collect()
    }

    /// The instruction after those that gave `slots` as one step, if it ends an activation. The
    /// steps of that activation's other instructions are then pruned.
    fn activation(&mut self, program: &Program, slots: &[Slot]) -> Option<Slot> {
        let register = slots.len();
        let (activation, argument) = Activation::ending_at(program, register)?;
        // A gate that something else reads would be computed twice.
        let last = &program.instructions[register];
        let is_shared = |gate| gate != argument && uses(program, gate) > 1;
        if last.opcode == Opcode::Binary(Binary::Mul) && last.args().any(is_shared) {
            return None;
        }
        let x = slots[argument];
        let later = program.instructions[register + 1..].iter().flat_map(Instruction::args);
        let is_kept = later.chain(program.outputs.iter().copied()).any(|arg| arg == argument);
        Some(match self.code.source(x) {
            Some((Binary::Add, a, b)) if !is_kept => {
                self.push(Operation::Activate { activation, adds: true }, DType::F32, &[a, b])
            }
            _ => self.push(Operation::Activate { activation, adds: false }, DType::F32, &[x]),
        })
    }

    /// The value of a program's `register`, given the `slots` of those before it.
    fn compute(
        &mut self,
        operation: Operation,
        program: &Program,
        register: usize,
        slots: &[Slot],
    ) -> Slot {
        let instruction = &program.instructions[register];
        let dtype = instruction.dtype;
        if HAS_VECTORS && let Some(slot) = self.activation(program, slots) {
            return slot;
        }
        if HAS_VECTORS && let Some((idiom, args)) = idioms::find(program, register) {
            let args: Slots = args.iter().map(|&arg| slots[arg]).collect();
            return self.push(Operation::Idiom(idiom), dtype, &args);
        }
        let args: Slots = instruction.args().map(|arg| slots[arg]).collect();
        let is_read_once = |slot: Slot| {
            let mut registers = (0..slots.len()).filter(|&register| slots[register] == slot);
            registers.all(|register| uses(program, register) == 1)
        };
        match self.code.shortcut(operation, &args, is_read_once) {
            Some(Shortcut::Same(slot)) => slot,
            Some(Shortcut::Fused(fused, args)) => self.push(fused, dtype, &args),
            None => self.push(operation, dtype, &args),
        }
    }

    /// The halves that hold the value of `slot`, if there are some with adjacent columns.
    pub fn halves(&mut self, slot: Slot) -> Option<(Slot, DType)> {
        let (halves, dtype) = self.stored_as(slot, [DType::BF16, DType::F16])?;
        self.value(halves).varies.along(Varies::COLS).then(|| (self.readable(halves), dtype))
    }

    /// `slot` or what it is widened from, if that is of one of two narrow `dtypes`.
    fn stored_as(&self, slot: Slot, dtypes: [DType; 2]) -> Option<(Slot, DType)> {
        dtypes.into_iter().find_map(|dtype| {
            let is_own = self.value(slot).dtype == dtype;
            Some((if is_own { slot } else { self.widened_from(slot, dtype)? }, dtype))
        })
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
        // Images and quantised models go between narrow integers and f32 all the time, and need no
        // i64 between.
        if (self.value(slot).dtype, dtype) == (DType::F32, DType::U8) {
            return self.push(Operation::Convert(dtype), dtype, &[slot]);
        }
        if dtype == DType::F32
            && let Some((narrow, _)) = self.stored_as(slot, [DType::U8, DType::I32])
        {
            return self.push(Operation::Convert(dtype), dtype, &[narrow]);
        }
        for next in [self.value(slot).dtype.widened(), dtype.widened(), dtype] {
            if self.value(slot).dtype != next {
                slot = self.converted(slot, next, NARROW_DEPTH);
            }
        }
        slot
    }

    /// One step of a conversion. Where it gives the same bits, the arithmetic behind a narrow result
    /// is done on narrow operands, which saves widening them.
    fn converted(&mut self, slot: Slot, dtype: DType, depth: usize) -> Slot {
        if let Some(&Step { operation: Operation::Binary(op), args: [a, b, ..], .. }) =
            self.code.step_of(slot)
            && self.value(a).dtype == dtype.widened()
            && self.value(slot).varies == Varies::ALWAYS
            && depth > 0
        {
            use Binary::{Add, And, Div, Mul, Or, Sub, Xor};
            let sources = [a, b].map(|arg| self.widened_from(arg, dtype));
            let is_exact = match dtype {
                DType::U8 | DType::I32 => {
                    matches!(op, Add | Sub | Mul | And | Or | Xor) && sources != [None; 2]
                }
                DType::F16 | DType::BF16 => {
                    matches!(op, Add | Sub | Mul | Div) && !sources.contains(&None)
                }
                _ => false,
            };
            if is_exact {
                let a = sources[0].unwrap_or_else(|| self.converted(a, dtype, depth - 1));
                let b = sources[1].unwrap_or_else(|| self.converted(b, dtype, depth - 1));
                return self.push(Operation::Binary(op), dtype, &[a, b]);
            }
        }
        self.push(Operation::Convert(dtype), dtype, &[slot])
    }

    /// The value of `dtype` that `slot` is the widened form of, if there is one.
    fn widened_from(&self, slot: Slot, dtype: DType) -> Option<Slot> {
        let step = self.code.step_of(slot)?;
        let is_widening = step.operation == Operation::Convert(dtype.widened());
        (is_widening && self.value(step.args[0]).dtype == dtype).then_some(step.args[0])
    }

    /// `slot` in a form that any step can read.
    fn widen(&mut self, slot: Slot) -> Slot {
        let slot = self.convert(slot, self.value(slot).dtype.widened());
        self.readable(slot)
    }

    fn readable(&mut self, slot: Slot) -> Slot {
        let value = self.value(slot);
        let is_strided = value.place == Place::Operand
            && value.varies.along(Varies::COLS)
            && !self.is_adjacent(slot);
        if is_strided { self.push(Operation::Copy, value.dtype, &[slot]) } else { slot }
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
        let single = varies.is_single() || self.nest.sizes() == [1, 1];
        let kernel = steps::kernel(self.level, operation, dtype, single);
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
}

/// How often a program refers to a register.
fn uses(program: &Program, register: usize) -> usize {
    let args = program.instructions[register..].iter().flat_map(Instruction::args);
    args.chain(program.outputs.iter().copied()).filter(|&arg| arg == register).count()
}

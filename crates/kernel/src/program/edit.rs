//! Making one program from another, and printing one.

use core::fmt;

use smallvec::SmallVec;

use super::builder::Exprs;
use super::{Builder, Expr, Function, Instruction, Opcode, Program, Register};

impl Program {
    /// The part that computes the chosen results.
    pub fn with_outputs(&self, chosen: impl IntoIterator<Item = usize>) -> Self {
        let outputs = chosen.into_iter().map(|output| self.outputs[output]).collect();
        let instructions = self.instructions.clone();
        Self { inputs: self.inputs, instructions, outputs }.without_dead_code()
    }

    /// Keeps only the `kept` inputs, numbered by their place in that list. They must include all
    /// that are read.
    pub fn keep_inputs(&mut self, kept: &[usize]) {
        for instruction in &mut self.instructions {
            if let Opcode::Input(input) = &mut instruction.opcode {
                *input = kept.iter().position(|old| old == input).expect("a kept input");
            }
        }
        self.inputs = kept.len();
    }

    /// Whether it calls any of the chosen functions.
    pub(super) fn calls_any(&self, is_chosen: impl Fn(Function) -> bool) -> bool {
        let mut opcodes = self.instructions.iter().map(|instruction| instruction.opcode);
        opcodes.any(|opcode| matches!(opcode, Opcode::Call(function) if is_chosen(function)))
    }

    /// Replaces calls of the chosen functions by their definitions.
    pub fn expand_calls(&self, is_chosen: impl Fn(Function) -> bool) -> Self {
        let mut program = self.clone();
        // Definitions may call other functions.
        while program.calls_any(&is_chosen) {
            let builder = Builder::with_inputs(self.inputs);
            let outputs = builder.replay(&program, |instruction, args| match instruction.opcode {
                Opcode::Call(function) if is_chosen(function) => Some(function.apply(|i| args[i])),
                _ => None,
            });
            program = builder.finish(outputs);
        }
        program
    }

    /// Drops the instructions that no result needs.
    pub(super) fn without_dead_code(mut self) -> Self {
        let is_live = self.live_registers();
        // Each live instruction moves down over the dead ones, and so gets a new register.
        let mut new_registers = SmallVec::<[u32; 32]>::from_elem(0, is_live.len());
        let mut kept = 0;
        for register in (0..is_live.len()).filter(|&register| is_live[register]) {
            let mut instruction = self.instructions[register];
            for arg in &mut instruction.args[..instruction.opcode.arity()] {
                *arg = new_registers[*arg as Register];
            }
            self.instructions[kept] = instruction;
            new_registers[register] = kept as u32;
            kept += 1;
        }
        self.instructions.truncate(kept);
        if cfg!(target_os = "none") {
            // A graph of gradients keeps a program for each map, and there memory is scarce.
            self.instructions.shrink_to_fit();
        }
        for output in &mut self.outputs {
            *output = new_registers[*output] as Register;
        }
        self
    }

    /// For each register, whether some result depends on it.
    fn live_registers(&self) -> SmallVec<[bool; 32]> {
        let mut is_live = SmallVec::from_elem(false, self.instructions.len());
        for &output in &self.outputs {
            is_live[output] = true;
        }
        for (register, instruction) in self.instructions.iter().enumerate().rev() {
            if is_live[register] {
                for arg in instruction.args() {
                    is_live[arg] = true;
                }
            }
        }
        is_live
    }
}

impl Builder {
    /// Copies another program into this one and returns its results. `replace` sees each
    /// instruction with its copied arguments, and may give a value to stand for it.
    pub fn replay<'a>(
        &'a self,
        program: &Program,
        mut replace: impl FnMut(&Instruction, &[Expr<'a>]) -> Option<Expr<'a>>,
    ) -> Exprs<'a> {
        let mut values = SmallVec::<[Expr; 16]>::new();
        for instruction in &program.instructions {
            let args: Exprs = instruction.args().map(|arg| values[arg]).collect();
            let copy = || self.push(instruction.opcode, instruction.dtype, &args);
            values.push(replace(instruction, &args).unwrap_or_else(copy));
        }
        program.outputs.iter().map(|&output| values[output]).collect()
    }
}

impl fmt::Display for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (register, instruction) in self.instructions.iter().enumerate() {
            write!(f, "r{register} = ")?;
            match (instruction.opcode, instruction.constant()) {
                (_, Some(value)) => write!(f, "{value}")?,
                (Opcode::Unary(op), _) => write!(f, "{op:?}")?,
                (Opcode::Binary(op), _) => write!(f, "{op:?}")?,
                (Opcode::Call(function), _) => write!(f, "{function:?}")?,
                (other, _) => write!(f, "{other:?}")?,
            }
            for arg in instruction.args() {
                write!(f, " r{arg}")?;
            }
            f.write_str("; ")?;
        }
        f.write_str("yield")?;
        self.outputs.iter().try_for_each(|output| write!(f, " r{output}"))
    }
}

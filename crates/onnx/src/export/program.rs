//! Scalar programs, an instruction at a time.

use std::f64::consts::PI;

use rushlight::{DType, Result};
use rushlight_kernel::program::{Binary, Function, Instruction, Opcode, Unary};
use rushlight_kernel::{Map, Program};

use super::draft::{Draft, Wire};
use crate::error::bail;
use crate::proto::Attribute;

/// The most instructions for which a program is written as trees, which may grow exponentially.
const MOST_SPELT_OUT: usize = 1024;

/// How many instructions `program` would have if it shared none.
fn spelt_out(program: &Program) -> usize {
    let mut counts = Vec::<usize>::new();
    for instruction in &program.instructions {
        counts.push(instruction.args().map(|arg| counts[arg]).fold(1, usize::saturating_add));
    }
    program.outputs.iter().map(|&output| counts[output]).fold(0, usize::saturating_add)
}

impl Draft {
    /// The results of `map`, in the widened types and in shapes that broadcast to the kernel's.
    pub fn map(&mut self, map: &Map, inputs: &[Wire]) -> Result<Vec<Wire>> {
        let program = map.program.expand_calls(|function| match function {
            Function::Sigmoid | Function::Silu => false,
            Function::Gelu | Function::GeluTanh => self.opset < 20,
            _ => true,
        });
        if spelt_out(&program) <= MOST_SPELT_OUT {
            let outputs = program.outputs.iter();
            return outputs.map(|&output| self.tree(&program, output, map, inputs)).collect();
        }
        let mut registers = Vec::<Wire>::new();
        for instruction in &program.instructions {
            let args: Vec<_> = instruction.args().map(|at| &registers[at]).collect();
            let result = self.instruction(instruction, &args, map, inputs)?;
            registers.push(result);
        }
        Ok(program.outputs.iter().map(|&at| registers[at].clone()).collect())
    }

    /// One register, with nodes of its own for each use of another. A program shares equal
    /// constants, and a size may equal another by chance; a tree is the same either way.
    fn tree(
        &mut self,
        program: &Program,
        register: usize,
        map: &Map,
        inputs: &[Wire],
    ) -> Result<Wire> {
        let instruction = &program.instructions[register];
        let args = instruction.args().map(|arg| self.tree(program, arg, map, inputs));
        let args = args.collect::<Result<Vec<_>>>()?;
        self.instruction(instruction, &Vec::from_iter(&args), map, inputs)
    }

    fn instruction(
        &mut self,
        instruction: &Instruction,
        x: &[&Wire],
        map: &Map,
        inputs: &[Wire],
    ) -> Result<Wire> {
        let dtype = instruction.dtype;
        let result = match instruction.opcode {
            Opcode::Input(input) => inputs[input].clone(),
            Opcode::Counter(counter) => self.addresses(&map.counters[counter]),
            Opcode::Constant(_) => self.scalar(instruction.constant().unwrap_or(0.into()), dtype),
            Opcode::Cast(to) => self.cast(x[0], to),
            Opcode::Unary(op) => self.unary(op, x[0]),
            Opcode::Binary(op) => self.binary(op, x[0], x[1])?,
            // Runtimes lack `Where` on bools.
            Opcode::Select if dtype == DType::Bool => {
                let [a, b] = [x[1], x[2]].map(|wire| self.cast(wire, DType::I32));
                self.zip("Where", &[x[0], &a, &b])
            }
            Opcode::Select => self.zip("Where", x),
            Opcode::Call(Function::Sigmoid) => self.zip("Sigmoid", x),
            Opcode::Call(Function::Silu) => {
                let gate = self.zip("Sigmoid", x);
                self.zip("Mul", &[x[0], &gate])
            }
            Opcode::Call(gelu) => {
                let approximate = if gelu == Function::Gelu { "none" } else { "tanh" };
                self.op("Gelu", x, &[Attribute::text("approximate", approximate)], &x[0].shape)
            }
        };
        Ok(self.cast(&result, dtype))
    }

    fn test(&mut self, op: &str, a: &Wire, b: &Wire) -> Wire {
        Wire { dtype: DType::Bool, ..self.zip(op, &[a, b]) }
    }

    /// `then` where `x` is below `limit`, and elsewhere `otherwise`.
    fn if_below(&mut self, x: &Wire, limit: f64, then: &Wire, otherwise: &Wire) -> Wire {
        let below = self.with("Less", x, limit);
        self.zip("Where", &[&below, then, otherwise])
    }

    fn unary(&mut self, op: Unary, x: &Wire) -> Wire {
        match op {
            Unary::Not if x.dtype != DType::Bool => self.zip("BitwiseNot", &[x]),
            Unary::Relu if x.dtype == DType::I64 => self.with("Max", x, 0),
            Unary::Trunc => {
                let [up, down] = ["Ceil", "Floor"].map(|op| self.zip(op, &[x]));
                self.if_below(x, 0.0, &up, &down)
            }
            // Near 0, where the plain form loses its digits, the series takes over.
            Unary::Expm1 | Unary::Log1p => {
                let far =
                    if op == Unary::Expm1 { self.zip("Exp", &[x]) } else { self.with("Add", x, 1) };
                let far = if op == Unary::Expm1 {
                    self.with("Sub", &far, 1)
                } else {
                    self.zip("Log", &[&far])
                };
                let half = self.with("Mul", x, if op == Unary::Expm1 { 0.5 } else { -0.5 });
                let factor = self.with("Add", &half, 1);
                let near = self.zip("Mul", &[x, &factor]);
                let size = self.zip("Abs", &[x]);
                self.if_below(&size, if x.dtype == DType::F64 { 1e-5 } else { 5e-3 }, &near, &far)
            }
            // The rest have ONNX's names.
            _ => self.zip(&format!("{op:?}"), &[x]),
        }
    }

    fn binary(&mut self, op: Binary, a: &Wire, b: &Wire) -> Result<Wire> {
        let bools = a.dtype == DType::Bool;
        Ok(match op {
            Binary::Max if bools => self.zip("Or", &[a, b]),
            Binary::Min if bools => self.zip("And", &[a, b]),
            Binary::Lt | Binary::Le if bools => {
                let [a, b] = [a, b].map(|wire| self.cast(wire, DType::I64));
                self.binary(op, &a, &b)?
            }
            Binary::And | Binary::Or | Binary::Xor if !bools => {
                self.zip(&format!("Bitwise{op:?}"), &[a, b])
            }
            Binary::Lt => self.test("Less", a, b),
            Binary::Le => self.test("LessOrEqual", a, b),
            Binary::Eq => self.test("Equal", a, b),
            Binary::Ne => {
                let equal = self.test("Equal", a, b);
                self.zip("Not", &[&equal])
            }
            Binary::Rem => {
                let remainder = self.zip("Mod", &[a, b]);
                self.nodes.last_mut().expect("that node").attribute.push(Attribute::int("fmod", 1));
                remainder
            }
            Binary::Atan2 => {
                let [zero, up, down] = [0.0, PI, -PI].map(|angle| self.scalar(angle, a.dtype));
                let slope = self.zip("Div", &[a, b]);
                let turn = self.if_below(a, 0.0, &down, &up);
                let level = self.test("Equal", a, &zero);
                let angle = self.zip("Atan", &[&slope]);
                let angle = self.zip("Where", &[&level, &zero, &angle]);
                let turn = self.if_below(b, 0.0, &turn, &zero);
                self.zip("Add", &[&angle, &turn])
            }
            Binary::Shl | Binary::Shr => {
                bail!(Unsupported, "ONNX cannot shift signed integers at this opset")
            }
            Binary::Threefry => bail!(Unsupported, "ONNX does not have our random numbers"),
            _ => self.zip(&format!("{op:?}"), &[a, b]),
        })
    }
}

//! The one table of derivatives. It turns a program into the program for its gradients, so the
//! backward of a map is a map, and can be differentiated in its turn.
//!
//! A map's Jacobian for one element is a single number per input and output, so the output's
//! gradient can be carried forwards from the input. That way a `select` discards the branch not
//! taken, where reverse mode would multiply it by zero and turn an infinity into NaN.

use core::f64::consts::FRAC_2_SQRT_PI;

use smallvec::SmallVec;

use super::builder::Exprs;
use super::{Binary, Builder, Expr, Function, Opcode, Program, Unary};
use crate::{DType, Scalar};

/// A derivative, or `None` where it is known to be zero.
type Tangent<'a> = Option<Expr<'a>>;

impl Program {
    /// The program for the gradients of the `wanted` inputs.
    ///
    /// Its inputs are this program's inputs, then its outputs, then their gradients. Outputs and
    /// gradients have the dtypes that the outputs are `stored` as, which need not be those that
    /// they are computed in.
    pub fn gradient(&self, wanted: &[usize], stored: &[DType]) -> Self {
        let program = self.expand_calls(|function| !has_rule(function));
        let (inputs, outputs) = (self.inputs, self.outputs.len());
        let builder = Builder::with_inputs(inputs + 2 * outputs);
        // An output or its gradient, from memory and back in the type that it was computed in.
        let read = |first: usize, output: usize| {
            let loaded = builder.push(Opcode::Input(first + output), stored[output].widened(), &[]);
            loaded.cast(program.output_dtype(output))
        };
        let can_read_back = |output: &usize| self.survives_storing(*output, stored[*output]);

        let mut values = SmallVec::<[Expr; 16]>::new();
        for (register, step) in program.instructions.iter().enumerate() {
            let args: Exprs = step.args().map(|arg| values[arg]).collect();
            values.push(match program.output_holding(register).filter(can_read_back) {
                Some(output) if !args.is_empty() => read(inputs, output),
                _ => builder.push(step.opcode, step.dtype, &args),
            });
        }

        let has_gradient = |&output: &usize| {
            program.output_dtype(output).is_floating_point() && stored[output].is_floating_point()
        };
        let gradients = wanted.iter().map(|&input| {
            let terms = (0..outputs).filter(has_gradient).filter_map(|output| {
                let seed = read(inputs + outputs, output);
                program.carry(&values, input, seed, output)
            });
            let total = terms.reduce(|total, term| total + term);
            total.unwrap_or_else(|| builder.constant(Scalar::Int(0), DType::F32))
        });
        builder.finish(gradients.collect::<Exprs>())
    }

    /// Whether the gradient can read an output stored as `dtype`, in place of computing it again.
    /// Rounding would spoil most derivatives, but ReLU's needs only the sign, which a half
    /// type keeps.
    fn survives_storing(&self, output: usize, dtype: DType) -> bool {
        let result = &self.instructions[self.outputs[output]];
        let is_relu = result.opcode == Opcode::Unary(Unary::Relu);
        dtype == result.dtype || (is_relu && dtype.widened() == result.dtype)
    }

    /// An output that equals `register` wherever its derivative counts: itself, or a `select` that
    /// is its only reader, and so discards it wherever the two differ.
    fn output_holding(&self, register: usize) -> Option<usize> {
        let output = |wanted| self.outputs.iter().position(|&output| output == wanted);
        output(register).or_else(|| {
            let steps = self.instructions.iter().enumerate().skip(register);
            let mut readers = steps.filter(|(_, step)| step.args().any(|arg| arg == register));
            let (reader, step) = readers.next().filter(|_| readers.next().is_none())?;
            output(reader).filter(|_| step.opcode == Opcode::Select && step.arg(0) != register)
        })
    }

    /// `seed` times the derivative of one output with respect to one input.
    fn carry<'a>(
        &self,
        values: &[Expr<'a>],
        input: usize,
        seed: Expr<'a>,
        output: usize,
    ) -> Tangent<'a> {
        let mut tangents = SmallVec::<[Tangent; 16]>::new();
        for (step, &y) in self.instructions[..=self.outputs[output]].iter().zip(values) {
            let (x, dx) = (|i| values[step.arg(i)], |i| tangents[step.arg(i)]);
            let moves = step.args().any(|arg| tangents[arg].is_some());
            let tangent = match step.opcode {
                Opcode::Input(number) => (number == input).then_some(seed),
                _ if !moves || !step.dtype.is_floating_point() => None,
                Opcode::Counter(_) | Opcode::Constant(_) => None,
                Opcode::Cast(_) => dx(0).map(|d| d.cast(step.dtype)),
                Opcode::Unary(op) => dx(0).and_then(|d| unary(op, x(0), y, d)),
                Opcode::Call(function) => dx(0).and_then(|d| call(function, x(0), y, d)),
                Opcode::Binary(op) => {
                    let left = dx(0).and_then(|d| binary_left(op, x(0), x(1), d));
                    let right = dx(1).and_then(|d| binary_right(op, x(0), x(1), y, d));
                    left.into_iter().chain(right).reduce(|left, right| left + right)
                }
                Opcode::Select => {
                    let or_zero = |i| dx(i).unwrap_or_else(|| y.constant(0));
                    Some(x(0).select(or_zero(1), or_zero(2)))
                }
            };
            tangents.push(tangent);
        }
        tangents.pop().flatten()
    }
}

/// `d` times the derivative of `y = op(x)`.
fn unary<'a>(op: Unary, x: Expr<'a>, y: Expr<'a>, d: Expr<'a>) -> Tangent<'a> {
    Some(match op {
        Unary::Not | Unary::Floor | Unary::Ceil | Unary::Round | Unary::Trunc => return None,
        Unary::Neg => -d,
        Unary::Abs => d * x.sign(),
        Unary::Relu => y.le(0).select(0, d),
        Unary::Sqrt => d / (y * 2),
        Unary::Exp => d * y,
        Unary::Expm1 => d * (y + 1),
        Unary::Log => d / x,
        Unary::Log1p => d / (x + 1),
        Unary::Sin => d * x.cos(),
        Unary::Cos => -d * x.sin(),
        Unary::Tan => d * (y * y + 1),
        Unary::Asin => d / ((1 - x) * (x + 1)).sqrt(),
        Unary::Acos => -d / ((1 - x) * (x + 1)).sqrt(),
        Unary::Atan => d / (x * x + 1),
        Unary::Sinh => d * x.cosh(),
        Unary::Cosh => d * x.sinh(),
        Unary::Tanh => d * (1 - y * y),
        Unary::Asinh => d / (x * x + 1).sqrt(),
        Unary::Acosh => d / ((x - 1) * (x + 1)).sqrt(),
        Unary::Atanh => d / ((1 - x) * (x + 1)),
        Unary::Erf => d * (-x * x).exp() * FRAC_2_SQRT_PI,
    })
}

/// `d` times the derivative of `op(a, b)` with respect to `a`.
fn binary_left<'a>(op: Binary, a: Expr<'a>, b: Expr<'a>, d: Expr<'a>) -> Tangent<'a> {
    Some(match op {
        Binary::Add | Binary::Sub | Binary::Rem => d,
        Binary::Mul => d * b,
        Binary::Div => d / b,
        Binary::Pow => b.eq(0).select(0, d * b * a.pow(b - 1)),
        Binary::Atan2 => over_squared_radius(d * b, a, b),
        Binary::Max => a.lt(b).select(0, a.eq(b).select(d * 0.5, d)),
        Binary::Min => a.gt(b).select(0, a.eq(b).select(d * 0.5, d)),
        _ => return None,
    })
}

/// `d` times the derivative of `y = op(a, b)` with respect to `b`.
fn binary_right<'a>(op: Binary, a: Expr<'a>, b: Expr<'a>, y: Expr<'a>, d: Expr<'a>) -> Tangent<'a> {
    Some(match op {
        Binary::Add | Binary::Mul | Binary::Max | Binary::Min => return binary_left(op, b, a, d),
        Binary::Sub => -d,
        Binary::Div => -d * (y / b),
        Binary::Rem => -d * (a / b).trunc(),
        Binary::Pow => (a.eq(0) & b.ge(0)).select(0, d * y * a.log()),
        Binary::Atan2 => over_squared_radius(-d * a, a, b),
        _ => return None,
    })
}

fn over_squared_radius<'a>(value: Expr<'a>, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let square = a * a + b * b;
    square.eq(0).select(0, value / square)
}

/// `d` times the derivative of `y = function(x)`, for the functions that [`has_rule`] lists.
fn call<'a>(function: Function, x: Expr<'a>, y: Expr<'a>, d: Expr<'a>) -> Tangent<'a> {
    match function {
        Function::Sigmoid => Some(d * (y * (1 - y))),
        other => slope(other).map(|slope| d * x.call(slope, &[])),
    }
}

fn slope(function: Function) -> Option<Function> {
    match function {
        Function::Silu => Some(Function::SiluSlope),
        Function::Gelu => Some(Function::GeluSlope),
        Function::GeluTanh => Some(Function::GeluTanhSlope),
        _ => None,
    }
}

/// Functions without a rule are differentiated through their definitions.
fn has_rule(function: Function) -> bool {
    function == Function::Sigmoid || slope(function).is_some()
}

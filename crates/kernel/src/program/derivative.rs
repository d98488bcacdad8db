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
        // A function with no rule below is differentiated through its definition.
        let lacks_rule = |function| function != Function::Sigmoid && slope(function).is_none();
        if self.calls_any(lacks_rule) {
            return self.expand_calls(lacks_rule).gradient(wanted, stored);
        }
        let first_output = self.inputs;
        let first_gradient = first_output + self.outputs.len();
        let builder = Builder::with_inputs(first_gradient + self.outputs.len());
        // An output or its gradient, from memory and back in the type that it was computed in.
        let load = |first: usize, output: usize| {
            let loaded = builder.push(Opcode::Input(first + output), stored[output].widened(), &[]);
            loaded.cast(self.output_dtype(output))
        };

        // Each value of the forward pass: computed again, unless a stored output already holds it.
        let mut values = SmallVec::<[Expr; 16]>::new();
        for (register, instruction) in self.instructions.iter().enumerate() {
            let args: Exprs = instruction.args().map(|arg| values[arg]).collect();
            values.push(match self.output_to_read_back(register, stored) {
                Some(output) => load(first_output, output),
                None => builder.push(instruction.opcode, instruction.dtype, &args),
            });
        }

        let mut gradients = Exprs::new();
        for &input in wanted {
            let mut total = None;
            for (output, dtype) in stored.iter().enumerate() {
                if dtype.is_floating_point() && self.output_dtype(output).is_floating_point() {
                    let seed = load(first_gradient, output);
                    total = sum(total, self.carry(&values, input, seed, output));
                }
            }
            gradients.push(total.unwrap_or_else(|| builder.constant(Scalar::Int(0), DType::F32)));
        }
        builder.finish(gradients)
    }

    /// `seed` times the derivative of one output with respect to one input, by the chain rule.
    fn carry<'a>(
        &self,
        values: &[Expr<'a>],
        input: usize,
        seed: Expr<'a>,
        output: usize,
    ) -> Tangent<'a> {
        let mut tangents = SmallVec::<[Tangent; 16]>::new();
        for (instruction, &y) in self.instructions[..=self.outputs[output]].iter().zip(values) {
            // The value of argument `i`, and its tangent.
            let x = |i| values[instruction.arg(i)];
            let dx = |i| tangents[instruction.arg(i)];
            let depends_on_input = instruction.args().any(|arg| tangents[arg].is_some());

            let tangent = match instruction.opcode {
                Opcode::Input(number) => (number == input).then_some(seed),
                _ if !depends_on_input || !instruction.dtype.is_floating_point() => None,
                Opcode::Counter(_) | Opcode::Constant(_) => None,
                Opcode::Cast(_) => dx(0).map(|d| d.cast(instruction.dtype)),
                Opcode::Unary(op) => dx(0).and_then(|d| unary(op, x(0), y, d)),
                Opcode::Call(function) => dx(0).and_then(|d| call(function, x(0), y, d)),
                Opcode::Binary(op) => {
                    let left = dx(0).and_then(|d| binary_left(op, x(0), x(1), d));
                    let right = dx(1).and_then(|d| binary_right(op, x(0), x(1), y, d));
                    sum(left, right)
                }
                Opcode::Select => {
                    let or_zero = |i| dx(i).unwrap_or_else(|| y.constant(0));
                    Some(x(0).select(or_zero(1), or_zero(2)))
                }
            };
            tangents.push(tangent);
        }
        tangents[self.outputs[output]]
    }
}

fn sum<'a>(a: Tangent<'a>, b: Tangent<'a>) -> Tangent<'a> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a + b),
        _ => a.or(b),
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

/// `value / (a² + b²)`, and 0 at the origin.
fn over_squared_radius<'a>(value: Expr<'a>, a: Expr<'a>, b: Expr<'a>) -> Expr<'a> {
    let square = a * a + b * b;
    square.eq(0).select(0, value / square)
}

/// `d` times the derivative of `y = function(x)`.
fn call<'a>(function: Function, x: Expr<'a>, y: Expr<'a>, d: Expr<'a>) -> Tangent<'a> {
    match function {
        Function::Sigmoid => Some(d * (y * (1 - y))),
        other => slope(other).map(|slope| d * x.call(slope, &[])),
    }
}

/// The function that is the derivative of this one, if it has an instruction too.
fn slope(function: Function) -> Option<Function> {
    match function {
        Function::Silu => Some(Function::SiluSlope),
        Function::Gelu => Some(Function::GeluSlope),
        Function::GeluTanh => Some(Function::GeluTanhSlope),
        _ => None,
    }
}

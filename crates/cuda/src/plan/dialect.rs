//! Each opcode in CUDA C++. The helpers are in `kernels/scalar.cu`.

use rushlight_kernel::program::{Binary, Function, Unary};
use rushlight_kernel::{Computed, DType, Scalar};
use rushlight_render::{Dialect, Pattern, math};

/// The C++ type of an element in memory.
pub fn stored(dtype: DType) -> &'static str {
    if dtype == DType::Bool { "boolean" } else { dtype.name() }
}

/// The C++ type of an element in a register.
pub fn wide(dtype: DType) -> &'static str {
    dtype.widened().name()
}

pub struct Cuda;

impl Dialect for Cuda {
    fn declare(&self, name: &str, dtype: DType, value: &str) -> String {
        format!("        const {} {name} = {value};", wide(dtype))
    }

    // Floats go as bits, which is exact and covers infinities and NaN.
    fn literal(&self, value: Scalar, dtype: DType) -> String {
        match Computed::of(dtype) {
            Computed::F32 => format!("__uint_as_float({:#x}u)", (value.to_f64() as f32).to_bits()),
            Computed::F64 => {
                format!("__longlong_as_double((i64){:#x}ull)", value.to_f64().to_bits())
            }
            Computed::Bool | Computed::I64 => format!("({}){:#x}ull", wide(dtype), value.to_i64()),
        }
    }

    fn cast(&self, _: DType, to: DType) -> Pattern {
        format!("widen(narrow<{}>({{0}}))", stored(to)).into()
    }

    fn unary(&self, op: Unary, dtype: DType) -> Pattern {
        match (op, dtype) {
            (Unary::Not, DType::Bool) => "!{0}".into(),
            (Unary::Not, _) => "~{0}".into(),
            (Unary::Neg, DType::I64) => "negate({0})".into(),
            (Unary::Neg, _) => "-{0}".into(),
            (Unary::Abs, DType::I64) => "{0} < 0 ? negate({0}) : {0}".into(),
            (Unary::Abs, _) => math("fabs", dtype, "{0}"),
            (Unary::Relu, _) => "{0} <= 0 ? 0 : {0}".into(),
            (Unary::Round, _) => math("rint", dtype, "{0}"),
            _ => math(&format!("{op:?}").to_lowercase(), dtype, "{0}"),
        }
    }

    fn binary(&self, op: Binary, dtype: DType) -> Pattern {
        let integer = dtype == DType::I64;
        Pattern::Borrowed(match op {
            Binary::Add => "add({0}, {1})",
            Binary::Sub if integer => "add({0}, negate({1}))",
            Binary::Sub => "{0} - {1}",
            Binary::Mul => "mul({0}, {1})",
            Binary::Div if integer => "divide(a.state, {0}, {1})",
            Binary::Div => "{0} / {1}",
            Binary::Rem if integer => "left_over(a.state, {0}, {1})",
            Binary::Rem => return math("fmod", dtype, "{0}, {1}"),
            Binary::Pow => "power({0}, {1})",
            Binary::Atan2 => return math("atan2", dtype, "{0}, {1}"),
            Binary::Max => "maximum({0}, {1})",
            Binary::Min => "minimum({0}, {1})",
            Binary::Lt => "{0} < {1}",
            Binary::Le => "{0} <= {1}",
            Binary::Eq => "{0} == {1}",
            Binary::Ne => "{0} != {1}",
            Binary::And => "{0} & {1}",
            Binary::Or => "{0} | {1}",
            Binary::Xor => "{0} ^ {1}",
            Binary::Shl => "(u64){0} << ({1} & 63)",
            Binary::Shr => "{0} >> ({1} & 63)",
            Binary::Threefry => "threefry({0}, {1})",
        })
    }

    fn select(&self, _: DType) -> Pattern {
        "{0} ? {1} : {2}".into()
    }

    fn call(&self, function: Function, _: DType) -> Option<Pattern> {
        (function == Function::Sigmoid).then_some("sigmoid({0})".into())
    }
}

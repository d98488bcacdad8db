//! Scalar programs in WGSL. Each opcode is a function of the library, named for it and its type.

use std::fmt::Debug;

use rushlight_kernel::program::{Binary, Unary};
use rushlight_kernel::{Computed, DType, Scalar};
use rushlight_render::{Dialect, Pattern};

pub struct Wgsl;

/// The type that holds a widened element of `dtype`.
pub fn type_name(dtype: DType) -> &'static str {
    match Computed::of(dtype) {
        Computed::Bool => "bool",
        Computed::I64 => "int64",
        Computed::F32 => "f32",
        Computed::F64 => "f64",
    }
}

/// The type that holds four of those. An `int64` is a vector already.
pub fn quad_type(dtype: DType) -> &'static str {
    match Computed::of(dtype) {
        Computed::Bool => "vec4<bool>",
        Computed::I64 => "array<int64, 4>",
        Computed::F32 => "vec4<f32>",
        Computed::F64 => "vec4<f64>",
    }
}

/// The library's function for a unary or binary opcode, such as `add_f32`.
pub fn function_name(op: impl Debug, dtype: DType) -> String {
    format!("{op:?}_{}", type_name(dtype)).to_lowercase()
}

/// Converts between two widened types.
pub fn convert(value: &str, from: DType, to: DType) -> String {
    if from == to {
        value.to_string()
    } else {
        format!("{}_from_{}({value})", type_name(to), type_name(from))
    }
}

/// A number of a widened type, from the words that `spell` spells. WGSL has no literal for NaN or
/// infinity, and rejects a constant expression that gives one.
pub fn from_words(value: Scalar, dtype: DType, mut spell: impl FnMut(u32) -> String) -> String {
    let mut bytes = [0; 8];
    value.store(dtype, &mut bytes);
    let bits = u64::from_le_bytes(bytes);
    match Computed::of(dtype) {
        Computed::I64 | Computed::F64 => {
            format!("decode_{dtype}(int64({}, {}))", spell(bits as u32), spell((bits >> 32) as u32))
        }
        Computed::Bool | Computed::F32 => format!("decode_{dtype}({})", spell(bits as u32)),
    }
}

impl Dialect for Wgsl {
    fn declare(&self, name: &str, _: DType, value: &str) -> String {
        format!("let {name} = {value};")
    }

    fn literal(&self, value: Scalar, dtype: DType) -> String {
        // Fast math lets a compiler assume that there is no infinity, NaN or minus zero.
        let number = value.to_f64();
        let special = !number.is_finite() || number.to_bits() == (-0f64).to_bits();
        let hiding = if special { " ^ p.zero" } else { "" };
        from_words(value, dtype, |word| format!("{word:#x}u{hiding}"))
    }

    fn cast(&self, from: DType, to: DType) -> Pattern {
        let wide = convert("{0}", from, to.widened());
        if to == to.widened() { wide } else { format!("decode_{to}(encode_{to}({wide}))") }.into()
    }

    fn unary(&self, op: Unary, dtype: DType) -> Pattern {
        format!("{}({{0}})", function_name(op, dtype)).into()
    }

    fn binary(&self, op: Binary, dtype: DType) -> Pattern {
        format!("{}({{0}}, {{1}})", function_name(op, dtype)).into()
    }

    fn select(&self, _: DType) -> Pattern {
        "select({2}, {1}, {0})".into()
    }
}

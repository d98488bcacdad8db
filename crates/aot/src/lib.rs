//! Writes compiled plans as Rust or C source, for a chip with no heap. Each kernel becomes a nest
//! of loops with its sizes and addresses written in, so nothing is linked that a plan does not
//! use. It knows no tensors, and is not a stable interface.
//!
//! Read `source.rs`, then `kernels.rs`, `program.rs` and `product/`. They are written once, over
//! the spellings in `language.rs` and the helpers that both `templates/` define.

mod address;
pub mod arena;
mod c;
mod constants;
mod cost;
mod idioms;
mod interval;
mod kernels;
mod language;
mod pool;
mod product;
mod program;
mod rust;
mod slide;
mod source;
mod writer;

use rushlight_kernel::{Named, Op, Spec};

/// Of the arena, of each block in it, and of each constant.
pub const ALIGNMENT: usize = 8;

/// Functions that share an arena.
#[derive(Debug, Default)]
pub struct Module {
    /// What C names start with.
    pub name: String,
    /// How much of the arena is used, once it has been aligned.
    pub arena: usize,
    /// What the arena starts with. Zeros follow.
    pub image: Vec<u8>,
    /// The bytes of each constant.
    pub constants: Vec<Vec<u8>>,
    /// The functions.
    pub functions: Vec<Function>,
}

/// Kernels in the order that they run.
#[derive(Debug)]
pub struct Function {
    /// A name for which [`is_name`] holds.
    pub name: String,
    /// Row-major arrays that the caller fills.
    pub arguments: Vec<Spec>,
    /// Row-major arrays that the function fills.
    pub results: Vec<Spec>,
    /// The work.
    pub steps: Vec<KernelCall>,
}

/// A kernel that the source [`takes`], on no half types, as a backend would be given it.
#[derive(Debug)]
pub struct KernelCall {
    /// What to compute.
    pub op: Op,
    /// Its inputs.
    pub inputs: Vec<Operand>,
    /// Its outputs.
    pub outputs: Vec<Operand>,
    /// The library's op that it came from, for a comment.
    pub origin: String,
}

/// A view of some memory.
#[derive(Clone, Debug, PartialEq)]
pub struct Operand {
    /// The memory.
    pub place: Place,
    /// The view. An argument or a result is seen as its own dtype.
    pub spec: Spec,
}

/// Where an operand lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// This many bytes into the arena.
    Arena(usize),
    /// In the constant with this number.
    Constant(usize),
    /// In the argument with this number.
    Argument(usize),
    /// In the result with this number.
    Result(usize),
}

/// Whether the source has loops for `op`. Other named ops must give way to their definitions.
pub fn takes(op: &Op) -> bool {
    use Named::*;
    let Op::Named(named) = op else { return true };
    matches!(named, Conv(..) | ConvBackwardInput(..) | ConvBackwardWeight(_))
        || matches!(named, IntegerMatmul(..) | IntegerConv(..) | MaxPool(_) | MaxPoolBackward(_))
}

/// Whether `name` can name a module or a function in both languages.
pub fn is_name(name: &str) -> bool {
    // What the source itself defines, then Rust's keywords. In C a prefix keeps names apart.
    const TAKEN: &str = "init new plan status abstract as async await become box break const \
        continue crate do dyn else enum extern false final fn for gen if impl in let loop macro \
        match mod move mut override priv pub ref return self static struct super trait true try \
        type typeof unsafe unsized use virtual where while yield";
    name.starts_with(|first: char| first.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_')
        && !TAKEN.split(' ').any(|taken| taken == name)
}

impl Operand {
    /// Its elements, without the repeats of broadcasting.
    fn stored(&self) -> Self {
        let mut stored = self.clone();
        let layout = &mut stored.spec.layout;
        for (size, &stride) in layout.shape.iter_mut().zip(&layout.strides) {
            if stride == 0 {
                *size = (*size).min(1);
            }
        }
        stored
    }
}

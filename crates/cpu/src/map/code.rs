//! A program as the interpreter runs it: steps that read and write numbered values.

use alloc::vec::Vec;

use rushlight_kernel::DType;
use rushlight_kernel::program::{Binary, Function, MAX_ARGS, Unary};
use smallvec::SmallVec;

use super::BLOCK;
use super::activation::Activation;
use super::idioms::Idiom;
use super::sweep::{Kernel, Loop, Sweep};

/// A value's number. The operands of the loops come first, in their order.
pub(crate) type Slot = u32;

/// The loops along which a value changes. One that is the same in every row, say, is computed for
/// a single row, and only when a block lies in other columns than the last.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Varies(u8);

impl Varies {
    pub const NEVER: Self = Self(0);
    pub const COLS: Self = Self(1);
    pub const ROWS: Self = Self(2);
    pub const PLANES: Self = Self(4);
    pub const ALWAYS: Self = Self(7);

    /// Along both rows and columns is as good as always.
    pub fn or(self, other: Self) -> Self {
        if (self.0 | other.0) & 3 == 3 { Self::ALWAYS } else { Self(self.0 | other.0) }
    }

    pub fn when(self, condition: bool) -> Self {
        if condition { self } else { Self::NEVER }
    }

    pub fn along(self, loops: Self) -> bool {
        self.0 & loops.0 != 0
    }

    /// Whether a block has only one such value.
    pub fn is_single(self) -> bool {
        !self.along(Self::COLS) && !self.along(Self::ROWS)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Value {
    pub dtype: DType,
    pub varies: Varies,
    pub place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// An input, output or counter.
    Operand,
    /// The bytes of one element, padded at the end.
    Constant(u64),
    /// A dense block, this far into the frame's registers.
    Register(usize),
    /// Not yet chosen; or nowhere, since no step refers to it.
    Unplaced,
}

#[derive(Clone, Copy)]
pub(super) struct Step {
    pub kernel: Kernel,
    pub operation: Operation,
    pub varies: Varies,
    /// As [`Sweep::sizes`](super::sweep::Sweep::sizes).
    pub sizes: [u8; MAX_ARGS + 2],
    pub arity: u8,
    pub args: [Slot; MAX_ARGS],
    pub result: Slot,
}

impl Step {
    pub fn args(&self) -> &[Slot] {
        &self.args[..self.arity.into()]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    /// The one operation that takes any strides. The others need adjacent or broadcast columns.
    Copy,
    /// A counter's addresses, as i64.
    Count,
    /// Between a dtype and its widened type, between two widened types, or between f32 and a narrow
    /// integer.
    Convert(DType),
    Unary(Unary),
    Binary(Binary),
    Select,
    Call(Function),
    /// Of one f32, or of the sum of two if it `adds`.
    Activate {
        activation: Activation,
        adds: bool,
    },
    /// Adds, subtracts or multiplies two f32, and goes on from there. Each part is rounded, so
    /// fusion changes no result.
    Chain(Binary, Then),
    /// `(sum, x, terms..)`: this many steps of Horner's rule, `sum · x + term`, on f32 or f64. Each
    /// part is rounded.
    Horner(u8),
    /// Compares two f32, to select one of two more.
    Choose(Binary),
    Idiom(Idiom),
}

/// The second half of [`Operation::Chain`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Then {
    Add,
    Sub,
    SubFrom,
    Mul,
    Relu,
}

/// The steps for one program on one nest of loops.
pub(crate) struct Code {
    pub(super) values: Vec<Value>,
    pub(super) steps: SmallVec<[Step; 2]>,
    /// The level's [`in_lanes`](super::sweep::in_lanes).
    pub(super) in_lanes: unsafe fn(Loop, &mut Sweep),
    pub(super) register_bytes: usize,
    pub(super) cost: usize,
}

impl Code {
    /// Roughly the time for one element, where 1 is a load, a store or an addition.
    pub fn cost(&self) -> usize {
        self.cost
    }

    /// The most elements that a block may have. Only a block that is read twice must fit the cache.
    pub fn capacity(&self) -> usize {
        match (self.register_bytes, self.steps.len()) {
            (0, 0) => 16 * BLOCK,
            (0, 1) => 4 * BLOCK,
            _ => BLOCK,
        }
    }

    /// Whether one step does all that is not hoisted. Registers then hold only a row or a column of
    /// a block, each of up to [`BLOCK`] elements.
    pub(super) fn is_one_pass(&self) -> bool {
        let mut inner = self.steps.iter().filter(|step| step.varies == Varies::ALWAYS);
        let is_stored = |step: &Step| self.values[step.result as usize].place == Place::Operand;
        inner.next().is_some_and(is_stored) && inner.next().is_none()
    }
}

//! Work on whole row-major arrays, which is how formats without strides know it.
//!
//! A plan needs none of these, since a view is only a layout and a pool is a reduce of one. But a
//! layout does not say which view made it, and at some sizes two views give the same layout. So a
//! trace for such a format names them.

use alloc::vec::Vec;

use rushlight_kernel::{Layout, Reduction, Shape};
use smallvec::SmallVec;

/// An op whose operands are whole arrays, or broadcasts of them.
#[derive(Clone)]
pub enum ArrayOp {
    /// One of the six views.
    View(ViewOp),
    /// A reduction.
    Reduce {
        /// How to combine.
        reduction: Reduction,
        /// The dimensions that are left with size 1.
        axes: Shape,
    },
    /// Writes each input into its span of zeros, or of an input before those.
    Assemble {
        /// Where each piece goes.
        spans: Vec<Span>,
        /// Whether pieces add to what is there.
        add: bool,
    },
    /// Max or average pooling.
    Pool(Pool),
    /// One direction of a recurrent layer: from `x [steps, batch, features]`, the states, the two
    /// weights and any biases, to every `h` and the last states.
    Recurrent {
        /// What each step does.
        cell: Cell,
        /// Whether the last time comes first.
        reverse: bool,
    },
}

/// How a view is taken. Its sizes are those of its output.
#[derive(Clone)]
pub enum ViewOp {
    /// See [`Layout::reshape`].
    Reshape,
    /// See [`Layout::permute`].
    Permute(Shape),
    /// See [`Layout::expand`].
    Expand,
    /// See [`Layout::slice`].
    Slice(Span),
    /// Reverses these dimensions.
    Flip(Shape),
    /// See [`Layout::window`].
    Window {
        /// The dimension that counts windows.
        dim: usize,
        /// The distance between windows.
        step: usize,
        /// The distance between the elements of one.
        dilation: usize,
    },
}

/// A part of an array: cuts along any of its dimensions.
#[derive(Clone, Default)]
pub struct Span(pub SmallVec<[Cut; 1]>);

/// Evenly spaced positions of one dimension.
#[derive(Clone, Copy)]
pub struct Cut {
    /// The dimension.
    pub dim: usize,
    /// The first position.
    pub start: usize,
    /// The number of positions.
    pub len: usize,
    /// The distance between them.
    pub step: usize,
    /// The bounds of the range that was cut to fit, if it came from one. They hold at any size.
    pub range: Option<[isize; 2]>,
}

impl Span {
    /// `len` positions of `dim`, from `start`, `step` apart.
    pub fn along(dim: usize, start: usize, len: usize, step: usize) -> Self {
        Self::default().and(dim, start, len, step)
    }

    /// This, also cut [`along`](Self::along) another dimension.
    pub fn and(self, dim: usize, start: usize, len: usize, step: usize) -> Self {
        self.with(Cut { dim, start, len, step, range: None })
    }

    /// This, with one more cut.
    pub fn with(mut self, cut: Cut) -> Self {
        self.0.push(cut);
        self
    }

    /// Where this part of an array lies.
    pub fn of(&self, layout: &Layout) -> Layout {
        self.0.iter().fold(layout.clone(), |all, c| all.slice(c.dim, c.start, c.len, c.step))
    }
}

/// Windows over `[batch, channels, ..]`, as many as fit within the padding.
#[derive(Clone)]
pub struct Pool {
    /// What is taken of each window.
    pub kind: PoolKind,
    /// The positions in one window.
    pub size: Shape,
    /// The distance between windows.
    pub stride: Shape,
    /// The distance between the positions of one window.
    pub dilation: Shape,
    /// The padding before the input.
    pub before: Shape,
    /// The padding after it.
    pub after: Shape,
}

/// What a [`Pool`] takes of each window.
#[derive(Clone, Copy, PartialEq)]
pub enum PoolKind {
    /// The greatest.
    Max,
    /// The mean.
    Average {
        /// Whether padding counts as zeros.
        counts_padding: bool,
    },
}

/// The step of a recurrent layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cell {
    /// Elman's, with tanh.
    Tanh,
    /// Elman's, with ReLU.
    Relu,
    /// A gated recurrent unit.
    Gru,
    /// Long short-term memory.
    Lstm,
}

impl Cell {
    /// How many terms of the layer's width a step's products have.
    pub fn gates(self) -> usize {
        match self {
            Self::Tanh | Self::Relu => 1,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }

    /// The states that pass from step to step: the output `h`, and an LSTM's `c`.
    pub fn states(self) -> usize {
        if self == Self::Lstm { 2 } else { 1 }
    }
}

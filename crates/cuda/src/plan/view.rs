//! An operand as a plan sees it: a layout, over a buffer whose address is only known at run time.

use rushlight_kernel::{DType, Layout, Spec};

/// Which memory an operand is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slot {
    Input(usize),
    Output(usize),
    /// The plan's scratch, from this byte.
    Scratch(usize),
    /// The device's `State`, of `kernels/types.cu`.
    State,
}

/// A place in a slot.
#[derive(Clone, Copy, Debug)]
pub struct Address {
    pub slot: Slot,
    pub bytes: usize,
}

/// Where each slot is, for one run.
pub struct Addresses<'a> {
    /// The inputs, then the outputs.
    pub buffers: &'a [u64],
    pub inputs: usize,
    pub scratch: u64,
    pub state: u64,
}

impl Addresses<'_> {
    pub fn of(&self, address: Address) -> u64 {
        let start = match address.slot {
            Slot::Input(input) => self.buffers[input],
            Slot::Output(output) => self.buffers[self.inputs + output],
            Slot::Scratch(start) => self.scratch + start as u64,
            Slot::State => self.state,
        };
        start + address.bytes as u64
    }
}

#[derive(Clone, Debug)]
pub struct View {
    pub slot: Slot,
    pub dtype: DType,
    pub layout: Layout,
}

impl View {
    pub fn new(slot: Slot, spec: &Spec) -> Self {
        Self { slot, dtype: spec.dtype, layout: spec.layout.clone() }
    }

    /// Another view of the same buffer.
    pub fn with(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    pub fn spec(&self) -> Spec {
        Spec { dtype: self.dtype, layout: self.layout.clone() }
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    /// Where the first element is.
    pub fn address(&self) -> Address {
        Address { slot: self.slot, bytes: self.layout.offset * self.dtype.size() }
    }

    /// The elements that it reaches, of which a broadcast dimension adds none.
    pub fn stored(&self) -> usize {
        self.layout.dims().filter(|&(_, stride)| stride != 0).map(|(size, _)| size).product()
    }

    /// Swaps the last two dimensions.
    pub fn transposed(&self) -> Self {
        let mut layout = self.layout.clone();
        let rank = self.layout.rank();
        layout.shape.swap(rank - 2, rank - 1);
        layout.strides.swap(rank - 2, rank - 1);
        self.with(layout)
    }
}

/// The elements in the widest load, which is 16 bytes; but at most 8, to spare registers.
pub fn full_width(dtype: DType) -> usize {
    (16 / dtype.size()).min(8)
}

/// Whether every run of `width` elements along `dim` is one aligned load.
pub fn is_packed(layout: &Layout, dim: usize, width: usize) -> bool {
    let aligned = |(other, (size, stride)): (usize, (usize, isize))| {
        if other == dim {
            stride == 1
        } else {
            size == 1 || stride.unsigned_abs().is_multiple_of(width)
        }
    };
    layout.offset.is_multiple_of(width) && layout.dims().enumerate().all(aligned)
}

/// How many elements a thread can take along the innermost dimension of the first view, if it
/// needs the `packed` views in one load each, and the `uniform` layouts not to change.
pub fn common_width(packed: &[&View], uniform: &[&Layout]) -> usize {
    let first = &packed[0].layout;
    let width = full_width(packed[0].dtype);
    let fits = |dim: usize| {
        first.shape[dim].is_multiple_of(width)
            && packed.iter().all(|view| is_packed(&view.layout, dim, width))
            && uniform.iter().all(|layout| layout.strides[dim] == 0)
    };
    let innermost = first.order().into_iter().rfind(|&dim| first.shape[dim] > 1);
    if innermost.is_some_and(fits) { width } else { 1 }
}

/// A layout that stays at position 0 of `dims`, which the kernel steps through by itself.
pub fn pinned(layout: &Layout, dims: &[usize]) -> Layout {
    let mut layout = layout.clone();
    for &dim in dims.iter() {
        layout.strides[dim] = 0;
    }
    layout
}

/// A layout whose address is the position along `dim`.
pub fn position(shape: &[usize], dim: usize) -> Layout {
    let strides = (0..shape.len()).map(|other| isize::from(other == dim)).collect();
    Layout { shape: shape.into(), strides, offset: 0 }
}

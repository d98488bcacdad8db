//! What one call runs: dispatches and copies, between numbered slots that stand for buffers.

use rushlight_kernel::{Call, DType, Error, Layout, Result, Spec};
use rushlight_render::Space;

use crate::abilities::Abilities;
use crate::shader::ShaderSource;

/// Shaders count in 32 bits, and add two such counts without overflow.
pub const MOST_ELEMENTS: usize = (1 << 31) - 1;

/// A call's inputs, then its outputs, then its scratch buffers.
pub type Slot = usize;

pub struct Plan {
    pub abilities: Abilities,
    /// The bytes of each slot.
    pub sizes: Vec<usize>,
    pub steps: Vec<Command>,
}

pub enum Command<Shader = ShaderSource> {
    Dispatch { shader: Shader, pages: Vec<Page>, grids: Vec<Grid> },
    Copy { from: (Slot, usize), to: (Slot, usize), bytes: usize },
}

/// Some of a kernel's workgroups, which are dispatched together.
pub struct Grid {
    pub params: Vec<u32>,
    pub groups: u32,
    /// Roughly how many instructions its threads run in all.
    pub work: u64,
}

/// The part of a slot's buffer that one binding covers.
#[derive(Clone, Copy)]
pub struct Page {
    pub slot: Slot,
    pub number: usize,
}

/// An array in a slot.
#[derive(Clone, Debug)]
pub struct Operand {
    pub slot: Slot,
    pub dtype: DType,
    pub layout: Layout,
}

/// An operand as a kernel indexes it: each axis runs through some dimensions in row-major order.
#[derive(Clone)]
pub struct View {
    pub slot: Slot,
    pub dtype: DType,
    pub offset: usize,
    pub axes: Vec<Space>,
}

/// The dimensions that make up each axis of a view.
pub type Axes<'a> = &'a [&'a [usize]];

impl Plan {
    /// An empty plan, and the call's inputs and outputs. An overwritten input has its output's slot.
    pub fn new(call: &Call, abilities: Abilities) -> Result<(Self, Vec<Operand>, Vec<Operand>)> {
        let mut plan = Self { abilities, sizes: Vec::new(), steps: Vec::new() };
        let specs = call.inputs.iter().chain(call.outputs);
        let mut inputs =
            specs.map(|spec| plan.add_slot(spec.clone())).collect::<Result<Vec<_>>>()?;
        let outputs = inputs.split_off(call.inputs.len());
        for &(input, output) in call.in_place.iter() {
            inputs[input].slot = outputs[output].slot;
        }
        Ok((plan, inputs, outputs))
    }

    /// A contiguous array that lasts for one run.
    pub fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Result<Operand> {
        self.add_slot(Spec::contiguous(dtype, shape))
    }

    fn add_slot(&mut self, spec: Spec) -> Result<Operand> {
        check_reach(&spec.layout)?;
        self.sizes.push(spec.bytes().next_multiple_of(4));
        Ok(Operand { slot: self.sizes.len() - 1, dtype: spec.dtype, layout: spec.layout })
    }
}

/// Refuses a layout whose elements or addresses cannot be counted in a shader.
pub fn check_reach(layout: &Layout) -> Result<()> {
    let numel = layout.shape.iter().fold(1, |count: usize, &size| count.saturating_mul(size));
    match numel.max(layout.extent()) {
        ..=MOST_ELEMENTS => Ok(()),
        count => Err(Error::Unsupported(format!(
            "a tensor spans {count} elements, and the limit on wgpu is {MOST_ELEMENTS}"
        ))),
    }
}

impl Operand {
    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    pub fn view(&self, axes: Axes) -> View {
        let axes = axes.iter().map(|dims| Space::new(&[&self.layout], dims.iter().copied()));
        View {
            slot: self.slot,
            dtype: self.dtype,
            offset: self.layout.offset,
            axes: axes.collect(),
        }
    }

    /// The view with an axis for each dimension.
    pub fn whole(&self) -> View {
        let dims: Vec<_> = (0..self.layout.rank()).collect();
        self.view(&dims.chunks(1).collect::<Vec<_>>())
    }

    /// The dimensions other than `dim`, from outermost in memory to innermost.
    pub fn beside(&self, dim: usize) -> Vec<usize> {
        self.layout.order().into_iter().filter(|&other| other != dim).collect()
    }
}

impl View {
    /// Adds a last axis, of `size` positions that lie `stride` apart.
    pub fn and_axis(mut self, size: usize, stride: isize) -> Self {
        self.axes.push(Space { sizes: [size][..].into(), strides: vec![[stride][..].into()] });
        self
    }

    pub fn size(&self, axis: usize) -> usize {
        self.axes[axis].numel()
    }

    /// Whether the four elements of each quad along `axis` are evenly spaced in memory.
    pub fn has_whole_quads(&self, axis: usize) -> bool {
        let space = &self.axes[axis];
        space.sizes[space.rank() - 1].is_multiple_of(4)
    }

    /// Whether each quad along `axis` fills four addresses that start at a multiple of four.
    pub fn has_packed_quads(&self, axis: usize) -> bool {
        let strides = self.axes.iter().flat_map(|space| &space.strides[0]);
        self.has_whole_quads(axis)
            && self.axes[axis].inner_stride(0) == 1
            && self.offset.is_multiple_of(4)
            && strides.filter(|&stride| stride % 4 != 0).count() == 1
    }

    /// Whether neighbours along `axis` lie nearer in memory than those along `other`. Threads
    /// that are numbered along the nearer axis share their reads.
    pub fn nearer(&self, axis: usize, other: usize) -> bool {
        let distance = |axis: usize| match self.axes[axis].inner_stride(0).unsigned_abs() {
            0 => usize::MAX,
            stride => stride,
        };
        distance(axis) <= distance(other)
    }
}

//! The weight as panels. Its terms are ordered by tap and then by channel, as a window's bytes lie
//! in a channels-last image, and each lane holds four consecutive terms of one column.

use core::ops::Range;

use rushlight_kernel::Layout;

use super::tile::{Dot, Kernels, MAX_WIDTH, Panel, STEP};

/// Packs some columns of the weight at an address, which make one panel, into the memory given.
///
/// # Safety
/// The weight has those columns, and that memory is aligned to a vector and has their bytes.
pub(super) type Pack = unsafe fn(&Weight, *const u8, Range<usize>, *mut u8);

/// Where a weight's bytes lie, and where they go once packed.
pub(super) struct Weight {
    pub kernels: &'static Kernels,
    pub groups: usize,
    /// The columns of one group.
    pub columns: usize,
    offset: usize,
    column_stride: isize,
    /// The size and stride of the window's height, of its width, and of the channels.
    terms: [(usize, isize); 3],
}

impl Weight {
    /// From `[k, n]`.
    pub fn of_matrix(layout: &Layout, kernels: &'static Kernels) -> Self {
        Self {
            kernels,
            groups: 1,
            columns: layout.shape[1],
            offset: layout.offset,
            column_stride: layout.strides[1],
            terms: [(1, 0), (1, 0), (layout.shape[0], layout.strides[0])],
        }
    }

    /// From `[outputs, inputs, kh, kw]`.
    pub fn of_filters(layout: &Layout, groups: usize, kernels: &'static Kernels) -> Self {
        Self {
            kernels,
            groups,
            columns: layout.shape[0] / groups,
            offset: layout.offset,
            column_stride: layout.strides[0],
            terms: [2, 3, 1].map(|dim| (layout.shape[dim], layout.strides[dim])),
        }
    }

    /// Tells this packing of this view from any other form of the buffer.
    pub fn key(&self) -> [isize; 12] {
        let Kernels { lanes, width, .. } = *self.kernels;
        let sizes = [lanes, width, self.groups, self.columns, self.offset].map(usize::cast_signed);
        let terms = self.terms.into_iter().flat_map(|(size, stride)| [size as isize, stride]);
        let mut numbers = sizes.into_iter().chain(terms);
        core::array::from_fn(|_| numbers.next().unwrap_or(self.column_stride))
    }

    /// The steps in one sum.
    pub fn steps(&self) -> usize {
        self.terms.iter().map(|(size, _)| size).product::<usize>().div_ceil(STEP)
    }

    /// The bytes of so many packed columns.
    pub fn bytes(&self, columns: usize) -> usize {
        columns.next_multiple_of(self.kernels.lanes) * (self.steps() + 1) * STEP
    }

    /// Where a panel that starts at `column` of `group` lies, once the whole weight is packed.
    pub fn position(&self, group: usize, column: usize) -> usize {
        group * self.bytes(self.columns) + self.bytes(column)
    }

    /// Cuts `columns` into those of each panel.
    pub fn panels(&self, columns: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let width = self.kernels.width;
        let end = columns.end;
        columns.step_by(width).map(move |first| first..end.min(first + width))
    }

    /// The panel of so many `columns` at `start`.
    pub fn panel(&self, start: *const u8, columns: usize) -> Panel {
        Panel { start, vectors: columns.div_ceil(self.kernels.lanes), steps: self.steps() }
    }

    /// Packs `columns` of one group, from the buffer at `address`.
    ///
    /// # Safety
    /// The buffer holds this weight. `to` is aligned to a vector, and has the columns' bytes.
    pub unsafe fn pack(&self, address: usize, group: usize, columns: Range<usize>, to: *mut u8) {
        let first = (group * self.columns) as isize * self.column_stride;
        let start = ((address + self.offset) as *const u8).wrapping_offset(first);
        for panel in self.panels(columns.clone()) {
            let to = to.wrapping_add(self.bytes(panel.start - columns.start));
            // SAFETY: the panel is part of what the caller vouches for.
            unsafe { (self.kernels.pack)(self, start, panel, to) };
        }
    }

    /// The offset of each term of a column.
    #[inline(always)]
    fn offsets(&self) -> impl Iterator<Item = isize> {
        let along = |(size, stride): (usize, isize)| (0..size as isize).map(move |at| at * stride);
        let [down, across, channels] = self.terms;
        let taps = along(down).flat_map(move |line| along(across).map(move |tap| line + tap));
        taps.flat_map(move |tap| along(channels).map(move |channel| tap + channel))
    }
}

pub(super) unsafe fn pack<D: Dot>(
    weight: &Weight,
    start: *const u8,
    columns: Range<usize>,
    to: *mut u8,
) {
    let count = columns.len();
    let stride = weight.column_stride;
    let vectors = count.div_ceil(D::LANES);
    let first = start.wrapping_offset(columns.start as isize * stride);
    D::enter(
        #[inline(always)]
        move || {
            let width = D::LANES * D::VECTORS;
            let mut offsets = weight.offsets();
            let mut totals = [0i32; MAX_WIDTH];
            for step in 0..weight.steps() {
                // Terms and columns past the last are zero.
                let mut words = [0u32; MAX_WIDTH];
                for (place, offset) in offsets.by_ref().take(STEP).enumerate() {
                    let row = first.wrapping_offset(offset);
                    let mut bytes = [0; MAX_WIDTH];
                    if stride == 1 && count == width {
                        // SAFETY: these columns are adjacent, and are the weight's.
                        unsafe { row.copy_to_nonoverlapping(bytes.as_mut_ptr(), width) };
                    } else {
                        for (column, byte) in bytes[..count].iter_mut().enumerate() {
                            // SAFETY: the weight has this term of this column.
                            *byte = unsafe { *row.offset(column as isize * stride) };
                        }
                    }
                    for column in 0..width {
                        words[column] |= (u32::from(bytes[column]) << (8 * place)).to_le();
                        totals[column] += i32::from(bytes[column].cast_signed());
                    }
                }
                // SAFETY: the panel has a row of whole vectors for the totals and for each step.
                unsafe { store::<D>(words.as_ptr(), to, vectors, step + 1) };
            }
            // SAFETY: likewise.
            unsafe { store::<D>(totals.as_ptr().cast(), to, vectors, 0) };
        },
    );
}

/// Copies so many `vectors` to one `row` of a panel.
#[inline(always)]
unsafe fn store<D: Dot>(from: *const u32, panel: *mut u8, vectors: usize, row: usize) {
    for vector in (0..D::VECTORS).take_while(|&vector| vector < vectors) {
        // SAFETY: the caller has these vectors, and room for them.
        unsafe {
            let lanes = from.cast::<D::Lanes>().add(vector).read_unaligned();
            *panel.cast::<D::Lanes>().add(row * vectors + vector) = lanes;
        }
    }
}

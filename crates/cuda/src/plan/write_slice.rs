//! Write-slice, as maps into views of the output. Regions that are known not to overlap, as in a
//! concatenation or the gradient of a split, go in one launch and need no background.

use std::ops::Range;

use rushlight_kernel::op::{Background, Shift, WriteSlice};
use rushlight_kernel::program::Builder;
use rushlight_kernel::{DType, Layout, Map, Result};
use rushlight_render::Space;

use super::kernel::kernel;
use super::{Planner, View};

impl Planner<'_> {
    pub(super) fn write_slice(
        &mut self,
        write: &WriteSlice,
        inputs: &[View],
        y: &View,
    ) -> Result<()> {
        let pieces = &inputs[usize::from(write.background == Background::Input)..];
        let apart = write.shift.is_none() && are_apart(&write.regions, &y.layout);
        let written: usize = write.regions.iter().map(Layout::numel).sum();
        let covered = apart && written == y.layout.numel();
        let add = write.add && !(apart && write.background != Background::Input);
        match write.background {
            Background::Input if add || !covered => self.start_from(&inputs[0], y)?,
            Background::Zeros if !covered => self.clear(y)?,
            Background::Covered if add => self.clear(y)?,
            _ => {}
        }

        let regions: Vec<_> = write.regions.iter().map(|region| y.with(region.clone())).collect();
        if let Some(shift) = write.shift {
            let amount = &pieces[regions.len()];
            let mut pairs = pieces.iter().zip(&regions);
            return pairs
                .try_for_each(|(piece, to)| self.write_shifted(shift, amount, add, piece, to));
        }
        let builder = Builder::default();
        let piece = builder.input(y.dtype);
        let map: Map =
            builder.finish([if add { builder.input(y.dtype) + piece } else { piece }]).into();
        let together = if apart { regions.len().max(1) } else { 1 };
        for (pieces, regions) in pieces.chunks(together).zip(regions.chunks(together)) {
            let operands = |(piece, region)| [piece, region].into_iter().take(map.program.inputs);
            let inputs: Vec<View> =
                pieces.iter().zip(regions).flat_map(operands).cloned().collect();
            self.map(&map, &inputs, regions)?;
        }
        Ok(())
    }

    fn write_shifted(
        &mut self,
        shift: Shift,
        amount: &View,
        add: bool,
        piece: &View,
        to: &View,
    ) -> Result<()> {
        let space = Space::in_memory_order(&[&to.layout, &piece.layout]);
        let mut kernel = kernel!(self, ["write_shifted"]);
        kernel.alias("T", to.dtype);
        kernel.args.pointer("y", to).pointer("piece", piece).pointer("shift", amount);
        kernel.args.scalar("size", shift.size, DType::I64).count("stride", shift.stride);
        kernel.args.walk("walk", &space).flag("add", add);
        // Even an empty piece has its shift checked.
        self.launch(kernel, space.numel().max(1))
    }
}

/// Whether the regions of the dense `whole` are sure not to overlap: their boxes do not, taken in
/// order along some one dimension.
fn are_apart(regions: &[Layout], whole: &Layout) -> bool {
    let regions: Vec<_> = regions.iter().filter(|region| region.numel() > 0).collect();
    let boxes: Option<Vec<_>> = regions.iter().map(|region| bounds(region, whole)).collect();
    let apart_along = |boxes: &[Vec<Range<isize>>], dim: usize| {
        let mut ranges: Vec<_> = boxes.iter().map(|bounds| &bounds[dim]).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.windows(2).all(|pair| pair[0].end <= pair[1].start)
    };
    regions.len() < 2
        || boxes.is_some_and(|boxes| (0..whole.rank()).any(|dim| apart_along(&boxes, dim)))
}

/// The coordinates in `whole` that a region lies within, unless it wraps around a dimension.
fn bounds(region: &Layout, whole: &Layout) -> Option<Vec<Range<isize>>> {
    let start = |(size, stride): (usize, isize)| match size {
        1 => 0,
        _ => region.offset as isize / stride % size as isize,
    };
    let mut bounds: Vec<_> = whole.dims().map(start).map(|at| at..at + 1).collect();
    for (size, stride) in region.dims().filter(|&(size, _)| size > 1) {
        let divides = |&dim: &usize| whole.shape[dim] > 1 && stride % whole.strides[dim] == 0;
        let dim = (0..whole.rank()).filter(divides).max_by_key(|&dim| whole.strides[dim])?;
        let reach = (size as isize - 1) * (stride / whole.strides[dim]);
        bounds[dim] = bounds[dim].start + reach.min(0)..bounds[dim].end + reach.max(0);
    }
    let inside =
        |(range, &size): (&Range<isize>, &usize)| range.start >= 0 && range.end <= size as isize;
    bounds.iter().zip(&whole.shape).all(inside).then_some(bounds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_heads_of_a_split_projection_are_apart_and_overlapping_slices_are_not() {
        let whole = Layout::contiguous(&[2, 5, 24]);
        let heads = |start| {
            let part = whole.slice(2, start, 8, 1).reshape(&[2, 5, 2, 4]).expect("a view");
            part.permute(&[0, 2, 1, 3])
        };
        assert!(are_apart(&[heads(16), heads(0), heads(8).flip(3)], &whole));
        assert!(!are_apart(&[heads(0), heads(7)], &whole));

        // The first wraps around a row, so that its box would miss where it meets the second.
        let flat = Layout::contiguous(&[240]);
        assert!(!are_apart(&[flat.slice(0, 20, 8, 1), flat.slice(0, 24, 2, 1)], &whole));
    }
}

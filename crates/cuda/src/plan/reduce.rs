//! Reductions and scans: how to deal their elements out to threads so that the device is full and
//! neighbouring threads read neighbouring memory.

use rushlight_kernel::{Map, Reduction, Result, Shape};
use rushlight_render::Space;

use super::element::{Accesses, Element};
use super::fields::Fields;
use super::kernel::{THREADS, kernel};
use super::{Planner, View};

/// The size of the largest `Total` in `kernels/combine.cu`.
const TOTAL_BYTES: usize = 16;
/// The length of `State::tickets` in `kernels/types.cu`.
pub const TICKETS: usize = 1024;
/// The blocks that one multiprocessor should have, to hide the wait for memory.
const BLOCKS_EACH: usize = 8;

impl Planner<'_> {
    pub(super) fn reduce(
        &mut self,
        reduction: Reduction,
        map: &Map,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let element = Element::new(map);
        let shape = inputs[0].shape();
        let kept_shape = outputs[outputs.len() - 1].shape();
        let stored = outputs.iter().take_while(|y| y.shape() != kept_shape).count();
        let spread: Vec<_> = outputs.iter().map(|y| y.with(y.layout.expand(shape))).collect();
        let views = element.views(inputs, &spread);
        let layouts = element.layouts(&views);

        // Follow the input that has the most to read.
        let lead =
            &inputs.iter().rev().max_by_key(|view| view.stored()).unwrap_or(&inputs[0]).layout;
        let order = lead.order();
        let is_kept = |dim: &usize| shape[*dim] == kept_shape[*dim];
        let along_kept = order.iter().rfind(|&&dim| shape[dim] > 1).is_some_and(is_kept);
        let mut reduced: Shape = order.iter().copied().filter(|dim| !is_kept(dim)).collect();
        if reduction.gives_position() {
            reduced.sort_unstable();
        }
        let kept = Space::new(&layouts, order.iter().copied().filter(is_kept));
        let reduced = Space::new(&layouts, reduced);

        let (inner, outer) = if along_kept { (&kept, &reduced) } else { (&reduced, &kept) };
        let mut accesses = element.accesses(&views, inner, Some(outer));
        if along_kept && !kept.numel().is_multiple_of(accesses.width) {
            accesses = Accesses::single(views.len());
        }
        let (kept_width, reduced_width) =
            if along_kept { (accesses.width, 1) } else { (1, accesses.width) };
        let points = kept.numel() / kept_width;
        let runs = reduced.numel().div_ceil(reduced_width);

        // Enough neighbours to fill a 128-byte line. More would leave fewer lanes to merge parts.
        let neighbours = points.next_power_of_two().min(if kept_width > 1 { 8 } else { 32 });
        let most_lanes = if along_kept { THREADS / neighbours } else { THREADS };
        let lanes = runs.div_ceil(4).next_power_of_two().min(most_lanes);
        let groups = points.div_ceil(THREADS / lanes);
        let most_splits = (self.target.processors * BLOCKS_EACH).min(TICKETS) / groups;
        let splits = most_splits.min(runs / (lanes * 8)).max(1);
        let parts = if splits > 1 { groups * (THREADS / lanes) * splits * kept_width } else { 0 };
        let parts = self.scratch_bytes(parts * (outputs.len() - stored) * TOTAL_BYTES);

        let mut operands = Fields::new(self.wide);
        element.add_operands(&mut operands, &views);
        let mut kernel = kernel!(self, ["reduce"]);
        kernel.width(accesses.width).constant("ALONG_KEPT", along_kept);
        kernel.constant("REDUCTION", format_args!("{reduction:?}"));
        kernel.source.generated += &operands.definition("Operands");
        kernel.functions = element.functions(&accesses, stored);
        element.add_constants(&mut kernel.args);
        kernel.args.nested("Operands", "operands", &[operands]).pointer("parts", &parts);
        kernel.args.walk("kept", &kept).walk("reduced", &reduced);
        kernel.args.count("lanes", lanes).count("splits", splits);
        self.launch(kernel, groups * splits * THREADS)
    }

    pub(super) fn scan(
        &mut self,
        reduction: Reduction,
        dim: usize,
        x: &View,
        y: &View,
    ) -> Result<()> {
        let others = x.layout.order().into_iter().filter(|&other| other != dim);
        let lines = Space::new(&[&x.layout, &y.layout], others);
        let length = x.shape()[dim];
        let side_by_side = x.layout.strides[dim].abs() == 1 || lines.numel() < 32;
        let lanes = if length >= 16 && side_by_side { 32 } else { 1 };

        // Segments fill the device, and keep any one running total short.
        let threads = self.target.processors * BLOCKS_EACH * THREADS;
        let wanted = (threads / (lanes * lines.numel())).max(length / (lanes * 4096));
        let segments = wanted.min(length / (lanes * 32)).clamp(1, 256 * lanes.min(8));
        let segment_length = length.div_ceil(segments).next_multiple_of(lanes);
        let segments = length.div_ceil(segment_length);
        let units = lines.numel() * segments;
        let totals = self.scratch_bytes(if segments > 1 { units * TOTAL_BYTES } else { 0 });

        for summarise in [true, false].into_iter().skip(usize::from(segments == 1)) {
            let mut kernel = kernel!(self, ["scan"]);
            kernel.alias("T", x.dtype).alias("Y", y.dtype).constant("LANES", lanes);
            kernel.constant("REDUCTION", format_args!("{reduction:?}"));
            kernel.args.line("x", x, dim).line("y", y, dim).pointer("totals", &totals);
            kernel.args.walk("lines", &lines).count("length", length);
            kernel.args.count("segments", segments).count("segment_length", segment_length);
            kernel.args.flag("summarise", summarise);
            self.launch(kernel, units * lanes)?;
        }
        Ok(())
    }
}

//! The kernels that move elements along one dimension: gather, scatter, sort and fold.

use rushlight_kernel::{DType, Layout, Reduction, Result};
use rushlight_render::Space;

use super::kernel::kernel;
use super::view::{common_width, pinned, position};
use super::{Planner, View};

/// Lines this short are searched, where longer ones are sorted or merged.
const SHORT_LINE: usize = 32;
/// A scatter along a line this long first totals each chunk that holds one index alone.
const LONG_LINE: usize = 1024;
const CHUNK: usize = 64;
/// The runs that each later pass of a sort merges into one.
const FAN: usize = 4;

impl Planner<'_> {
    pub(super) fn gather(
        &mut self,
        dim: usize,
        source: &View,
        index: &View,
        y: &View,
    ) -> Result<()> {
        let start = pinned(&source.layout, &[dim]);
        let space = Space::in_memory_order(&[&y.layout, &start, &index.layout]);
        let along = position(y.shape(), dim);
        let width = common_width(&[y, source], &[&index.layout, &along]);
        let mut kernel = kernel!(self, ["gather"]);
        kernel.alias("T", y.dtype).width(width);
        kernel.args.pointer("y", y).line("source", source, dim).pointer("index", index);
        kernel.args.scalar("size", source.shape()[dim], DType::I64).walk("walk", &space);
        self.launch(kernel, space.numel() / width)
    }

    pub(super) fn scatter(
        &mut self,
        dim: usize,
        reduction: Option<Reduction>,
        inputs: &[View],
        y: &View,
    ) -> Result<()> {
        let base = &inputs[0];
        let index = &inputs[1];
        let source = &inputs[2];
        self.start_from(base, y)?;
        let shape = source.shape();
        let length = source.shape()[dim];
        if shape.contains(&0) {
            return Ok(());
        }
        let [index, origins] = if length > SHORT_LINE {
            self.sorted_lines(dim, index)?
        } else {
            [index.clone(), index.clone()]
        };

        let chunks = if length >= LONG_LINE { length / CHUNK } else { 0 };
        let mut chunked = source.layout.shape.clone();
        chunked[dim] = chunks;
        let totals = self.scratch(y.dtype.widened(), source.layout.dense_like(&chunked));
        let width = common_width(&[source, y], &[&index.layout, &position(shape, dim)]);
        for (summarises, shape) in [(true, &chunked[..]), (false, shape)] {
            let start =
                |view: &View| Layout { shape: shape.into(), ..pinned(&view.layout, &[dim]) };
            let mut layouts = Vec::from([source, y, &index, &totals].map(start));
            layouts.push(position(shape, dim));
            let space = Space::new(&Vec::from_iter(&layouts), source.layout.order());
            let mut kernel = kernel!(self, ["scatter"]);
            kernel.alias("T", y.dtype).width(width).constant("SORTED", length > SHORT_LINE);
            kernel.constant("CHUNK", CHUNK).constant("SUMMARISES", summarises);
            kernel
                .constant("REDUCTION", reduction.map_or("Overwrite".into(), |r| format!("{r:?}")));
            kernel.args.line("source", source, dim).line("y", y, dim).line("index", &index, dim);
            kernel.args.line("totals", &totals, dim).count("summarised", chunks * CHUNK);
            kernel.args.pointer("origins", &origins).walk("walk", &space).count("length", length);
            kernel.args.scalar("size", y.shape()[dim], DType::I64);
            self.launch(kernel, space.numel() / width)?;
        }
        Ok(())
    }

    /// The indices in order along `dim`, and where each came from. A line that is broadcast, as
    /// in an embedding's gradient, is sorted once.
    fn sorted_lines(&mut self, dim: usize, index: &View) -> Result<[View; 2]> {
        let mut distinct = index.layout.clone();
        for other in (0..distinct.rank()).filter(|&other| other != dim) {
            if distinct.strides[other] == 0 {
                distinct.shape[other] = 1;
            }
        }
        let layout = distinct.dense_like(&distinct.shape);
        let sorted = [(); 2].map(|()| self.scratch(DType::I64, layout.clone()));
        self.sort(dim, false, &index.with(distinct), &sorted)?;
        Ok(sorted.map(|view| view.with(layout.expand(index.shape()))))
    }

    pub(super) fn sort(
        &mut self,
        dim: usize,
        descending: bool,
        x: &View,
        outputs: &[View],
    ) -> Result<()> {
        let length = x.shape()[dim];
        let merged =
            |&(run, fan): &(usize, usize)| (run * fan < length).then_some((run * fan, FAN));
        let passes: Vec<_> = std::iter::successors(Some((1, SHORT_LINE)), merged).collect();
        let spare = |y: &View| self.scratch(y.dtype, y.layout.clone());
        let spares: Vec<_> =
            if passes.len() > 1 { outputs.iter().map(spare).collect() } else { Vec::new() };

        // The first pass reads no positions.
        let mut from = [x, &outputs[1]];
        for (pass, &(run, fan)) in passes.iter().enumerate() {
            let to = if (passes.len() - pass) % 2 == 1 { outputs } else { &spares };
            let starts =
                [from[0], from[1], &to[0], &to[1]].map(|view| pinned(&view.layout, &[dim]));
            let along = position(x.shape(), dim);
            let layouts: Vec<&Layout> = starts.iter().chain([&along]).collect();
            let space = Space::new(&layouts, from[0].layout.order());
            let mut kernel = kernel!(self, ["sort"]);
            kernel.alias("T", x.dtype);
            kernel.args.line("values", from[0], dim).line("positions", from[1], dim);
            kernel.args.line("new_values", &to[0], dim).line("new_positions", &to[1], dim);
            kernel.args.walk("walk", &space).count("length", length);
            kernel.args.count("run", run).count("fan", fan).flag("descending", descending);
            self.launch(kernel, space.numel())?;
            from = [&to[0], &to[1]];
        }
        Ok(())
    }

    pub(super) fn fold(
        &mut self,
        dim: usize,
        step: usize,
        dilation: usize,
        x: &View,
        y: &View,
    ) -> Result<()> {
        let within = x.layout.rank() - 1;
        let along = position(y.shape(), dim);
        let space = Space::in_memory_order(&[&y.layout, &pinned(&x.layout, &[dim]), &along]);
        let width = common_width(&[y, x], &[&along]);
        let mut kernel = kernel!(self, ["fold"]);
        kernel.alias("T", y.dtype).width(width);
        kernel.args.pointer("x", x).pointer("y", y).walk("walk", &space);
        kernel.args.count("windows", x.shape()[dim]).stride("window_step", x.layout.strides[dim]);
        kernel
            .args
            .count("size", x.shape()[within])
            .stride("within_step", x.layout.strides[within]);
        kernel.args.divisor("step", step).count("dilation", dilation);
        self.launch(kernel, space.numel() / width)
    }
}

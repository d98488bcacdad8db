//! The row kernel: how its rows are dealt out to threads, and where its sums over rows are taken.

use rushlight_kernel::program::Builder;
use rushlight_kernel::row::{Per, Stages};
use rushlight_kernel::{Layout, Reduction, Result, Row};
use rushlight_render::{Space, column_terms, inlined};

use super::kernel::{THREADS, kernel};
use super::row_source::RowSource;
use super::view::{full_width, is_packed};
use super::{Planner, View, declined};

/// The runs of a row that a thread takes, unless the row is longer than a block can hold so.
const RUNS: usize = 4;
/// The blocks on each multiprocessor, where blocks sum over rows. Each leaves a part to be added.
const SUMMING_BLOCKS: usize = 4;
/// The most rows that a thread sums one after another, which bounds the rounding error.
const SERIAL_ROWS: usize = 128;

impl Planner<'_> {
    pub(super) fn row(&mut self, row: &Row, inputs: &[View], outputs: &[View]) -> Result<()> {
        let stages = row.stages(&inputs.iter().map(View::spec).collect::<Vec<_>>());
        let shape = inputs[0].shape();
        let last = inputs[0].layout.rank() - 1;
        let whole =
            |view: &View, per: Per| view.with(per.aligned(&view.layout, last + 1).expand(shape));
        let inputs: Vec<_> =
            inputs.iter().enumerate().map(|(i, x)| whole(x, row.input(i))).collect();
        let spread = outputs.iter().enumerate().map(|(i, y)| whole(y, row.output(i)));
        let views: Vec<_> = inputs.iter().cloned().chain(spread).collect();
        let counters = inlined(&stages, [], None).counters;
        let layouts: Vec<_> = views.iter().map(|view| &view.layout).chain(&counters).collect();
        let rows = Space::new(&layouts, 0..last);
        let columns = Space::new(&layouts, [last]);

        let (width, accesses) = accesses(&views, last);
        // A few runs to a thread; but when rows are few, all the threads that a row can use.
        let runs_each = if rows.numel() < self.target.processors { 1 } else { RUNS };
        let lanes = shape[last].div_ceil(width * runs_each).next_power_of_two().min(THREADS);
        let held = shape[last] <= lanes * width * RUNS;

        let sums: Vec<_> = (0..outputs.len()).filter(|&i| row.output(i) == Per::Column).collect();
        let one_batch = sums.iter().all(|&i| outputs[i].layout.rank() == 1);
        let in_pass = if held && one_batch { &sums[..] } else { &[] };
        if row.summed.is_some() && in_pass.is_empty() {
            return Err(declined("sum of a result", "over rows that are long or in batches"));
        }
        let mut blocks = rows.numel().div_ceil(THREADS / lanes);
        if !in_pass.is_empty() {
            let enough = blocks.min(self.target.processors * SUMMING_BLOCKS);
            blocks = enough.max(blocks.div_ceil(SERIAL_ROWS));
        }
        let parts = Layout::contiguous(&[blocks, in_pass.len(), shape[last]]);
        let parts = self.scratch(stages.dtype(), parts);

        let mut kernel = kernel!(self, ["row"]);
        kernel.alias("W", stages.dtype()).width(width).constant("RUNS", RUNS);
        kernel.constant("HELD", held).constant("SUMS", in_pass.len());
        kernel.args.walk("rows", &rows).walk("columns", &columns).pointer("parts", &parts);
        kernel.args.count("lanes", lanes).count("blocks", blocks);
        let source = RowSource::new(&stages, &views, &accesses, &counters, &mut kernel.args);
        kernel.functions = source.functions(row, in_pass);
        self.launch(kernel, blocks * THREADS)?;

        let aligned =
            |&i: &usize| outputs[i].with(Per::Column.aligned(&outputs[i].layout, last + 1));
        if !in_pass.is_empty() {
            self.add_parts(&parts, sums.iter().map(|&i| &outputs[i]))
        } else if !sums.is_empty() {
            self.sum_rows(&stages, &sums, &inputs, &sums.iter().map(aligned).collect::<Vec<_>>())
        } else {
            Ok(())
        }
    }

    /// Adds up `[blocks, sums, columns]`, into an output for each sum.
    fn add_parts<'v>(&mut self, parts: &View, sums: impl Iterator<Item = &'v View>) -> Result<()> {
        let outputs: Vec<_> = sums.map(|y| y.with(Per::Column.aligned(&y.layout, 3))).collect();
        let part = |sum: usize| parts.with(parts.layout.slice(1, sum, 1, 1));
        let inputs: Vec<_> = (0..outputs.len()).map(part).collect();
        let builder = Builder::default();
        let terms = builder.finish(inputs.iter().map(|input| builder.input(input.dtype)));
        self.reduce(Reduction::Sum, &terms.into(), &inputs, &outputs)
    }

    /// Takes the results with these numbers in a pass of their own.
    fn sum_rows(
        &mut self,
        stages: &Stages,
        results: &[usize],
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let terms = column_terms(stages, results.iter().map(|&i| stages.results[i]), inputs.len());
        self.reduce(Reduction::Sum, &terms, inputs, outputs)
    }
}

/// The elements that a thread takes at a time, and how each view is then reached.
fn accesses(views: &[View], last: usize) -> (usize, Vec<&'static str>) {
    let varies = |view: &&View| view.layout.strides[last] != 0;
    let width = views.iter().filter(varies).map(|view| full_width(view.dtype)).min().unwrap_or(1);
    let packed = views.iter().filter(varies).all(|view| is_packed(&view.layout, last, width));
    if !packed || !views[0].shape()[last].is_multiple_of(width) {
        // For one element, all kinds of access are the same.
        return (1, vec!["Packed"; views.len()]);
    }
    (width, views.iter().map(|view| if varies(&view) { "Packed" } else { "Repeated" }).collect())
}

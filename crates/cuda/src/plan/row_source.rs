//! The generated part of the row kernel: a few lines for each stage, on the methods of `Row` in
//! `kernels/row.cu`. Value number 7 of the stages is `v7`, if there is one for each row.

use std::fmt::Write;

use rushlight_kernel::row::{Per, Stage, Stages, Value, Work};
use rushlight_kernel::{DType, Layout, Row};
use rushlight_render::{inlined, lift_constants, statements};

use super::View;
use super::dialect::{Cuda, stored, wide};
use super::fields::Fields;

/// Opens a pass over the row. `x` is a run of the formula's first operand.
const PASS: &str = "    row.each_run([&](const At& at, const Values& x, int run) {\n";

pub struct RowSource<'a> {
    stages: &'a Stages,
    /// The call's inputs and then its outputs, in the whole shape. The counters follow them in `At`.
    views: &'a [View],
    accesses: &'a [&'a str],
    counters: usize,
    args: &'a mut Fields,
    constants: usize,
    text: String,
}

impl<'a> RowSource<'a> {
    /// Adds the pointers and the counters' starts to `args`, as it will each constant.
    pub fn new(
        stages: &'a Stages,
        views: &'a [View],
        accesses: &'a [&'a str],
        counters: &[Layout],
        args: &'a mut Fields,
    ) -> Self {
        for (number, view) in views.iter().enumerate() {
            args.pointer(&format!("p{number}"), view);
        }
        for (number, counter) in counters.iter().enumerate() {
            args.scalar(&format!("c{number}"), counter.offset, DType::I64);
        }
        let counters = counters.len();
        let text = String::new();
        Self { stages, views, accesses, counters, args, constants: 0, text }
    }

    /// Defines `At`, `Values`, `operand` and `stages`. The outputs numbered in `sums` are summed
    /// over rows here; any others that are per column are left alone.
    pub fn functions(mut self, row: &Row, sums: &[usize]) -> String {
        let numbers = Vec::from_iter(0..self.stages.results.len());
        let [first, others, before] = row.split_outputs(&numbers);
        let having = |per: Per| {
            let outputs = first.iter().chain(others).copied();
            outputs.filter(|&output| row.output(output) == per).collect::<Vec<_>>()
        };
        let operands = self.views.len() + self.counters;
        _ = writeln!(self.text, "using At = Place<{operands}>;\nusing Values = Run<W, WIDTH>;");

        self.text += "DEVICE Values operand(const Args& a, const At& at, bool stores) {\n";
        let stages = self.stages;
        let operand = self.stages.operand;
        let results =
            |outputs: &[usize]| Vec::from_iter(outputs.iter().map(|&i| stages.results[i]));
        self.compute([results(before), vec![operand]].concat(), None);
        self.text += "    if (stores) {\n";
        self.store(before);
        _ = writeln!(self.text, "    }}\n    return y{};\n}}", before.len());

        self.text += "template <class R> DEVICE void stages(const Args& a, R& row) {\n";
        for stage in &stages.stages {
            self.stage(stage);
        }
        let elements = having(Per::Element);
        if !elements.is_empty() {
            self.text += PASS;
            self.compute([results(&elements), results(sums)].concat(), Some(operand));
            self.store(&elements);
            for sum in 0..sums.len() {
                self.accumulate(&format!("row.column_sums[{sum}][run]"), elements.len() + sum);
            }
            self.text += "    });\n";
        }
        for output in having(Per::Row) {
            let n = self.inputs() + output;
            let value = stages.results[output];
            let value = format!("narrow<{}>(v{value})", stored(self.views[n].dtype));
            _ = writeln!(
                self.text,
                "    if (row.leads()) a.p{n}[row.start.offset[{n}]] = {value};"
            );
        }
        self.text + "}\n"
    }

    fn inputs(&self) -> usize {
        self.views.len() - self.stages.results.len()
    }

    fn stage(&mut self, stage: &Stage) {
        let values = &self.stages.values;
        let held = Some(self.stages.operand);
        for value in stage.gives.clone().filter(|&value| values[value].1 == Per::Row) {
            _ = writeln!(self.text, "    {} v{value};", wide(values[value].0));
        }
        let first = stage.gives.start;
        match stage.work {
            Work::Map(_) if values[first].1 == Per::Element => {}
            Work::Map(_) => {
                self.text += "    {\n    const At& at = row.start;\n";
                self.compute(stage.gives.clone().collect(), held);
                for (n, value) in stage.gives.clone().enumerate() {
                    _ = writeln!(self.text, "    v{value} = y{n}[0];");
                }
                self.text += "    }\n";
            }
            Work::Sum(_) => {
                for value in stage.gives.clone() {
                    _ = writeln!(self.text, "    Values parts{value} = {{}};");
                }
                self.text += PASS;
                self.compute(stage.gives.clone().collect(), held);
                for (n, value) in stage.gives.clone().enumerate() {
                    self.accumulate(&format!("parts{value}"), n);
                }
                self.text += "    });\n";
                for value in stage.gives.clone() {
                    _ = writeln!(self.text, "    v{value} = row.total(parts{value});");
                }
            }
            Work::First => _ = writeln!(self.text, "    v{first} = row.element(0);"),
            Work::Pick => {
                _ = writeln!(self.text, "    v{first} = row.element(v{});", stage.reads[1])
            }
            Work::Exponentials => {
                _ = writeln!(self.text, "    row.exponentials(v{first}, v{});", first + 2);
            }
        }
    }

    /// Declares `y0`, `y1` and so on: the run of each wanted value that starts `at` some place.
    fn compute(&mut self, wanted: Vec<Value>, held: Option<Value>) {
        let (program, constants) = lift_constants(&inlined(self.stages, wanted, held).program);
        let inputs = self.inputs();
        let values = self.stages.values.len();
        let first_constant = self.constants;
        for constant in constants {
            self.args.scalar(&format!("k{}", self.constants), constant.value, constant.dtype);
            self.constants += 1;
        }
        let input = |n: usize| match n {
            _ if held == Some(n) => "x[i]".into(),
            _ if n < inputs => format!("widen(x{n}[i])"),
            _ if n < values => format!("v{n}"),
            _ => format!("a.k{}", first_constant + n - values),
        };
        let counter = |number: usize| {
            let n = self.views.len() + number;
            format!("add(a.c{number}, (i64)at.offset[{n}] + (i64)i * at.step[{n}])")
        };
        let body = statements(&Cuda, &program, input, counter);

        for n in (0..inputs).filter(|&n| held != Some(n) && program.reads(n)) {
            let access = self.accesses[n];
            let place = place(n);
            _ = writeln!(self.text, "    const auto x{n} = load<WIDTH, {access}>({place});");
        }
        let mut results = String::new();
        for (n, result) in body.results.iter().enumerate() {
            _ = writeln!(self.text, "    Run<{}, WIDTH> y{n};", wide(program.output_dtype(n)));
            _ = writeln!(results, "        y{n}[i] = {result};");
        }
        let body = body.text;
        _ = writeln!(
            self.text,
            "    UNROLL for (int i = 0; i < WIDTH; i++) {{\n{body}{results}    }}"
        );
    }

    /// Stores `y0`, `y1` and so on in these outputs.
    fn store(&mut self, outputs: &[usize]) {
        for (result, output) in outputs.iter().enumerate() {
            let place = place(self.inputs() + output);
            _ = writeln!(self.text, "    store_wide<Packed>({place}, y{result});");
        }
    }

    fn accumulate(&mut self, sum: &str, result: usize) {
        _ = writeln!(
            self.text,
            "    UNROLL for (int i = 0; i < WIDTH; i++) {sum}[i] += y{result}[i];"
        );
    }
}

/// The address and the step of a view's run.
fn place(view: usize) -> String {
    format!("a.p{view} + at.offset[{view}], at.step[{view}]")
}

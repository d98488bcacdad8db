//! The row kernel. Its entry point is generated, with a few lines for each stage. Value number 7 of
//! the stages is `v7`, if there is one for each row; `i0` is the row and `i1` the column.

use std::fmt::Write;

use rushlight_kernel::row::{Per, Stage, Stages, Value, Work};
use rushlight_kernel::{Reduction, Result, Row, Spec};
use rushlight_render::{Statements, column_terms, inlined};

use super::lines::reduce_map;
use crate::plan::{Axes, Operand, Plan};
use crate::shader::{File, Shader, THREADS, convert, type_name};

/// About how many columns a thread takes, unless the row has more than a group can take so.
const COLUMNS_EACH: usize = 4;

/// Opens a pass over the row.
const PASS: &str = "for (var i1 = s.lane; i1 < p.columns; i1 += p.lanes) {";

pub fn row(plan: &mut Plan, row: &Row, inputs: &[Operand], outputs: &[Operand]) -> Result<()> {
    let spec = |input: &Operand| Spec { dtype: input.dtype, layout: input.layout.clone() };
    let stages = row.stages(&inputs.iter().map(spec).collect::<Vec<_>>());
    let (shape, last) = (inputs[0].shape(), inputs[0].layout.rank() - 1);
    let aligned = |x: &Operand, per: Per| x.with_layout(per.aligned(&x.layout, last + 1));
    let whole = |(number, x): (usize, &Operand)| {
        x.with_layout(aligned(x, row.input(number)).layout.expand(shape))
    };
    let inputs: Vec<_> = inputs.iter().enumerate().map(whole).collect();
    let outputs: Vec<_> =
        outputs.iter().enumerate().map(|(number, y)| aligned(y, row.output(number))).collect();
    let having =
        |per: Per| (0..outputs.len()).filter(|&i| row.output(i) == per).collect::<Vec<_>>();

    let (name, leading) = (row.formula.name(), Vec::from_iter(0..last));
    let mut source = Source {
        shader: Shader::new(File::Rows, name, stages.dtype()),
        stages: &stages,
        inputs: inputs.len(),
        axes: &[&leading, &[last]],
        body: String::new(),
    };
    source.read(&inputs)?;
    stages.stages.iter().try_for_each(|stage| source.stage(stage))?;
    source.write(&outputs, &having(Per::Element), &having(Per::Row))?;

    let Source { mut shader, body, .. } = source;
    let (rows, columns) = (shape[..last].iter().product(), shape[last]);
    let lanes = (columns / COLUMNS_EACH).next_power_of_two().min(THREADS);
    shader
        .define(format!(
            "fn {name}(group: u32, thread: u32) {{\n\
             let s = share_of(group, thread);\nlet i0 = s.row;\n{body}}}"
        ))
        .params([("rows", rows), ("columns", columns), ("lanes", lanes)])
        .for_exchanging_groups(plan, rows.div_ceil(THREADS / lanes))?;

    let sums = having(Per::Column);
    if sums.is_empty() {
        return Ok(());
    }
    let terms = column_terms(&stages, sums.iter().map(|&i| stages.results[i]), inputs.len());
    let sums: Vec<_> = sums.iter().map(|&i| outputs[i].clone()).collect();
    reduce_map(plan, Reduction::Sum, &terms, &inputs, &sums)
}

struct Source<'a> {
    shader: Shader,
    stages: &'a Stages,
    inputs: usize,
    axes: Axes<'a>,
    /// The statements of the entry point.
    body: String,
}

impl Source<'_> {
    /// Defines `input0` and so on, and `operand`, which runs the prologue.
    fn read(&mut self, inputs: &[Operand]) -> Result<()> {
        for (number, input) in inputs.iter().enumerate() {
            self.shader.read(&format!("input{number}"), &input.view(self.axes));
        }
        let Statements { text, results } = self.compute([self.stages.operand])?;
        let result = &results[0];
        self.shader
            .define(format!("fn operand(i0: u32, i1: u32) -> T {{\n{text}return {result};\n}}"));
        Ok(())
    }

    fn stage(&mut self, stage: &Stage) -> Result<()> {
        let values = &self.stages.values;
        for value in stage.gives.clone().filter(|&value| values[value].1 == Per::Row) {
            _ = writeln!(self.body, "var v{value}: {};", type_name(values[value].0));
        }
        let first = stage.gives.start;
        let text = match stage.work {
            Work::Map(_) if values[first].1 == Per::Element => return Ok(()),
            Work::Map(_) => format!("{{ let i1 = 0u;\n{}}}", self.update(stage, "=")?),
            Work::Sum(_) => {
                let totals = stage.gives.clone().map(|v| format!("\nv{v} = row_sum(s, v{v});"));
                format!("{PASS}\n{}}}{}", self.update(stage, "+=")?, totals.collect::<String>())
            }
            Work::First => format!("v{first} = operand(i0, 0u);"),
            Work::Pick => {
                let at = stage.reads[1];
                format!("if check_index(v{at}, p.columns) {{ v{first} = operand(i0, v{at}.x); }}")
            }
            Work::Exponentials => {
                format!("v{first} = row_max(s);\nv{} = exponential_sum(s, v{first});", first + 2)
            }
        };
        self.body.extend([&text, "\n"]);
        Ok(())
    }

    /// The statements that compute a stage's program, and assign or add it to the stage's values.
    fn update(&mut self, stage: &Stage, operator: &str) -> Result<String> {
        let Statements { mut text, results } = self.compute(stage.gives.clone())?;
        for (value, result) in stage.gives.clone().zip(results) {
            _ = writeln!(text, "v{value} {operator} {result};");
        }
        Ok(text)
    }

    /// Stores the outputs with these numbers: those per element in one last pass.
    fn write(&mut self, outputs: &[Operand], elements: &[usize], rows: &[usize]) -> Result<()> {
        let stages = self.stages;
        let Statements { text, results } =
            self.compute(elements.iter().map(|&i| stages.results[i]))?;
        let mut store = |number: usize, column: &str, result: &str| {
            let (output, dtype) = (&outputs[number], stages.values[stages.results[number]].0);
            self.shader.write(&format!("output{number}"), &output.view(self.axes));
            let value = convert(result, dtype, output.dtype.widened());
            format!("set_output{number}(i0, {column}, {value});\n")
        };
        let each: String = elements.iter().zip(results).map(|(&i, y)| store(i, "i1", &y)).collect();
        let once: String =
            rows.iter().map(|&i| store(i, "0u", &format!("v{}", stages.results[i]))).collect();
        if !each.is_empty() {
            _ = writeln!(self.body, "if s.writes {{ {PASS}\n{text}{each}}} }}");
        }
        _ = writeln!(self.body, "if s.writes & (s.lane == 0u) {{\n{once}}}");
        Ok(())
    }

    fn compute(&mut self, wanted: impl IntoIterator<Item = Value>) -> Result<Statements> {
        let name =
            |n: usize| if n < self.inputs { format!("input{n}(i0, i1)") } else { format!("v{n}") };
        let values = (0..self.stages.values.len()).map(name).collect();
        self.shader.statements(&inlined(self.stages, wanted, None), values, self.axes)
    }
}

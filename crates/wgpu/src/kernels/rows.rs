//! The row kernel. Its entry point is generated, with a few lines for each stage. Value number 7 of
//! the stages is `v7`, if there is one for each row; `i0` is the row and `i1` the column.

use std::fmt::Write;

use rushlight_kernel::row::{Per, Stage, Stages, Value, Work};
use rushlight_kernel::{Reduction, Result, Row, Spec};
use rushlight_render::{Statements, column_terms, inlined};

use super::lines::reduce_map;
use crate::plan::{Axes, Operand, Plan};
use crate::shader::{File, Shader, THREADS, VISIT, convert, for_lanes, quad_type, type_name};

/// About how many columns a thread takes, unless the row has more than a group can take so.
const COLUMNS_EACH: usize = 4;

/// In shorter rows, quads would leave too few threads reading side by side.
const SHORTEST_BY_QUADS: usize = 64;

pub fn row(plan: &mut Plan, row: &Row, inputs: &[Operand], outputs: &[Operand]) -> Result<()> {
    let spec = |input: &Operand| Spec { dtype: input.dtype, layout: input.layout.clone() };
    let stages = row.stages(&inputs.iter().map(spec).collect::<Vec<_>>());
    let shape = inputs[0].shape();
    let last = inputs[0].layout.rank() - 1;
    let aligned = |x: &Operand, per: Per| x.with_layout(per.aligned(&x.layout, last + 1));
    let whole = |(number, x): (usize, &Operand)| {
        x.with_layout(aligned(x, row.input(number)).layout.expand(shape))
    };
    let inputs: Vec<_> = inputs.iter().enumerate().map(whole).collect();
    let outputs: Vec<_> =
        outputs.iter().enumerate().map(|(number, y)| aligned(y, row.output(number))).collect();
    let having =
        |per: Per| (0..outputs.len()).filter(|&i| row.output(i) == per).collect::<Vec<_>>();

    let rows = shape[..last].iter().product();
    let columns = shape[last];
    let name = row.formula.name();
    let leading = Vec::from_iter(0..last);
    let mut source = RowShader {
        shader: Shader::new(File::Rows, name, stages.dtype()),
        stages: &stages,
        inputs: inputs.len(),
        axes: &[&leading, &[last]],
        quads: columns.is_multiple_of(4) && columns >= SHORTEST_BY_QUADS,
        body: String::new(),
    };
    source.read(&inputs)?;
    for stage in &stages.stages {
        source.stage(stage)?;
    }
    source.write(&outputs, &having(Per::Element), &having(Per::Row))?;

    let RowShader { mut shader, body, .. } = source;
    let lanes = (columns / COLUMNS_EACH).next_power_of_two().min(THREADS);
    shader
        .define(format!(
            "fn {name}(group: u32, thread: u32) {{\n\
             let s = share_of(group, thread);\nlet i0 = s.row;\n{body}}}"
        ))
        .params([("rows", rows), ("columns", columns), ("lanes", lanes)])
        .working(columns.div_ceil(lanes) * stages.stages.len() * VISIT)
        .for_groups_exchanging("T", plan, rows.div_ceil(THREADS / lanes))?;

    let sums = having(Per::Column);
    if sums.is_empty() {
        return Ok(());
    }
    let terms = column_terms(&stages, sums.iter().map(|&i| stages.results[i]), inputs.len());
    let sums: Vec<_> = sums.iter().map(|&i| outputs[i].clone()).collect();
    reduce_map(plan, Reduction::Sum, &terms, &inputs, &sums)
}

struct RowShader<'a> {
    shader: Shader,
    stages: &'a Stages,
    inputs: usize,
    axes: Axes<'a>,
    /// Whether passes go through the row four columns at a time.
    quads: bool,
    /// The statements of the entry point.
    body: String,
}

/// What a pass does at each column, and the loads of the quads that it takes its inputs from.
struct Visit {
    loads: String,
    statements: Statements,
}

impl RowShader<'_> {
    /// Defines `input0` and so on, and `operand`, which runs the prologue.
    fn read(&mut self, inputs: &[Operand]) -> Result<()> {
        for (number, input) in inputs.iter().enumerate() {
            let name = format!("input{number}");
            self.shader.read(&name, &input.view(self.axes));
            if self.quads {
                self.shader.read_quads(&name, &input.view(self.axes), 1);
            }
        }
        let Statements { text, results } = self.compute([self.stages.operand], false)?.statements;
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
        let assigning = |operator: &str, results: &[String]| -> String {
            let assign = |(value, result)| format!("v{value} {operator} {result};\n");
            stage.gives.clone().zip(results).map(assign).collect()
        };
        let text = match stage.work {
            Work::Map(_) if values[first].1 == Per::Element => return Ok(()),
            Work::Map(_) => {
                let Statements { text, results } =
                    self.compute(stage.gives.clone(), false)?.statements;
                format!("{{ let i1 = 0u;\n{text}{}}}", assigning("=", &results))
            }
            Work::Sum(_) => {
                let visit = self.compute(stage.gives.clone(), self.quads)?;
                let pass = self.pass(&visit, &assigning("+=", &visit.statements.results), "");
                let totals = stage.gives.clone().map(|v| format!("v{v} = row_sum(s, v{v});\n"));
                pass + &totals.collect::<String>()
            }
            Work::First => format!("v{first} = operand(i0, 0u);"),
            Work::Pick => {
                let at = stage.reads[1];
                format!("if check_index(v{at}, p.columns) {{ v{first} = operand(i0, v{at}.x); }}")
            }
            Work::Exponentials => self.exponentials(first)?,
        };
        self.body.extend([&text, "\n"]);
        Ok(())
    }

    /// The passes that find the greatest of a row, which is value `first`, and the sum after it.
    fn exponentials(&mut self, first: Value) -> Result<String> {
        let visit = self.compute([self.stages.operand], self.quads)?;
        let x = &visit.statements.results[0];
        let most = format!("v{first}");
        let sum = format!("v{}", first + 2);
        let raising = self.pass(&visit, &format!("{most} = max({most}, {x});\n"), "");
        let summing = self.pass(&visit, &format!("{sum} += exp_T({x} - {most});\n"), "");
        Ok(format!(
            "{most} = -infinity_T();\n{raising}{most} = row_max(s, {most});\n\
             {summing}{sum} = row_sum(s, {sum});"
        ))
    }

    /// A loop over a thread's columns, which runs `each` after the visit to every one, and `last`
    /// at the end of every turn.
    fn pass(&self, visit: &Visit, each: &str, last: &str) -> String {
        let mut body = format!("{}{each}", visit.statements.text);
        let mut width = 1;
        if self.quads {
            body = format!("{}{}", visit.loads, for_lanes("i1", &body));
            width = 4;
        }
        format!(
            "for (var i1 = {width}u * s.lane; i1 < p.columns; i1 += {width}u * p.lanes) {{\n\
             {body}{last}}}\n"
        )
    }

    /// The value to store in output `number`, from the result that it holds.
    fn stored(&self, number: usize, output: &Operand, result: &str) -> String {
        let dtype = self.stages.values[self.stages.results[number]].0;
        convert(result, dtype, output.dtype.widened())
    }

    /// Stores the outputs with these numbers: those per element in one last pass.
    fn write(&mut self, outputs: &[Operand], elements: &[usize], rows: &[usize]) -> Result<()> {
        let stages = self.stages;
        let mut visit = self.compute(elements.iter().map(|&i| stages.results[i]), self.quads)?;
        let mut each = String::new();
        let mut last = String::new();
        for (&number, result) in elements.iter().zip(&visit.statements.results) {
            let output = &outputs[number];
            let name = format!("output{number}");
            let value = self.stored(number, output, result);
            if self.quads {
                self.shader.write_quads(&name, &output.view(self.axes), 1);
                _ = writeln!(visit.loads, "var y{number}: {};", quad_type(output.dtype));
                _ = writeln!(each, "y{number}[lane] = {value};");
                _ = writeln!(last, "set_{name}_quad(i0, i1, y{number});");
            } else {
                self.shader.write(&name, &output.view(self.axes));
                _ = writeln!(each, "set_{name}(i0, i1, {value});");
            }
        }
        if !elements.is_empty() {
            let pass = self.pass(&visit, &each, &last);
            _ = writeln!(self.body, "if s.writes {{ {pass}}}");
        }

        let mut once = String::new();
        for &number in rows {
            let output = &outputs[number];
            let value = self.stored(number, output, &format!("v{}", stages.results[number]));
            self.shader.write(&format!("output{number}"), &output.view(self.axes));
            _ = writeln!(once, "set_output{number}(i0, 0u, {value});");
        }
        _ = writeln!(self.body, "if s.writes & (s.lane == 0u) {{\n{once}}}");
        Ok(())
    }

    fn compute(&mut self, wanted: impl IntoIterator<Item = Value>, quads: bool) -> Result<Visit> {
        let map = inlined(self.stages, wanted, None);
        let mut loads = String::new();
        let mut values = Vec::new();
        for n in 0..self.stages.values.len() {
            values.push(if n >= self.inputs {
                format!("v{n}")
            } else if quads && map.program.reads(n) {
                _ = writeln!(loads, "let x{n} = input{n}_quad(i0, i1);");
                format!("x{n}[lane]")
            } else {
                format!("input{n}(i0, i1)")
            });
        }
        Ok(Visit { loads, statements: self.shader.statements(&map, values, self.axes)? })
    }
}

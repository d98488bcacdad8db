//! Reductions and scans. Thin matrix products and several named ops are reductions too, with
//! their own definitions of the terms and of what becomes of the result.

use rushlight_kernel::{DType, Map, Reduction, Result};

use crate::plan::{Operand, Plan, View};
use crate::shader::{File, Shader, THREADS, VISIT, function_name};

/// Adds some definitions to a shader.
pub type Hook<'a> = &'a dyn Fn(&mut Shader) -> Result<()>;

/// The most terms that a thread combines one after another, which bounds the rounding error.
pub const SERIAL: usize = 64;

/// Lines of values with their positions, as `(line, at)`. Either part may be absent.
#[derive(Clone)]
pub struct Items {
    pub values: Option<View>,
    pub positions: Option<View>,
}

impl Items {
    pub fn values(view: View) -> Self {
        Self { values: Some(view), positions: None }
    }

    pub fn scratch(
        plan: &mut Plan,
        dtype: DType,
        sizes: [usize; 2],
        positions: bool,
    ) -> Result<Self> {
        let mut part = |dtype| plan.scratch(dtype, &sizes).map(|operand| operand.whole());
        let values = Some(part(dtype)?);
        Ok(Self { values, positions: positions.then(|| part(DType::I32)).transpose()? })
    }

    /// The output of a reduction or a scan.
    fn result(view: View, reduction: Reduction) -> Self {
        if reduction.gives_position() {
            Self { values: None, positions: Some(view) }
        } else {
            Self::values(view)
        }
    }

    /// Defines `name(line, at)`. An item without a stored position is where it is.
    pub fn read(&self, shader: &mut Shader, name: &str) {
        shader.read(&format!("{name}_value"), self.values.as_ref().expect("values to read"));
        let position = self.positions.as_ref().map_or("at".into(), |view| {
            shader.read(&format!("{name}_position"), view);
            format!("{name}_position(line, at).x")
        });
        shader.define(format!(
            "fn {name}(line: u32, at: u32) -> Item {{ return Item({name}_value(line, at), {position}); }}"
        ));
    }

    /// Defines `emit(line, at, item)`.
    pub fn write(&self, shader: &mut Shader) {
        self.write_as(shader, "emit");
    }

    fn write_as(&self, shader: &mut Shader, name: &str) {
        let mut body = String::new();
        if let Some(view) = &self.values {
            let value = shader.converted("item.value", view.dtype);
            shader.write(&format!("{name}_value"), view);
            body += &format!("set_{name}_value(line, at, {value}); ");
        }
        if let Some(view) = &self.positions {
            shader.write(&format!("{name}_position"), view);
            body += &format!("set_{name}_position(line, at, int64(item.position, 0u)); ");
        }
        shader.define(format!("fn {name}(line: u32, at: u32, item: Item) {{ {body}}}"));
    }
}

/// Defines `combine(a, b)`.
pub fn define_combine(shader: &mut Shader, reduction: Reduction, dtype: DType) {
    let function = function_name(reduction.combine(), dtype);
    shader.define(format!("fn combine(a: T, b: T) -> T {{ return {function}(a, b); }}"));
}

/// Defines `term(line, at)` as an expression in those two.
pub fn define_term(shader: &mut Shader, value: &str) {
    shader.define(format!("fn term(line: u32, at: u32) -> Item {{ return Item({value}, at); }}"));
}

/// Some lines of one length, and how to combine their items.
#[derive(Clone, Copy)]
pub struct Lines {
    pub reduction: Reduction,
    pub dtype: DType,
    pub count: usize,
    pub length: usize,
    /// Whether neighbours in memory lie along a line, rather than in neighbouring lines.
    pub along: bool,
}

impl Lines {
    /// The lines of a view whose axes are `(line, at)`.
    pub fn of(view: &View, reduction: Reduction, dtype: DType) -> Self {
        let count = view.size(0);
        let length = view.size(1);
        Self { reduction, dtype: dtype.widened(), count, length, along: view.nearer(1, 0) }
    }

    fn shader(self, entry: &'static str, span: usize, keeps_last: bool) -> Shader {
        let mut shader = Shader::new(File::Lines, entry, self.dtype);
        define_combine(&mut shader, self.reduction, self.dtype);
        shader
            .scalar("identity", self.reduction.identity(self.dtype), self.dtype)
            .constant("POSITIONS", self.reduction.gives_position())
            .constant("KEEPS_LAST", keeps_last)
            .params([("lines", self.count), ("length", self.length), ("span", span)]);
        shader
    }

    /// Room for the total of each chunk, and those totals as lines.
    fn partial(self, plan: &mut Plan, chunks: usize) -> Result<(Items, Self)> {
        let positions = self.reduction.gives_position();
        let totals = Items::scratch(plan, self.dtype, [self.count, chunks], positions)?;
        Ok((totals, Self { length: chunks, along: true, ..self }))
    }

    /// `source` defines `term(line, at)`, and `sink` defines `emit(line, 0, item)`.
    pub fn reduce(self, plan: &mut Plan, source: Hook, sink: Hook) -> Result<()> {
        let side_by_side = if self.along { 1 } else { self.count.next_power_of_two().min(32) };
        let lanes = (self.length / 8).next_power_of_two().min(THREADS / side_by_side);
        let chunks = self.length.div_ceil(lanes * SERIAL).max(1);
        let lane_step = if self.along { 1 } else { THREADS / lanes };
        let mut shader = self.shader("reduce", lanes * SERIAL, false);
        shader.params([("chunks", chunks), ("lanes", lanes), ("lane_step", lane_step)]);
        shader.working(self.length.div_ceil(lanes).min(SERIAL) * VISIT);
        source(&mut shader)?;
        let groups = self.count.div_ceil(THREADS / lanes) * chunks;
        if chunks == 1 {
            sink(&mut shader)?;
            return shader.for_groups_exchanging("T", plan, groups);
        }
        let (totals, shorter) = self.partial(plan, chunks)?;
        totals.write(&mut shader);
        shader.for_groups_exchanging("T", plan, groups)?;
        shorter.reduce(plan, &reading(&totals), sink)
    }

    fn scan(self, plan: &mut Plan, input: &Items, output: &Items) -> Result<()> {
        let span = SERIAL / 2;
        let chunks = self.length.div_ceil(span);
        let mut shader = self.shader("scan", span, true);
        if chunks > 1 {
            let (totals, shorter) = self.partial(plan, chunks)?;
            let mut first = self.shader("chunk_totals", span, true);
            input.read(&mut first, "term");
            totals.write(&mut first);
            first.working(span * VISIT).for_grid(plan, [self.count, chunks], self.along)?;
            shorter.scan(plan, &totals, &totals)?;
            totals.read(&mut shader, "carried");
        } else {
            shader.define("fn carried(line: u32, chunk: u32) -> Item { return nothing(); }");
        }
        input.read(&mut shader, "term");
        output.write(&mut shader);
        shader.working(span.min(self.length) * VISIT).for_grid(
            plan,
            [self.count, chunks],
            self.along,
        )
    }
}

pub fn reading(items: &Items) -> impl Fn(&mut Shader) -> Result<()> {
    |shader| {
        items.read(shader, "term");
        Ok(())
    }
}

pub fn writing(items: Items) -> impl Fn(&mut Shader) -> Result<()> {
    move |shader| {
        items.write(shader);
        Ok(())
    }
}

pub fn reduce_map(
    plan: &mut Plan,
    reduction: Reduction,
    map: &Map,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let widest = inputs.iter().max_by_key(|input| input.layout.extent()).expect("an input");
    let order = widest.layout.order().into_iter();
    let (mut reduced, kept): (Vec<_>, Vec<_>) =
        order.partition(|&dim| outputs[0].shape()[dim] == 1);
    if reduction.gives_position() {
        reduced.sort_unstable();
    }
    let axes: &[&[usize]] = &[&kept, &reduced];
    let dtype = |number: &usize| map.program.output_dtype(*number);
    let numbers: Vec<_> = (0..outputs.len()).collect();
    // Results of one type share a dispatch, as neighbouring lines that read the same elements.
    for together in numbers.chunk_by(|a, b| dtype(a) == dtype(b)) {
        let count = together.len();
        let program = map.program.with_outputs(together.iter().copied());
        let map = Map { program, counters: map.counters.clone() };
        let source = |shader: &mut Shader| {
            let term = format!("computed(line / {count}u, at, line % {count}u)");
            define_term(shader.compute(&map, inputs, axes)?, &term);
            Ok(())
        };
        let sink = |shader: &mut Shader| {
            let mut body = String::new();
            for (i, &number) in together.iter().enumerate() {
                let results = Items::result(outputs[number].view(axes), reduction);
                results.write_as(shader, &format!("emit{i}"));
                body += &format!(
                    "if line % {count}u == {i}u {{ emit{i}(line / {count}u, at, item); }} "
                );
            }
            shader.define(format!("fn emit(line: u32, at: u32, item: Item) {{ {body}}}"));
            Ok(())
        };
        let mut lines = Lines::of(&widest.view(axes), reduction, dtype(&together[0]));
        lines.count *= count;
        lines.reduce(plan, &source, &sink)?;
    }
    Ok(())
}

pub fn scan(
    plan: &mut Plan,
    reduction: Reduction,
    dim: usize,
    input: &Operand,
    output: &Operand,
) -> Result<()> {
    let axes: &[&[usize]] = &[&output.beside(dim), &[dim]];
    let lines = Lines::of(&output.view(axes), reduction, input.dtype);
    lines.scan(plan, &Items::values(input.view(axes)), &Items::result(output.view(axes), reduction))
}

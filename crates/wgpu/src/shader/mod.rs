//! Fits a kernel to one call. A kernel is written against functions such as `source(line, at)`
//! and `set_output(line, at, value)`, and a [`Shader`] defines those for the call's operands.
//!
//! Sizes, strides and most constants are fields of the uniform `p`, so one pipeline serves all
//! calls that differ only in those. Strides of 0 and 1 are compiled in.

mod dialect;
mod dispatch;
mod elements;
mod link;
mod quads;
mod series;
mod storage;

use std::fmt::Display;

pub use dialect::{convert, function_name, quad_type, type_name};
pub use dispatch::{PARAM_WORDS, THREADS, VISIT};
pub use elements::{Access, listed};
pub use link::ShaderSource;
pub use quads::for_lanes;
use rushlight_kernel::{DType, Layout, Map, Result, Scalar};
use rushlight_render::{Statements, lift_constants, statements, unravel};

use crate::plan::{Axes, Operand, View, check_reach};
use dialect::Wgsl;
use elements::Use;

/// A `.wgsl` file of kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum File {
    Map,
    Lines,
    Sort,
    Index,
    Matmul,
    Windows,
    Rows,
    Attention,
    Quantized,
    Halves,
}

pub struct Shader {
    /// The function that each thread runs.
    entry: &'static str,
    files: Vec<File>,
    /// What `T` stands for in the kernel.
    dtype: DType,
    text: String,
    fields: String,
    params: Vec<u32>,
    uses: Vec<Use>,
    /// What every thread runs first.
    start: String,
    /// Roughly how many instructions each thread runs.
    work: usize,
}

/// `i0: u32, i1: u32, ` and so on, or the same without the types.
fn indices(count: usize, typed: bool) -> String {
    (0..count).map(|i| format!("i{i}{}, ", if typed { ": u32" } else { "" })).collect()
}

impl Shader {
    pub fn new(file: File, entry: &'static str, dtype: DType) -> Self {
        Self {
            entry,
            files: vec![file],
            dtype: dtype.widened(),
            text: String::new(),
            fields: String::new(),
            params: Vec::new(),
            uses: Vec::new(),
            start: String::new(),
            work: VISIT,
        }
    }

    /// Lets definitions call the functions of another file.
    pub fn include(&mut self, file: File) -> &mut Self {
        self.files.push(file);
        self
    }

    pub fn define(&mut self, text: impl AsRef<str>) -> &mut Self {
        self.text.extend([text.as_ref(), "\n"]);
        self
    }

    /// Adds statements that each `thread` of a group runs before the kernel.
    pub fn start_with(&mut self, statements: impl AsRef<str>) -> &mut Self {
        self.start += statements.as_ref();
        self
    }

    /// Says roughly how many instructions each thread runs, if that is more than one [`VISIT`].
    pub fn working(&mut self, instructions: usize) -> &mut Self {
        self.work = self.work.max(instructions);
        self
    }

    /// A value that the kernel is compiled for.
    pub fn constant(&mut self, name: &str, value: impl Display) -> &mut Self {
        self.define(format!("const {name} = {value};"))
    }

    /// Adds fields to `p`.
    pub fn params<const N: usize>(&mut self, fields: [(&str, usize); N]) -> &mut Self {
        for (name, value) in fields {
            self.fields.extend([name, ": u32, "]);
            self.params.push(value as u32);
        }
        self
    }

    /// The expression for a new field of `p`. Negative strides rely on sums that wrap.
    fn word(&mut self, value: u32) -> String {
        let name = format!("w{}", self.params.len());
        self.params([(&name, value as usize)]);
        format!("p.{name}")
    }

    fn number(&mut self, value: Scalar, dtype: DType) -> String {
        dialect::from_words(value, dtype, |word| self.word(word))
    }

    /// Defines `name()`, which gives `value` in the widened `dtype`.
    pub fn scalar(&mut self, name: &str, value: impl Into<Scalar>, dtype: DType) -> &mut Self {
        let number = self.number(value.into(), dtype.widened());
        self.define(format!("fn {name}() -> {} {{ return {number}; }}", type_name(dtype)))
    }

    fn address(&mut self, view: &View) -> String {
        let mut address = self.word(view.offset as u32);
        for (axis, space) in view.axes.iter().enumerate() {
            let inner = space.sizes[1..].iter().map(|&size| self.word(size.max(1) as u32));
            let inner: Vec<_> = inner.collect();
            let coordinates = unravel(&format!("i{axis}"), space.rank(), |dim| {
                dim.checked_sub(1).map_or_else(String::new, |dim| inner[dim].clone())
            });
            for (coordinate, &stride) in coordinates.iter().zip(&space.strides[0]) {
                match stride {
                    0 => {}
                    1 => address += &format!(" + {coordinate}"),
                    _ => address += &format!(" + {coordinate} * {}", self.word(stride as u32)),
                }
            }
        }
        address
    }

    /// Defines `name(i0, i1, ..)`, which gives a widened element.
    pub fn read(&mut self, name: &str, view: &View) -> &mut Self {
        let number = self.use_slot(view, Access::Read);
        let address = self.address(view);
        let indices = indices(view.axes.len(), true);
        let result = type_name(view.dtype);
        self.define(format!(
            "fn {name}({indices}) -> {result} {{ return load{number}({address}); }}"
        ))
    }

    /// Defines `set_name(i0, i1, .., value)`, which takes a widened element.
    pub fn write(&mut self, name: &str, view: &View) -> &mut Self {
        self.write_with(name, view, Access::Shared)
    }

    fn write_with(&mut self, name: &str, view: &View, access: Access) -> &mut Self {
        let number = self.use_slot(view, access);
        let address = self.address(view);
        let indices = indices(view.axes.len(), true);
        let value = type_name(view.dtype);
        self.define(format!(
            "fn set_{name}({indices}value: {value}) {{ store{number}({address}, value); }}"
        ))
    }

    /// Converts `value`, a `T`, to the widened `dtype`.
    pub fn converted(&self, value: &str, dtype: DType) -> String {
        convert(value, self.dtype, dtype.widened())
    }

    /// The expression for a counter. It may start anywhere, but spans no more than a tensor can.
    fn counter(&mut self, layout: &Layout, axes: Axes) -> Result<String> {
        let back =
            layout.dims().map(|(size, stride)| size.saturating_sub(1) as isize * stride.min(0));
        let back = back.sum::<isize>().unsigned_abs();
        let relative = Layout { offset: back, ..layout.clone() };
        check_reach(&relative)?;
        let least = self.number((layout.offset as i64 - back as i64).into(), DType::I64);
        let view = Operand { slot: 0, dtype: DType::I64, layout: relative }.view(axes);
        Ok(format!("add_int64({least}, int64({}, 0u))", self.address(&view)))
    }

    /// The statements of `map` at the indices `i0, i1, ..`, for the function called `function`. If
    /// it has one input more than `inputs`, its first is called `product`.
    fn evaluate(
        &mut self,
        function: &str,
        map: &Map,
        inputs: &[Operand],
        axes: Axes,
    ) -> Result<Statements> {
        let mut values = vec!["product".to_string(); map.program.inputs - inputs.len()];
        for input in inputs {
            let name = format!("{function}_input{}", values.len());
            if map.program.reads(values.len()) {
                self.read(&name, &input.view(axes));
            }
            values.push(format!("{name}({})", indices(axes.len(), false)));
        }
        self.statements(map, values, axes)
    }

    /// The statements of `map` at the indices `i0, i1, ..`, given an expression for each input.
    pub fn statements(
        &mut self,
        map: &Map,
        mut values: Vec<String>,
        axes: Axes,
    ) -> Result<Statements> {
        let (program, constants) = lift_constants(&map.program);
        values.extend(constants.iter().map(|constant| self.number(constant.value, constant.dtype)));
        let counters = map.counters.iter().map(|layout| self.counter(layout, axes));
        let counters = counters.collect::<Result<Vec<_>>>()?;
        Ok(statements(&Wgsl, &program, |i| values[i].clone(), |i| counters[i].clone()))
    }

    /// Defines `computed(i0, i1, .., which)`, which gives one of the results of `map`.
    pub fn compute(&mut self, map: &Map, inputs: &[Operand], axes: Axes) -> Result<&mut Self> {
        let Statements { text, results } = self.evaluate("computed", map, inputs, axes)?;
        let mut chosen = results[0].clone();
        for (number, result) in results.iter().enumerate().skip(1) {
            chosen = format!("select({chosen}, {result}, which == {number}u)");
        }
        let indices = indices(axes.len(), true);
        Ok(self.define(format!(
            "fn computed({indices}which: u32) -> T {{\n{text}return {chosen};\n}}"
        )))
    }

    /// Defines `name(i0, i1, ..)`, which runs `map` and stores its results. For an epilogue it
    /// takes the product as well.
    pub fn apply(
        &mut self,
        name: &str,
        map: &Map,
        (inputs, outputs): (&[Operand], &[Operand]),
        axes: Axes,
        access: Access,
    ) -> Result<&mut Self> {
        let Statements { mut text, results } = self.evaluate(name, map, inputs, axes)?;
        for (number, (output, result)) in outputs.iter().zip(results).enumerate() {
            self.write_with(&format!("{name}_output{number}"), &output.view(axes), access);
            let value = convert(&result, map.program.output_dtype(number), output.dtype.widened());
            text += &format!("set_{name}_output{number}({}{value});\n", indices(axes.len(), false));
        }
        let product = if map.program.inputs > inputs.len() { "product: T" } else { "" };
        Ok(self.define(format!("fn {name}({}{product}) {{\n{text}}}", indices(axes.len(), true))))
    }
}

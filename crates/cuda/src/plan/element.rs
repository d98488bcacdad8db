//! The generated part of a map or a reduce: the code that loads a run of elements from each
//! operand, and computes the program on them.

use std::fmt::Write;

use rushlight_kernel::program::Opcode;
use rushlight_kernel::{DType, Layout, Map, Program};
use rushlight_render::{Constant, Space, lift_constants, statements};

use super::View;
use super::dialect::{Cuda, wide};
use super::fields::Fields;
use super::view::{full_width, is_packed};

/// Longer programs take one element to a thread: arithmetic bounds them, and they compile slowly.
const LONGEST_UNROLLED: usize = 160;

/// A map's program, with the constants that may change made into arguments.
pub struct Element<'a> {
    map: &'a Map,
    program: Program,
    constants: Vec<Constant>,
    /// The inputs and the counters that are read.
    inputs: Vec<usize>,
    counters: Vec<usize>,
}

/// How each operand is reached, when a thread takes `width` elements.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Accesses {
    pub width: usize,
    kinds: Vec<&'static str>,
}

impl<'a> Element<'a> {
    pub fn new(map: &'a Map) -> Self {
        let (program, constants) = lift_constants(&map.program);
        let counted = |&counter: &usize| {
            program.instructions.iter().any(|step| step.opcode == Opcode::Counter(counter))
        };
        let counters = (0..map.counters.len()).filter(counted).collect();
        let inputs = (0..map.program.inputs).filter(|&input| program.reads(input)).collect();
        Self { map, program, constants, inputs, counters }
    }

    /// The views that the kernel touches: the outputs, then the inputs that are read.
    pub fn views(&self, inputs: &[View], outputs: &[View]) -> Vec<View> {
        outputs.iter().chain(self.inputs.iter().map(|&input| &inputs[input])).cloned().collect()
    }

    /// The operands of a walk: the views, then the counters.
    pub fn layouts<'b>(&'b self, views: &'b [View]) -> Vec<&'b Layout> {
        let counters = self.counters.iter().map(|&counter| &self.map.counters[counter]);
        views.iter().map(|view| &view.layout).chain(counters).collect()
    }

    /// Runs lie along the innermost dimension of `inner`, and `outer` holds any other dimensions.
    pub fn accesses(&self, views: &[View], inner: &Space, outer: Option<&Space>) -> Accesses {
        let side_by_side = (0..views.len()).filter(|&operand| inner.inner_stride(operand) == 1);
        let width = side_by_side.map(|operand| full_width(views[operand].dtype)).min().unwrap_or(1);
        let kind = |(operand, view): (usize, &View)| {
            let spaces = || outer.into_iter().chain([inner]);
            let shape = spaces().flat_map(|space| space.sizes.clone()).collect();
            let strides = spaces().flat_map(|space| space.strides[operand].clone()).collect();
            let merged = Layout { shape, strides, offset: view.layout.offset };
            match inner.inner_stride(operand) {
                0 => "Repeated",
                _ if is_packed(&merged, merged.rank() - 1, width) => "Packed",
                _ => "Strided",
            }
        };
        let kinds: Vec<_> = views.iter().enumerate().map(kind).collect();
        let whole_runs = inner.rank() == 1 || inner.sizes[inner.rank() - 1].is_multiple_of(width);
        let short = self.program.instructions.len() <= LONGEST_UNROLLED;
        if whole_runs && short && kinds.contains(&"Packed") {
            Accesses { width, kinds }
        } else {
            Accesses::single(views.len())
        }
    }

    /// Adds the constants to `Args`.
    pub fn add_constants(&self, args: &mut Fields) {
        for (number, constant) in self.constants.iter().enumerate() {
            args.scalar(&format!("k{number}"), constant.value, constant.dtype);
        }
    }

    /// Adds the pointers and the counters' starts to `Operands`.
    pub fn add_operands(&self, fields: &mut Fields, views: &[View]) {
        let (outputs, inputs) = views.split_at(self.program.outputs.len());
        for (number, output) in outputs.iter().enumerate() {
            fields.pointer(&format!("y{number}"), output);
        }
        for (number, input) in self.inputs.iter().zip(inputs) {
            fields.pointer(&format!("x{number}"), input);
        }
        for &number in &self.counters {
            fields.scalar(&format!("c{number}"), self.map.counters[number].offset, DType::I64);
        }
    }

    /// Defines `EachOutput`, `Results`, `each_output` and `compute`. The first few outputs are
    /// `stored` by `compute` itself, and the rest do not know of them.
    pub fn functions(&self, accesses: &Accesses, stored: usize) -> String {
        let outputs = self.program.outputs.len();
        let own_inputs = self.map.program.inputs;
        let first_counter = outputs + self.inputs.len();
        let input = |number: usize| match number.checked_sub(own_inputs) {
            Some(constant) => format!("a.k{constant}"),
            None => format!("widen(x{number}[i])"),
        };
        let counter = |number: usize| {
            let operand = first_counter + self.counters.partition_point(|&other| other < number);
            format!("add(p.c{number}, (i64)at.offset[{operand}] + (i64)i * at.step[{operand}])")
        };
        let body = statements(&Cuda, &self.program, input, counter);

        let [mut members, mut visits, mut loads, mut results, mut stores] =
            [const { String::new() }; 5];
        for (n, result) in body.results.iter().enumerate() {
            let dtype = wide(self.program.output_dtype(n));
            let kind = accesses.kinds[n];
            if n < stored {
                let place = format!("p.y{n} + at.offset[{n}], at.step[{n}]");
                _ = writeln!(loads, "    Lanes<{dtype}> y{n};");
                _ = writeln!(results, "        y{n}[i] = {result};");
                _ = writeln!(stores, "    store_wide<{kind}>({place}, y{n}, live);");
                continue;
            }
            _ = writeln!(members, "    Of<{dtype}> y{n};");
            _ = writeln!(visits, "    visit(Output<{n}, {kind}>(), structs.y{n}...);");
            _ = writeln!(results, "        results.y{n}[i] = {result};");
        }
        for (n, operand) in self.inputs.iter().zip(outputs..) {
            let kind = accesses.kinds[operand];
            let place = format!("p.x{n} + at.offset[{operand}], at.step[{operand}]");
            _ = writeln!(loads, "    const auto x{n} = load<WIDTH, {kind}>({place}, live);");
        }
        let statements = body.text;
        format!(
            "template <template <class> class Of> struct EachOutput {{\n{members}}};\n\
            template <class T> using Lanes = Run<T, WIDTH>;\n\
            using Results = EachOutput<Lanes>;\n\
            template <class F, class... S> DEVICE void each_output(F visit, S&... structs) {{\n\
            {visits}}}\n\
            template <class P>\n\
            DEVICE Results compute(const Args& a, const Operands& p, const P& at, int live) {{\n\
            {loads}    Results results;\n    UNROLL for (int i = 0; i < WIDTH; i++) {{\n\
            {statements}{results}    }}\n{stores}    return results;\n}}\n"
        )
    }
}

impl Accesses {
    /// One element at a time, when all kinds of access are the same.
    pub fn single(operands: usize) -> Self {
        Self { width: 1, kinds: vec!["Packed"; operands] }
    }
}

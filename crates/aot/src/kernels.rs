//! The nine kernels, as loops. Products and pooling have files of their own.

use rushlight_kernel::op::{Background, WriteSlice};
use rushlight_kernel::program::Binary;
use rushlight_kernel::{DType, Layout, Map, Named, Op, Reduction, Shape};
use rushlight_render::Dialect;

use crate::address::{Address, Nest};
use crate::cost::FEW_TERMS;
use crate::interval::Interval;
use crate::product::Product;
use crate::program::Value;
use crate::writer::Writer;
use crate::{KernelCall, Operand};

/// Longer sums of f32 are kept in f64, or in a product are taken in stretches of this length.
pub const LONG_SUM: usize = 1024;
/// The most elements that a reduce is written out for: a window of 3 by 3.
const MOST_UNROLLED: usize = 9;

fn layouts<'a>(operands: impl IntoIterator<Item = &'a Operand>) -> Vec<&'a Layout> {
    operands.into_iter().map(|operand| &operand.spec.layout).collect()
}

/// `operand`'s layout, standing still along `dim`.
fn without(operand: &Operand, dim: usize) -> Layout {
    let mut layout = operand.spec.layout.clone();
    layout.strides[dim] = 0;
    layout
}

/// `at`, moved along `dim` of `operand` by the variable `by`.
fn along(operand: &Operand, at: &Address, dim: usize, by: &str) -> Address {
    at.plus(by, operand.spec.layout.strides[dim])
}

/// Visits the start of each line along `dim`.
fn lines(operands: &[&Operand], dim: usize) -> Nest {
    let others = (0..operands[0].spec.layout.rank()).filter(|&other| other != dim);
    Nest::new('i', &layouts(operands.iter().copied()), others)
}

fn everywhere(layouts: &[&Layout]) -> Nest {
    Nest::new('i', layouts, 0..layouts[0].rank())
}

impl Writer<'_> {
    pub fn step(&mut self, step: &KernelCall) {
        if let Some(products) = Product::of(step) {
            for product in products {
                self.block("{", |w| w.product(product));
            }
            return;
        }
        let KernelCall { op, inputs, outputs, .. } = step;
        let output = &outputs[0];
        match *op {
            Op::Map(ref map) => {
                let width = map.program.inputs;
                for (group, outputs) in outputs.chunks(map.program.outputs.len()).enumerate() {
                    self.block("{", |w| w.map(map, &inputs[group * width..][..width], outputs));
                }
            }
            Op::Reduce(by, ref map) => self.reduce(by, map, inputs, outputs),
            Op::Scan { reduction, dim } => self.scan(reduction, dim, &inputs[0], output),
            Op::Gather { dim } => self.gather(dim, &inputs[0], &inputs[1], output),
            Op::Scatter { dim, reduction } => self.scatter(dim, reduction, inputs, output),
            Op::WriteSlice(ref write) => self.write_slice(write, inputs, output),
            Op::Sort { dim, descending } => self.sort(dim, descending, &inputs[0], outputs),
            Op::Fold { dim, step, dilation } => self.fold(dim, step, dilation, &inputs[0], output),
            Op::Named(Named::MaxPool(ref window)) => self.max_pool(window, &inputs[0], outputs),
            Op::Named(Named::MaxPoolBackward(ref window)) => {
                self.max_pool_backward(window, inputs, output);
            }
            Op::Matmul(_) | Op::Named(_) => unreachable!("the source has no loops for {op:?}"),
        }
    }

    fn map(&mut self, map: &Map, inputs: &[Operand], outputs: &[Operand]) {
        let mut all = layouts(outputs.iter().chain(inputs));
        all.extend(&map.counters);
        // Where operands lie in different orders, the one with the longest inner loop leads.
        let nests = all.iter().rev().map(|layout| Nest::new('i', &all, layout.order()));
        let nest =
            nests.max_by_key(|nest| nest.loops.last().map(|inner| inner.1)).expect("an output");
        let body = self.program(map, None, inputs);
        self.each(&nest, |w| w.finish(&body, outputs, &nest.at));
    }

    /// Declares `name` as the total of none of `count` values like `term`, and gives its type.
    fn total(&mut self, name: &str, by: Reduction, term: &Value, count: usize) -> DType {
        let counts = Interval::new(0, count as i128);
        let kept = match (by, term.dtype) {
            (Reduction::Sum, DType::F32) if count > LONG_SUM => DType::F64,
            (Reduction::Sum, DType::I32) => term.interval.combined(counts, |a, b| a * b).holder(),
            (Reduction::Prod, DType::I32) => DType::I64,
            (_, dtype) => dtype,
        };
        let mut identity = by.identity(kept);
        if kept == DType::I32 {
            identity = identity.to_i64().clamp(i32::MIN.into(), i32::MAX.into()).into();
        }
        self.variable(name, Some(kept), &self.language.literal(identity, kept));
        kept
    }

    fn add_to(&mut self, (total, kept): (&str, DType), by: Reduction, term: &Value) {
        let value = self.language.convert(&term.name, term.dtype, kept);
        self.line(format!("{total} = {};", self.binary(by.combine(), kept, total, &value)));
    }

    fn reduce(&mut self, by: Reduction, map: &Map, inputs: &[Operand], outputs: &[Operand]) {
        let shape = &inputs[0].spec.layout.shape;
        let kept = &outputs[0].spec.layout.shape;
        let size = |dim: usize| if kept[dim] == 1 { shape[dim] } else { 1 };
        let positions = Layout::contiguous(&(0..shape.len()).map(size).collect::<Shape>());
        let count = positions.numel();
        let positions = positions.expand(shape);
        let mut read = layouts(inputs);
        read.extend(map.counters.iter().chain([&positions]));
        let (reduced, others): (Vec<_>, Vec<_>) = (0..shape.len()).partition(|&d| kept[d] == 1);
        let outer = Nest::new('i', &[&read[..], &layouts(outputs)].concat(), others);
        let inner = outer.inside('j', &read, reduced);
        let body = self.program(map, None, inputs);
        let unrolled = count <= MOST_UNROLLED && count * outer.count() >= FEW_TERMS;
        self.each(&outer, |w| {
            let mut totals = Vec::new();
            for (i, result) in body.results.iter().enumerate() {
                let total = format!("total{i}");
                let best = format!("best{i}");
                if by.gives_position() {
                    w.variable(&best, Some(DType::I64), "0");
                }
                totals.push((w.total(&total, by, result, count), total, best));
            }
            let visit = |w: &mut Self| {
                w.run(&body, &inner.at);
                for ((kept, total, best), result) in totals.iter().zip(&body.results) {
                    let Value { name: value, dtype, .. } = result;
                    if by.gives_position() {
                        let no_better = if by == Reduction::ArgMax { "<=" } else { ">=" };
                        w.line(format!(
                            "if (!is_nan_{dtype}({total}) && !({value} {no_better} {total})) \
                             {{ {best} = as_integer({}); }}",
                            inner.at[read.len() - 1]
                        ));
                    }
                    w.add_to((total, *kept), by, result);
                }
            };
            if unrolled {
                w.each_unrolled(&inner, &visit)
            } else {
                w.each(&inner, visit)
            }
            for ((output, at), total) in outputs.iter().zip(&outer.at[read.len()..]).zip(&totals) {
                let (kept, total, best) = total;
                if by.gives_position() {
                    w.store(output, at, best, DType::I64);
                } else {
                    w.store(output, at, total, *kept);
                }
            }
        });
    }

    fn scan(&mut self, by: Reduction, dim: usize, input: &Operand, output: &Operand) {
        let nest = lines(&[input, output], dim);
        let dtype = input.spec.dtype.widened();
        let len = input.spec.layout.shape[dim];
        let at = along(output, &nest.at[1], dim, "k");
        let value = Value { name: "value".into(), dtype, interval: Interval::ANY };
        self.each(&nest, |w| {
            let kept = w.total("total", by, &value, len);
            w.variable("best", Some(DType::I64), "0");
            w.block(w.language.count("k", len), |w| {
                w.load("value", dtype, input, &along(input, &nest.at[0], dim, "k"));
                w.add_to(("total", kept), by, &value);
                if !by.gives_position() {
                    return w.store(output, &at, "total", kept);
                }
                let reached = format!("value == total || is_nan_{dtype}(value)");
                w.line(format!("if ({reached}) {{ best = as_integer(k); }}"));
                w.store(output, &at, "best", DType::I64);
            });
        });
    }

    /// Stores an element of `source`, or else combines it with what is there.
    pub fn put(
        &mut self,
        from: (&Operand, &Address),
        to: (&Operand, &Address),
        by: Option<Binary>,
    ) {
        let dtype = from.0.spec.dtype.widened();
        self.load("value", dtype, from.0, from.1);
        if let Some(by) = by {
            self.load("before", dtype, to.0, to.1);
            self.declare("after", dtype, &self.binary(by, dtype, "before", "value"));
        }
        self.store(to.0, to.1, if by.is_some() { "after" } else { "value" }, dtype);
    }

    /// Makes `output` a copy of `base`, or zeros.
    pub fn start_as(&mut self, base: Option<&Operand>, output: &Operand) {
        let nest = everywhere(&layouts([output].into_iter().chain(base)));
        let dtype = output.spec.dtype;
        match base {
            Some(base) if base.place == output.place => {}
            Some(base) => {
                self.each(&nest, |w| w.put((base, &nest.at[1]), (output, &nest.at[0]), None))
            }
            None => self.each(&nest, |w| {
                w.declare("zero", dtype, &w.language.literal(0.into(), dtype));
                w.store(output, &nest.at[0], "zero", dtype);
            }),
        }
    }

    fn gather(&mut self, dim: usize, source: &Operand, indices: &Operand, output: &Operand) {
        let nest = everywhere(&[&indices.spec.layout, &without(source, dim), &output.spec.layout]);
        self.each(&nest, |w| {
            w.position(indices, &nest.at[0], source.spec.layout.shape[dim]);
            w.put(
                (source, &along(source, &nest.at[1], dim, "position")),
                (output, &nest.at[2]),
                None,
            );
        });
    }

    fn scatter(&mut self, dim: usize, by: Option<Reduction>, inputs: &[Operand], output: &Operand) {
        let indices = &inputs[1];
        let source = &inputs[2];
        self.start_as(Some(&inputs[0]), output);
        let nest = everywhere(&[&indices.spec.layout, &source.spec.layout, &without(output, dim)]);
        self.each(&nest, |w| {
            w.position(indices, &nest.at[0], output.spec.layout.shape[dim]);
            let at = along(output, &nest.at[2], dim, "position");
            w.put((source, &nest.at[1]), (output, &at), by.map(Reduction::combine));
        });
    }

    fn write_slice(&mut self, write: &WriteSlice, inputs: &[Operand], output: &Operand) {
        let (base, pieces) = inputs.split_at(usize::from(write.background == Background::Input));
        if let Some(shift) = write.shift {
            let amount = &pieces[write.regions.len()];
            self.position(amount, &everywhere(&layouts([amount])).at[0], shift.size);
        }
        if write.background != Background::Covered || write.add {
            self.start_as(base.first(), output);
        }
        for (region, piece) in write.regions.iter().zip(pieces) {
            let nest = everywhere(&[region, &piece.spec.layout]);
            let at = nest.at[0].plus("position", write.shift.map_or(0, |s| s.stride as isize));
            let by = write.add.then_some(Binary::Add);
            self.each(&nest, |w| w.put((piece, &nest.at[1]), (output, &at), by));
        }
    }

    fn fold(&mut self, dim: usize, step: usize, dilation: usize, input: &Operand, to: &Operand) {
        self.start_as(None, to);
        let mut windows = to.spec.layout.clone();
        windows.strides.push(windows.strides[dim] * dilation as isize);
        windows.strides[dim] *= step as isize;
        let nest = everywhere(&[&input.spec.layout, &windows]);
        self.each(&nest, |w| w.put((input, &nest.at[0]), (to, &nest.at[1]), Some(Binary::Add)));
    }

    /// Shell's sort, which needs no memory. Positions settle ties, and so it is stable.
    fn sort(&mut self, dim: usize, descending: bool, input: &Operand, outputs: &[Operand]) {
        let values = &outputs[0];
        let indices = &outputs[1];
        let dtype = input.spec.dtype.widened();
        let nest = lines(&[values, indices, input], dim);
        let len = input.spec.layout.shape[dim];
        let at = |i: usize, by: &str| along([values, indices, input][i], &nest.at[i], dim, by);
        let load = |w: &mut Self, by: &str, [value, index]: [&str; 2]| {
            w.load(value, dtype, values, &at(0, by));
            w.load(index, DType::I64, indices, &at(1, by));
        };
        let store = |w: &mut Self, by: &str, [value, index]: [&str; 2]| {
            w.store(values, &at(0, by), value, dtype);
            w.store(indices, &at(1, by), index, DType::I64);
        };
        let (a, b) = if descending { ("other", "value") } else { ("value", "other") };
        let earlier = format!("less_{dtype}({a}, {b}) || (!less_{dtype}({b}, {a}) && index < its)");
        let gaps = std::iter::successors(Some(1), |gap| Some(3 * gap + 1));
        let widest = gaps.take_while(|&gap| gap < len).last().unwrap_or(0);
        self.each(&nest, |w| {
            w.block(w.language.count("k", len), |w| {
                w.load("value", dtype, input, &at(2, "k"));
                w.declare("index", DType::I64, "as_integer(k)");
                store(w, "k", ["value", "index"]);
            });
            w.variable("gap", None, &widest.to_string());
            w.block("while (gap > 0) {", |w| {
                w.block(w.language.count("k", len), |w| {
                    load(w, "k", ["value", "index"]);
                    w.variable("hole", None, "k");
                    w.block("while (hole >= gap) {", |w| {
                        load(w, "(hole - gap)", ["other", "its"]);
                        w.line(format!("if (!({earlier})) {{ break; }}"));
                        store(w, "hole", ["other", "its"]);
                        w.line("hole -= gap;");
                    });
                    store(w, "hole", ["value", "index"]);
                });
                w.line("gap /= 3;");
            });
        });
    }
}

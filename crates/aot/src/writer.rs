//! The body of a function, line by line: loops, addresses, loads and stores.

use std::fmt;

use rushlight_kernel::program::{Binary, Opcode};
use rushlight_kernel::{DType, Layout, Map};
use rushlight_render::{Dialect, Space, statements};

use crate::language::{Failure, Language};
use crate::{Operand, Place};

pub struct Writer<'a> {
    pub language: Language<'a>,
    pub text: String,
    pub depth: usize,
}

/// An element's number in its buffer: a constant, and a stride for each of some variables.
#[derive(Clone)]
pub struct Address {
    start: usize,
    terms: Vec<(String, isize)>,
}

impl Address {
    /// This, moved by `stride` for each unit of `variable`.
    pub fn plus(&self, variable: &str, stride: isize) -> Self {
        let mut moved = self.clone();
        moved.terms.extend((stride != 0).then(|| (variable.into(), stride)));
        moved
    }

    /// In bytes, for elements of `dtype` in a buffer that starts at `base`.
    fn in_bytes(&self, dtype: DType, base: usize) -> Self {
        let scaled =
            |(name, stride): &(String, isize)| (name.clone(), stride * dtype.size() as isize);
        Self {
            start: base + self.start * dtype.size(),
            terms: self.terms.iter().map(scaled).collect(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Addresses are unsigned, so what is taken away comes last.
        let mut terms: Vec<_> = self.terms.iter().collect();
        terms.sort_by_key(|(_, stride)| *stride < 0);
        write!(f, "{}", self.start)?;
        terms.into_iter().try_for_each(|(name, stride)| {
            write!(f, " {} {} * {name}", if *stride < 0 { '-' } else { '+' }, stride.abs())
        })
    }
}

/// Loops that are yet to be written, and where each of their operands is inside them.
pub struct Nest {
    loops: Vec<(String, usize)>,
    pub at: Vec<Address>,
}

impl Nest {
    /// Over `dims` of the layouts, with the first one's sizes and variables named after `letter`.
    pub fn new(letter: char, layouts: &[&Layout], dims: impl IntoIterator<Item = usize>) -> Self {
        let start = |layout: &&Layout| Address { start: layout.offset, terms: Vec::new() };
        Self { loops: Vec::new(), at: layouts.iter().map(start).collect() }
            .inside(letter, layouts, dims)
    }

    /// Further loops for the first of this nest's operands, to be written inside it.
    pub fn inside(
        &self,
        letter: char,
        layouts: &[&Layout],
        dims: impl IntoIterator<Item = usize>,
    ) -> Self {
        let space = Space::new(layouts, dims);
        let mut nest = Self { loops: Vec::new(), at: self.at[..layouts.len()].to_vec() };
        for (dim, &size) in space.sizes.iter().enumerate().filter(|(_, size)| **size != 1) {
            let name = format!("{letter}{dim}");
            for (at, strides) in nest.at.iter_mut().zip(&space.strides) {
                *at = at.plus(&name, strides[dim]);
            }
            nest.loops.push((name, size));
        }
        nest
    }
}

/// The statements of a program that differ from element to element, and its results.
pub struct Body {
    lines: Vec<String>,
    pub results: Vec<(String, DType)>,
}

impl Writer<'_> {
    pub fn line(&mut self, line: impl AsRef<str>) {
        self.text += &format!("{:1$}{2}\n", "", 4 * self.depth, line.as_ref());
    }

    /// Writes `head`, which opens a block, then `body` and the closing brace.
    pub fn block(&mut self, head: impl AsRef<str>, body: impl FnOnce(&mut Self)) {
        self.line(head);
        self.depth += 1;
        body(self);
        self.depth -= 1;
        self.line("}");
    }

    pub fn each(&mut self, nest: &Nest, body: impl FnOnce(&mut Self)) {
        if nest.loops.iter().all(|(_, size)| *size > 0) {
            self.loops(&nest.loops, body);
        }
    }

    fn loops(&mut self, loops: &[(String, usize)], body: impl FnOnce(&mut Self)) {
        let heads = loops.iter().map(|(name, size)| self.language.count(name, *size));
        let mut heads: Vec<_> = heads.collect();
        let innermost = heads.pop().unwrap_or("{".into());
        for head in &heads {
            self.line(head);
            self.depth += 1;
        }
        self.block(innermost, body);
        for _ in &heads {
            self.depth -= 1;
            self.line("}");
        }
    }

    pub fn declare(&mut self, name: &str, dtype: DType, value: &str) {
        self.line(self.language.declare(name, dtype, value));
    }

    pub fn variable(&mut self, name: &str, dtype: Option<DType>, value: &str) {
        self.line(self.language.variable(name, dtype, value));
    }

    /// The expression that applies `op` to two names.
    pub fn binary(&self, op: Binary, dtype: DType, a: &str, b: &str) -> String {
        self.language.binary(op, dtype).replace("{0}", a).replace("{1}", b)
    }

    /// The expression for an element, widened.
    pub fn load(&self, from: &Operand, at: &Address) -> String {
        let dtype = from.spec.dtype;
        let borrow = if matches!(self.language, Language::Rust) { "&" } else { "" };
        let element = match from.place {
            Place::Arena(base) => format!("load_{dtype}(arena, {})", at.in_bytes(dtype, base)),
            Place::Constant(i) => {
                format!("load_{dtype}({borrow}CONSTANT_{i}, {})", at.in_bytes(dtype, 0))
            }
            Place::Argument(i) => format!("argument{i}[{at}]"),
            Place::Result(i) => format!("result{i}[{at}]"),
        };
        self.language.convert(&element, dtype, dtype.widened())
    }

    /// Stores the variable `name`, which is of `dtype`.
    pub fn store(&mut self, to: &Operand, at: &Address, name: &str, dtype: DType) {
        let (value, dtype) = (self.language.convert(name, dtype, to.spec.dtype), to.spec.dtype);
        self.line(match to.place {
            Place::Arena(base) => {
                format!("store_{dtype}(arena, {}, {value});", at.in_bytes(dtype, base))
            }
            Place::Result(i) => format!("result{i}[{at}] = {value};"),
            Place::Constant(_) | Place::Argument(_) => unreachable!("a plan only reads these"),
        });
    }

    /// Declares `position` as the element of `indices`, which must be under `size`.
    pub fn position(&mut self, indices: &Operand, at: &Address, size: usize) {
        self.declare("given", DType::I64, &self.load(indices, at));
        let fail = self.language.fail(Failure::IndexOutOfRange);
        self.line(format!("if (given < 0 || given >= {size}) {{ {fail} }}"));
        self.variable("position", None, "as_address(given)");
    }

    /// Writes the statements of `map` that are the same for every element, and gives the rest.
    /// `at` has an address for each input and then each counter. `product` is input 0, if given.
    pub fn program(
        &mut self,
        map: &Map,
        product: Option<&str>,
        inputs: &[Operand],
        at: &[Address],
    ) -> Body {
        let (program, skipped) =
            (map.program.expand_calls(|_| true), usize::from(product.is_some()));
        let input = |i: usize| match i.checked_sub(skipped) {
            Some(i) => self.load(&inputs[i], &at[i]),
            None => product.unwrap_or_default().into(),
        };
        let counter = |i: usize| format!("as_integer({})", at[inputs.len() + i]);
        let rendered = statements(&self.language, &program, input, counter);

        let (mut lines, mut fixed) = (Vec::new(), Vec::<bool>::new());
        // With no element, there may be nothing to load.
        let hoists = inputs.iter().all(|input| input.spec.layout.numel() > 0);
        for (step, line) in program.instructions.iter().zip(rendered.text.lines()) {
            let is_fixed = hoists
                && match step.opcode {
                    Opcode::Input(i) => i >= skipped && at[i - skipped].terms.is_empty(),
                    Opcode::Counter(_) => false,
                    _ => step.args().all(|arg| fixed[arg]),
                };
            let divides = matches!(step.opcode, Opcode::Binary(Binary::Div | Binary::Rem));
            let guard = (divides && step.dtype == DType::I64).then(|| {
                let fail = self.language.fail(Failure::DivisionByZero);
                format!("if (r{} == 0) {{ {fail} }}", step.arg(1))
            });
            for line in guard.into_iter().chain([line.into()]) {
                if is_fixed { self.line(line) } else { lines.push(line) }
            }
            fixed.push(is_fixed);
        }
        let dtypes = (0..program.outputs.len()).map(|output| program.output_dtype(output));
        Body { lines, results: rendered.results.into_iter().zip(dtypes).collect() }
    }

    pub fn run(&mut self, body: &Body) {
        body.lines.iter().for_each(|line| self.line(line));
    }
}

//! Source, line by line: loops, loads and stores.

use rushlight_kernel::DType;
use rushlight_kernel::program::Binary;
use rushlight_render::Dialect;

use crate::address::{Address, Nest};
use crate::constants::Constants;
use crate::language::{Failure, Language};
use crate::{Operand, Place};

pub struct Writer<'a> {
    pub language: Language<'a>,
    pub constants: Constants<'a>,
    pub text: String,
    /// What an instruction of code costs in this function, in executed instructions.
    pub price: usize,
    depth: usize,
    /// The pointers in scope, innermost last.
    pins: Vec<Pin>,
}

/// A pointer that the compiler must hold in a register.
struct Pin {
    name: String,
    operand: Operand,
    /// Where it points, as [`Element::index`].
    index: Address,
}

/// Some elements of an operand, from `start` on.
pub struct Run<'a> {
    pub operand: &'a Operand,
    pub start: Address,
    /// How many, if nothing writes their memory meanwhile, so that Rust can borrow them.
    pub len: Option<usize>,
}

/// Where an element lies, as the source can name it.
#[derive(Clone)]
pub struct Element {
    array: String,
    /// In the units that the array is declared in.
    index: Address,
    dtype: DType,
    /// Whether the array is declared as its elements, as the caller's are, or else as bytes.
    is_typed: bool,
    /// How many bytes into a word it starts, if that is known.
    phase: Option<isize>,
}

impl Element {
    /// The element that is so many further on.
    pub fn moved(&self, elements: isize) -> Self {
        let by = elements * if self.is_typed { 1 } else { self.dtype.size() as isize };
        let phase = self.phase.map(|phase| (phase + by).rem_euclid(4));
        Self { index: self.index.moved(by), phase, ..self.clone() }
    }

    /// The expression for its value.
    pub fn value(&self) -> String {
        let Self { array, index, dtype, .. } = self;
        if self.is_typed {
            format!("{array}[{index}]")
        } else {
            format!("load_{dtype}({array}, {index})")
        }
    }

    /// The expression for it and the next three bytes, as an i32.
    pub fn word(&self) -> String {
        let load = if self.phase == Some(0) { "load_i32" } else { "load_unaligned" };
        format!("{load}({}, {})", self.array, self.index)
    }

    /// The length of so many elements, in what its array is declared as.
    fn units(&self, elements: usize) -> usize {
        elements * self.dtype.size() / self.unit().size()
    }

    /// What its array is declared as.
    fn unit(&self) -> DType {
        if self.is_typed { self.dtype } else { DType::U8 }
    }
}

impl<'a> Writer<'a> {
    pub fn new(language: Language<'a>, constants: Constants<'a>) -> Self {
        Self { language, constants, text: String::new(), price: 0, depth: 0, pins: Vec::new() }
    }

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

    /// Runs `body` for each index below `count`.
    pub fn repeat(&mut self, name: &str, count: usize, body: impl FnOnce(&mut Self, Address)) {
        match count {
            0 => {}
            1 => self.block("{", |w| body(w, Address::default())),
            _ => self.block(self.language.count(name, count), |w| body(w, Address::variable(name))),
        }
    }

    pub fn each(&mut self, nest: &Nest, body: impl FnOnce(&mut Self)) {
        if nest.count() == 0 {
            return;
        }
        let heads = nest.loops.iter().map(|(name, size)| self.language.count(name, *size));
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

    /// As [`each`](Self::each), with a copy of `body` for each turn.
    pub fn each_unrolled(&mut self, nest: &Nest, body: &dyn Fn(&mut Self)) {
        for turn in 0..nest.count() {
            self.block("{", |w| {
                let mut rest = turn;
                for (name, size) in nest.loops.iter().rev() {
                    w.variable(name, None, &(rest % size).to_string());
                    rest /= size;
                }
                body(w);
            });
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

    /// An element, from the start of the memory that holds it.
    fn unpinned(&mut self, operand: &Operand, at: &Address) -> Element {
        let (array, base) = match operand.place {
            Place::Arena(base) => ("arena".into(), base),
            Place::Constant(number) => (self.constants.name(number), 0),
            Place::Argument(number) => (format!("argument{number}"), 0),
            Place::Result(number) => (format!("result{number}"), 0),
        };
        let dtype = operand.spec.dtype;
        let is_typed = matches!(operand.place, Place::Argument(_) | Place::Result(_));
        let index = if is_typed { at.clone() } else { at.times(dtype.size()).moved(base as isize) };
        let phase = if is_typed { None } else { index.remainder(4) };
        Element { array, index, dtype, is_typed, phase }
    }

    fn element(&mut self, operand: &Operand, at: &Address) -> Element {
        let element = self.unpinned(operand, at);
        let mut pins = self.pins.iter().rev().filter(|pin| pin.operand == *operand);
        match pins.find_map(|pin| Some((pin.name.clone(), element.index.past(&pin.index)?))) {
            Some((array, index)) => Element { array, index, ..element },
            None => element,
        }
    }

    /// Writes `body` with a pointer to each of some `runs`, which the compiler cannot see through.
    /// Left alone, it goes from the start of the arena, which for all but the first 4 KiB takes a
    /// further instruction on each load and store.
    pub fn pinned(&mut self, runs: &[Run], body: impl FnOnce(&mut Self)) {
        let outer = self.pins.len();
        self.block("{", |w| {
            for &Run { operand, ref start, len } in runs {
                let first = w.unpinned(operand, start);
                let name = format!("pin{}", w.pins.len());
                let kind = w.language.type_name(first.unit());
                let Element { array, index, .. } = &first;
                w.line(match (w.language, len) {
                    (Language::Rust, Some(len)) => {
                        let units = first.units(len);
                        let slice = format!("slice({array}, {index})");
                        format!("let {name}: &[{kind}; {units}] = core::hint::black_box({slice});")
                    }
                    (Language::Rust, None) => continue,
                    (Language::C(_), _) => {
                        let is_written =
                            matches!(operand.place, Place::Arena(_) | Place::Result(_));
                        let qualifier = if is_written { "" } else { "const " };
                        format!("{qualifier}{kind} *{name} = {array} + ({index}); PIN({name});")
                    }
                });
                w.pins.push(Pin { name, operand: operand.clone(), index: first.index });
            }
            body(w);
        });
        self.pins.truncate(outer);
    }

    /// Declares `name` as the `len` elements of `operand` that start `at`, and gives the first.
    /// Loads from those need no arithmetic on addresses, and Rust checks all their bounds at once.
    pub fn slice(&mut self, name: &str, operand: &Operand, at: &Address, len: usize) -> Element {
        let first = self.element(operand, at);
        if len == 1 {
            return first;
        }
        let array = &first.array;
        let start = &first.index;
        let units = first.units(len);
        let kind = self.language.type_name(first.unit());
        self.line(match self.language {
            Language::Rust => format!("let {name}: &[{kind}; {units}] = slice({array}, {start});"),
            Language::C(_) => format!("const {kind} *const {name} = {array} + ({start});"),
        });
        Element { array: name.into(), index: Address::default(), ..first }
    }

    /// Declares `name`, of `dtype`, as an element.
    pub fn load(&mut self, name: &str, dtype: DType, from: &Operand, at: &Address) {
        let value = self.element(from, at).value();
        self.declare(name, dtype, &self.language.convert(&value, from.spec.dtype, dtype));
    }

    /// Stores the variable `name`, which is of `dtype`.
    pub fn store(&mut self, to: &Operand, at: &Address, name: &str, dtype: DType) {
        let element = self.element(to, at);
        let value = self.language.convert(name, dtype, to.spec.dtype);
        let Element { array, index, dtype, is_typed, .. } = element;
        if is_typed {
            self.line(format!("{array}[{index}] = {value};"));
        } else {
            self.line(format!("store_{dtype}({array}, {index}, {value});"));
        }
    }

    /// Declares `position` as the element of `indices`, which must be under `size`.
    pub fn position(&mut self, indices: &Operand, at: &Address, size: usize) {
        self.load("given", DType::I64, indices, at);
        let fail = self.language.fail(Failure::IndexOutOfRange);
        self.line(format!("if (given < 0 || given >= {size}) {{ {fail} }}"));
        self.variable("position", None, "as_address(given)");
    }
}

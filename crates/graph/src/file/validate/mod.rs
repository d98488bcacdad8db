//! Whether a traced graph is safe to run. Kernels and passes trust what they are given, since the
//! core's ops have checked it. A graph from a file has had no such check, and gets this one.
//!
//! Each condition here is one that the kernel crate documents, and a new op's must be added.

mod call;
mod kernels;
mod layout;
mod named;
mod rows;
mod windows;
mod write_slice;

use alloc::string::{String, ToString};
use alloc::vec;
use alloc::vec::Vec;
use core::fmt;

pub(crate) use call::plain_epilogue;
pub(crate) use layout::shape;
use rushlight_kernel::{Named, Op};

use crate::{Graph, Node, ValueId, ValueSource, View, Work};

const MAX_RANK: usize = 32;
/// The most elements in a value or view, and the greatest stride. Their bytes must fit an `isize`.
const MAX_ELEMENTS: usize =
    if usize::BITS < 64 { isize::MAX as usize / 8 } else { 1 << (usize::BITS - 24) };
/// The greatest size, stride, dilation or padding of a window. Times any stride, it fits an i64.
const MAX_DISTANCE: usize = 1 << 22;
/// Building a program, and preparing it for the CPU, each take time in the square of its length.
pub(crate) const MAX_INSTRUCTIONS: usize = 4096;

/// Why a graph may not be run or stored.
#[derive(Debug)]
pub struct Invalid(String);

pub(crate) type Checked<T = ()> = Result<T, Invalid>;

impl Invalid {
    #[cold]
    pub(crate) fn new(reason: impl fmt::Display) -> Self {
        Self(reason.to_string())
    }

    #[cold]
    pub(crate) fn within(self, part: fmt::Arguments) -> Self {
        Self::new(format_args!("{part}: {self}"))
    }
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl core::error::Error for Invalid {}

/// Returns an [`Invalid`] with a formatted reason, unless the condition holds.
macro_rules! require {
    ($condition:expr, $($reason:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return Err($crate::file::Invalid::new(format_args!($($reason)+)));
        }
    }};
}
pub(crate) use require;

/// What has written a value so far.
#[derive(Clone, Copy)]
enum Writer<'a> {
    Nothing,
    Caller,
    Node(&'a Node),
}

struct Validator<'a> {
    graph: &'a Graph,
    writers: Vec<Writer<'a>>,
}

/// Checks a traced graph whose constants are among its inputs. If it passes, it can be run on any
/// inputs that are packed, and have the dtypes and shapes of their values.
pub(crate) fn validate(graph: &Graph) -> Checked {
    let mut validator = Validator { graph, writers: vec![Writer::Nothing; graph.values.len()] };
    for (number, &input) in graph.inputs.iter().enumerate() {
        validator.input(input).map_err(|error| error.within(format_args!("input {number}")))?;
    }
    for (number, node) in graph.nodes.iter().enumerate() {
        validator.node(node).map_err(|error| match node.site {
            Some(site) => error.within(format_args!("{site}, at {}", site.location)),
            None => error.within(format_args!("node {number} ({})", node.name())),
        })?;
    }
    for view in graph.escaping() {
        validator.read(view).map_err(|error| error.within(format_args!("a result")))?;
    }
    validator.writes()
}

impl<'a> Validator<'a> {
    fn input(&mut self, value: ValueId) -> Checked {
        self.write(value, Writer::Caller)?;
        let given = &self.graph.values[value];
        require!(matches!(given.source, ValueSource::Input(_)), "value {value} is no input");
        require!(given.spec.layout.is_contiguous(), "it is not in row-major order");
        Ok(())
    }

    fn node(&mut self, node: &'a Node) -> Checked {
        let name = node.name();
        require!(
            matches!(node.work, Work::Kernel(_)),
            "`{name}` runs code on the host, and a file can hold only kernels"
        );
        node.inputs.iter().try_for_each(|input| self.read(input))?;
        for output in &node.outputs {
            self.write(output.value, Writer::Node(node))?;
            let value = &self.graph.values[output.value];
            let is_whole =
                matches!(value.source, ValueSource::Computed) && value.spec == output.spec;
            require!(is_whole, "an output is not the whole of a computed value");
        }
        node.with_call(&[], call::check).unwrap_or(Ok(()))?;
        self.choices(node)
    }

    fn write(&mut self, value: ValueId, writer: Writer<'a>) -> Checked {
        let is_new = matches!(self.writers.get(value), Some(Writer::Nothing));
        require!(is_new, "value {value} is written twice, or does not exist");
        self.writers[value] = writer;
        layout::dense(&self.graph.values[value].spec.layout)
    }

    fn read(&self, View { value, spec }: &View) -> Checked {
        let is_written = matches!(self.writers.get(*value), Some(Writer::Caller | Writer::Node(_)));
        require!(is_written, "value {value} is read before it is written");
        let whole = &self.graph.values[*value].spec;
        require!(spec.dtype == whole.dtype, "{} elements are read as {}", whole.dtype, spec.dtype);
        layout::inside(&spec.layout, whole.layout.numel())
    }

    /// A max pool's backward may use each choice as a position, unchecked. So they must be those
    /// that the same windows gave on images of the same size.
    fn choices(&self, backward: &Node) -> Checked {
        let Some(Op::Named(Named::MaxPoolBackward(window))) = backward.op() else { return Ok(()) };
        let choices = &backward.inputs[1];
        let are_its_own = match self.writers[choices.value] {
            Writer::Node(forward) => {
                forward.op() == Some(&Op::Named(Named::MaxPool(*window)))
                    && forward.outputs[1].spec.layout.matches(&choices.spec.layout)
                    && forward.inputs[0].spec.layout.shape == backward.outputs[0].spec.layout.shape
            }
            _ => false,
        };
        require!(are_its_own, "its choices are not those of its own pool");
        Ok(())
    }

    fn writes(&mut self) -> Checked {
        for (variable, View { spec, .. }) in &self.graph.writes {
            let is_input = matches!(self.writers.get(*variable), Some(Writer::Caller));
            require!(is_input, "value {variable} is no variable, or is given two new values");
            self.writers[*variable] = Writer::Nothing;
            let old = &self.graph.values[*variable].spec;
            let role = "a variable's new value";
            call::expect_contiguous(role, spec, old.dtype, &old.layout.shape)?;
            require!(spec.layout.offset == 0, "{role} must start at offset 0");
        }
        Ok(())
    }
}

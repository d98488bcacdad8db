//! What fusion rules are made of: giving a map another shape, and joining the programs of two
//! nodes that have the same.

use alloc::borrow::Cow;
use alloc::vec::Vec;

use rushlight_kernel::program::{Builder, Expr, Opcode};
use rushlight_kernel::{Layout, Map, Shape};

use crate::{Node, View};

/// Past this, a kernel has more streams of memory than a prefetcher follows. An optimiser's update,
/// the widest map in common use, is within it.
const MAX_OPERANDS: usize = 20;
/// Past this, a kernel runs out of registers. It also bounds the work of each merge.
pub(super) const MAX_INSTRUCTIONS: usize = 160;

pub(super) fn has_few_operands(node: &Node) -> bool {
    node.inputs.len() + node.outputs.len() <= MAX_OPERANDS
}

/// The map `node` over another shape, such that an operand laid out as `from` is laid out as `to`.
/// It fails if some other operand would need a copy to take that shape.
pub(super) fn reshaped_map<'n>(
    node: &'n Node,
    from: &Layout,
    to: &Layout,
) -> Option<Cow<'n, Node>> {
    if from.matches(to) {
        return Some(Cow::Borrowed(node));
    }
    let reshaping = Reshaping::between(from, to)?;
    let mut node = node.clone();
    for counter in &mut node.map_mut()?.counters {
        *counter = reshaping.apply(counter)?;
    }
    for view in node.inputs.iter_mut().chain(&mut node.outputs) {
        view.spec.layout = reshaping.apply(&view.spec.layout)?;
    }
    Some(Cow::Owned(node))
}

/// The way from one view of a whole buffer to another. With their dimensions in the order of
/// memory both are contiguous, so it is a permute, a reshape and a permute back.
pub(super) struct Reshaping {
    to_memory_order: Shape,
    shape: Shape,
    from_memory_order: Shape,
}

impl Reshaping {
    pub fn between(from: &Layout, to: &Layout) -> Option<Self> {
        let is_whole = |layout: &Layout| layout.offset == 0 && layout.is_dense();
        if !is_whole(from) || !is_whole(to) || from.numel() != to.numel() {
            return None;
        }
        let order = to.order();
        let mut inverse = order.clone();
        for (position, &dim) in order.iter().enumerate() {
            inverse[dim] = position;
        }
        let shape = to.permute(&order).shape;
        Some(Self { to_memory_order: from.order(), shape, from_memory_order: inverse })
    }

    /// Takes a layout in the first view's shape to the second's.
    pub fn apply(&self, layout: &Layout) -> Option<Layout> {
        let reshaped = layout.permute(&self.to_memory_order).reshape(&self.shape)?;
        Some(reshaped.permute(&self.from_memory_order))
    }
}

/// Two nodes over one shape as one, which keeps the outputs of both. At least one is a map, and the
/// result is a node of the other's kind.
pub(super) fn compose(producer: &Node, consumer: &Node) -> Option<Node> {
    let main = if producer.is_product() { producer } else { consumer };
    let builder = Builder::default();
    let mut joint = JointProgram {
        builder: &builder,
        product: main.factors().first().map(|factor| builder.input(factor.spec.dtype)),
        inputs: main.factors().to_vec(),
        counters: Vec::new(),
        in_registers: Vec::new(),
        results: Vec::new(),
    };
    joint.append(producer)?;
    joint.append(consumer)?;

    let mut merged = Node {
        work: main.work.clone(),
        inputs: joint.inputs,
        outputs: [&producer.outputs[..], &consumer.outputs[..]].concat(),
        site: main.site,
        recomputed: producer.recomputed,
    };
    *merged.map_mut()? = Map { program: builder.finish(joint.results), counters: joint.counters };
    Some(merged)
}

/// The program of a merged node, as it is built.
struct JointProgram<'a> {
    builder: &'a Builder,
    /// The program's first input, if it is an epilogue.
    product: Option<Expr<'a>>,
    inputs: Vec<View>,
    counters: Vec<Layout>,
    in_registers: Vec<InRegister<'a>>,
    results: Vec<Expr<'a>>,
}

/// An element that the program has already read or computed.
struct InRegister<'a> {
    view: &'a View,
    element: Expr<'a>,
    is_computed: bool,
}

impl<'a> JointProgram<'a> {
    /// Copies in the program of `node`.
    fn append(&mut self, node: &'a Node) -> Option<()> {
        let mut arguments = Vec::new();
        if node.is_product() {
            arguments.push(self.product?);
        }
        for view in node.elementwise_inputs() {
            arguments.push(self.element_of(view)?);
        }

        let map = node.map()?;
        let builder = self.builder;
        let results = builder.replay(&map.program, |instruction, _| match instruction.opcode {
            Opcode::Input(input) => Some(arguments[input]),
            Opcode::Counter(counter) => Some(self.counter(&map.counters[counter])),
            _ => None,
        });
        for (view, result) in node.outputs.iter().zip(results) {
            // Rounding as a store would have keeps compiled results equal to eager ones.
            let element = result.cast(view.spec.dtype);
            self.in_registers.push(InRegister { view, element, is_computed: true });
            self.results.push(result);
        }
        Some(())
    }

    /// The element that `view` gives, which is a new input unless the program has it. There is
    /// none if the program computes that value, but this view wants another of its elements.
    fn element_of(&mut self, view: &'a View) -> Option<Expr<'a>> {
        let mut is_computed_here = false;
        for known in self.in_registers.iter().filter(|known| known.view.value == view.value) {
            if known.view.spec.layout.matches(&view.spec.layout) {
                return Some(known.element);
            }
            is_computed_here |= known.is_computed;
        }
        if is_computed_here {
            return None;
        }
        let element = self.builder.input(view.spec.dtype);
        self.inputs.push(view.clone());
        self.in_registers.push(InRegister { view, element, is_computed: false });
        Some(element)
    }

    /// The counter with this layout, which is added if it is new.
    fn counter(&mut self, layout: &Layout) -> Expr<'a> {
        if let Some(number) = self.counters.iter().position(|known| known.matches(layout)) {
            return self.builder.counter(number);
        }
        self.counters.push(layout.clone());
        self.builder.counter(self.counters.len() - 1)
    }
}

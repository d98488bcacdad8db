//! Arithmetic on shapes. Exporters spell a vector such as `[x.size(0), x.size(1), 12, 64]` in seven
//! nodes, which a call without a plan would run as tensor ops. Here it becomes one.

use std::collections::HashMap;

use rushlight::DType;

use super::recognise::int;
use super::{Attribute, Graph, Node, Slot, SlotSource};
use crate::{ElementType, ops};

/// The most terms in a list. No shape has more, and each `Concat` could double them.
const MAX_TERMS: usize = 32;

/// A vector of i64, or one of them, that follows from the shapes of some tensors.
#[derive(Clone)]
pub(crate) struct SizeList {
    pub terms: Vec<Term>,
    pub is_scalar: bool,
}

/// Part of a [`SizeList`]. A tensor is a slot while a list is made, and an input of its node after.
#[derive(Clone, Copy)]
pub(crate) enum Term {
    Number(i64),
    /// The size along an axis, which the tensor must have.
    Size {
        tensor: usize,
        axis: i64,
    },
    /// The sizes along as many of these axes as the tensor has.
    Sizes {
        tensor: usize,
        start: i64,
        end: i64,
    },
}

/// Has each node that only picks and joins sizes, or reshapes to them, read them from the tensors
/// themselves.
pub(super) fn join(graph: &mut Graph) {
    let mut lists = Lists { sources: &graph.sources, made: HashMap::new() };
    for node in &mut graph.nodes {
        let [Some(output)] = node.outputs[..] else { continue };
        if let Some(list) = lists.result_of(node) {
            node.operator = &ops::SPELLED_SIZES;
            node.inputs.clear();
            attach(node, list.clone());
            lists.made.insert(output, list);
        } else if node.operator.name == "Reshape"
            && let Some(list) = lists.input(node, 1)
        {
            node.operator = &ops::SPELLED_RESHAPE;
            node.inputs.truncate(1);
            attach(node, list);
        }
    }
}

/// Makes `list` the node's attribute `sizes`, and the tensors that it reads further inputs.
fn attach(node: &mut Node, mut list: SizeList) {
    for term in &mut list.terms {
        if let Term::Size { tensor, .. } | Term::Sizes { tensor, .. } = term {
            node.inputs.push(Some(*tensor));
            *tensor = node.inputs.len() - 1;
        }
    }
    // Before any of that name in the file, so that it is the one found.
    node.attributes.insert(0, ("sizes".into(), Attribute::Sizes(list)));
}

struct Lists<'a> {
    sources: &'a [SlotSource],
    /// By the slot that holds each.
    made: HashMap<Slot, SizeList>,
}

impl Lists<'_> {
    fn result_of(&self, node: &Node) -> Option<SizeList> {
        match node.operator.name {
            "Shape" => shape(node),
            "Gather" => self.gather(node),
            "Slice" => self.slice(node),
            "Unsqueeze" => self.unsqueeze(node),
            "Concat" => self.concat(node),
            "Cast" if int(node, "to") == Some(ElementType::I64 as i64) => self.input(node, 0),
            _ => None,
        }
    }

    fn input(&self, node: &Node, input: usize) -> Option<SizeList> {
        let slot = (*node.inputs.get(input)?)?;
        let SlotSource::Constant(value) = &self.sources[slot] else {
            return self.made.get(&slot).cloned();
        };
        let tensor = value.tensor().ok()?;
        let is_integer = value.element_type() == Some(DType::I64.into());
        if !is_integer || tensor.rank() > 1 || tensor.numel() > MAX_TERMS {
            return None;
        }
        let terms = tensor.to_vec().ok()?.into_iter().map(Term::Number).collect();
        Some(SizeList { terms, is_scalar: tensor.rank() == 0 })
    }

    /// The only number in an input, or in the attribute that older versions have in its place.
    fn setting(&self, node: &Node, input: usize, name: &str) -> Option<i64> {
        match node.attribute(name) {
            Some(Attribute::Ints(numbers)) if numbers.len() == 1 => Some(numbers[0]),
            Some(_) => None,
            None => self.input(node, input)?.number(),
        }
    }

    /// The same for a setting that may be left out.
    fn setting_or(&self, node: &Node, input: usize, name: &str, default: i64) -> Option<i64> {
        let is_input = node.inputs.get(input).is_some_and(Option::is_some);
        if is_input || node.attribute(name).is_some() {
            return self.setting(node, input, name);
        }
        Some(default)
    }

    fn gather(&self, node: &Node) -> Option<SizeList> {
        let tensor = self.input(node, 0)?.whole_shape()?;
        let index = self.input(node, 1)?;
        let terms = vec![Term::Size { tensor, axis: index.number()? }];
        is_first_axis(int_or(node, "axis", 0)?).then_some(SizeList { terms, ..index })
    }

    fn slice(&self, node: &Node) -> Option<SizeList> {
        let tensor = self.input(node, 0)?.whole_shape()?;
        let start = self.setting(node, 1, "starts")?;
        let end = self.setting(node, 2, "ends")?;
        let is_plain = is_first_axis(self.setting_or(node, 3, "axes", 0)?)
            && self.setting_or(node, 4, "steps", 1)? == 1;
        is_plain.then(|| SizeList::vector(vec![Term::Sizes { tensor, start, end }]))
    }

    fn unsqueeze(&self, node: &Node) -> Option<SizeList> {
        let list = self.input(node, 0)?;
        let makes_vector = list.is_scalar && is_first_axis(self.setting(node, 1, "axes")?);
        makes_vector.then(|| SizeList::vector(list.terms))
    }

    fn concat(&self, node: &Node) -> Option<SizeList> {
        let mut terms = Vec::new();
        for input in 0..node.inputs.len() {
            let part = self.input(node, input)?;
            if part.is_scalar || terms.len() + part.terms.len() > MAX_TERMS {
                return None;
            }
            terms.extend(part.terms);
        }
        let is_valid = !node.inputs.is_empty() && is_first_axis(int_or(node, "axis", 0)?);
        is_valid.then(|| SizeList::vector(terms))
    }
}

fn shape(node: &Node) -> Option<SizeList> {
    let tensor = (*node.inputs.first()?)?;
    let start = int_or(node, "start", 0)?;
    let end = int_or(node, "end", i64::MAX)?;
    Some(SizeList::vector(vec![Term::Sizes { tensor, start, end }]))
}

/// An attribute or its default; or `None` if it is of another type.
fn int_or(node: &Node, name: &str, default: i64) -> Option<i64> {
    if node.attribute(name).is_some() { int(node, name) } else { Some(default) }
}

/// Whether this names the axis of a vector.
fn is_first_axis(axis: i64) -> bool {
    matches!(axis, 0 | -1)
}

impl SizeList {
    fn vector(terms: Vec<Term>) -> Self {
        Self { terms, is_scalar: false }
    }

    /// Its only term, if that is a number.
    fn number(&self) -> Option<i64> {
        if let [Term::Number(number)] = self.terms[..] { Some(number) } else { None }
    }

    /// The tensor whose whole shape it is.
    fn whole_shape(&self) -> Option<Slot> {
        match self.terms[..] {
            [Term::Sizes { tensor, start: 0, end: i64::MAX }] => Some(tensor),
            _ => None,
        }
    }
}

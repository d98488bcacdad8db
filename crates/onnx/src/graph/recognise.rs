//! Attention, the norms, GELU and SiLU, as exporters spell them out in small operators.
//!
//! The last node of a match is replaced by one that reads the match's inputs. The others go if
//! nothing else needs them. Shapes are not known yet, so each replacement must serve for any.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Attribute, Graph, Node, Slot, SlotSource};
use crate::ElementType;
use crate::ops::{self, Operator};

/// An operator, its inputs and its attributes.
pub(super) type Replacement = (&'static Operator, Vec<Option<Slot>>, Vec<(String, Attribute)>);

pub(super) fn rewrite(graph: &mut Graph) {
    let mut readers = vec![0; graph.sources.len()];
    for slot in graph.nodes.iter().flat_map(Node::reads).chain(graph.outputs.iter().copied()) {
        readers[slot] += 1;
    }
    let mut makers = vec![None; graph.sources.len()];
    for at in 0..graph.nodes.len() {
        let Some(&Some(output)) = graph.nodes[at].outputs.first() else { continue };
        makers[output] = Some(at);
        if graph.nodes[at].outputs.len() > 1 {
            continue;
        }
        let view = View { graph, makers: &makers, readers: &readers };
        let rules = [
            View::attention,
            View::norm,
            View::affine,
            View::gelu,
            View::silu,
            View::quantized,
            View::rescaled,
            View::biased,
        ];
        if let Some(replacement) = rules.iter().find_map(|rule| rule(view, output)) {
            let node = &mut graph.nodes[at];
            (node.operator, node.inputs, node.attributes) = replacement;
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub graph: &'a Graph,
    /// For each slot that is a node's first output, that node.
    makers: &'a [Option<usize>],
    /// For each slot, how many nodes and outputs read it in the file.
    pub readers: &'a [usize],
}

pub(super) fn int(node: &Node, name: &str) -> Option<i64> {
    if let Attribute::Int(value) = node.attribute(name)? { Some(*value) } else { None }
}

fn near(a: f64, b: f64) -> bool {
    (a - b).abs() <= 1e-4 * b.abs()
}

impl<'a> View<'a> {
    /// The node that makes `slot`, if it is this operator.
    pub(super) fn node(self, slot: Slot, name: &str) -> Option<&'a Node> {
        Some(&self.graph.nodes[self.makers[slot]?]).filter(|node| node.operator.name == name)
    }

    /// The inputs of that node.
    pub(super) fn of<const N: usize>(self, slot: Slot, name: &str) -> Option<[Slot; N]> {
        let inputs = self.node(slot, name)?.inputs.iter().copied();
        inputs.collect::<Option<Vec<_>>>()?.try_into().ok()
    }

    /// What `f` makes of that node's two inputs, in either order.
    pub(super) fn either<T>(
        self,
        slot: Slot,
        name: &str,
        f: impl Fn(Slot, Slot) -> Option<T>,
    ) -> Option<T> {
        let [a, b] = self.of(slot, name)?;
        f(a, b).or_else(|| f(b, a))
    }

    fn constant(self, slot: Slot) -> Option<&'a rushlight::Tensor> {
        if let SlotSource::Constant(value) = &self.graph.sources[slot] {
            value.tensor().ok()
        } else {
            None
        }
    }

    fn number(self, slot: Slot) -> Option<f64> {
        self.constant(slot).filter(|tensor| tensor.rank() == 0)?.item().ok()
    }

    /// `x`, if `slot` is `x + term`.
    fn plus(self, slot: Slot, term: f64) -> Option<Slot> {
        self.either(slot, "Add", |x, number| (self.number(number)? == term).then_some(x))
    }

    /// `slot` as a number times a product of other slots, in order.
    fn factors(self, slot: Slot, depth: usize) -> (f64, Vec<Slot>) {
        if let Some(number) = self.number(slot) {
            return (number, Vec::new());
        }
        let split = || {
            if let Some([a, b]) = self.of(slot, "Mul") {
                let (x, left) = self.factors(a, depth - 1);
                let (y, right) = self.factors(b, depth - 1);
                return Some((x * y, [left, right].concat()));
            } else if let Some([a, b]) = self.of(slot, "Div") {
                // A quotient of integers is truncated.
                if !self.constant(b)?.dtype().is_floating_point() {
                    return None;
                }
                let (number, slots) = self.factors(a, depth - 1);
                return Some((number / self.number(b)?, slots));
            }
            let [x, power] = self.of(slot, "Pow")?;
            let power = self.number(power).filter(|power| [2.0, 3.0].contains(power))?;
            Some((1.0, vec![x; power as usize]))
        };
        (depth > 0).then(split).flatten().unwrap_or((1.0, vec![slot]))
    }

    /// Whether `slot` is `number · x^power`, where `x` may itself be a product.
    fn is_power(self, slot: Slot, number: f64, x: Slot, power: usize) -> bool {
        (1..4)
            .map(|depth| self.factors(slot, depth))
            .any(|(found, slots)| near(found, number) && slots == vec![x; power])
    }

    /// `0.5 · x · (1 + erf(x / √2))`, or the same with `tanh(√(2/π) · (x + 0.044715 · x³))`.
    fn gelu(self, slot: Slot) -> Option<Replacement> {
        self.node(slot, "Mul")?;
        let (half, slots) = self.factors(slot, 2);
        let &[a, b] = &slots[..] else { return None };
        let approximation = |x: Slot, gate: Slot| {
            let gate = self.plus(gate, 1.0)?;
            if let Some([inner]) = self.of(gate, "Erf") {
                return self.is_power(inner, FRAC_1_SQRT_2, x, 1).then_some((x, "none"));
            }
            let (scale, sum) = self.factors(self.of::<1>(gate, "Tanh")?[0], 1);
            let fits = near(scale, FRAC_2_SQRT_PI * FRAC_1_SQRT_2) && sum.len() == 1;
            let cubic =
                |a, b| (fits && a == x && self.is_power(b, 0.044715, x, 3)).then_some((x, "tanh"));
            self.either(*sum.first()?, "Add", cubic)
        };
        if half != 0.5 {
            return None;
        }
        let (x, name) = approximation(a, b).or_else(|| approximation(b, a))?;
        let operator = ops::find("", "Gelu", Some(20)).ok()?;
        Some((operator, vec![Some(x)], vec![("approximate".into(), Attribute::Text(name.into()))]))
    }

    /// `x · sigmoid(x)`.
    fn silu(self, slot: Slot) -> Option<Replacement> {
        let x =
            self.either(slot, "Mul", |x, gate| (self.of(gate, "Sigmoid")? == [x]).then_some(x))?;
        Some((ops::find("", "Swish", Some(24)).ok()?, vec![Some(x)], Vec::new()))
    }

    /// What `slot` is the mean of, and over which axes, if they are kept.
    fn mean(self, slot: Slot) -> Option<(Slot, Vec<i64>)> {
        let node = self.node(slot, "ReduceMean").filter(|node| int(node, "keepdims") != Some(0))?;
        let axes = match node.attribute("axes") {
            Some(Attribute::Ints(axes)) => axes.clone(),
            _ => self.constant((*node.inputs.get(1)?)?)?.to_vec().ok()?,
        };
        (!axes.is_empty()).then_some(((*node.inputs.first()?)?, axes))
    }

    /// `d / sqrt(mean(d²) + eps)`, where `d` is `x - mean(x)` for layer norm, or else just `x`.
    fn norm(self, slot: Slot) -> Option<Replacement> {
        let inverse = |slot| {
            let quotient =
                || self.of(slot, "Div").filter(|&[one, _]| self.number(one) == Some(1.0));
            self.of(slot, "Reciprocal").map(|[x]| x).or_else(|| Some(quotient()?[1]))
        };
        let [d, deviation] = self
            .of(slot, "Div")
            .or_else(|| self.either(slot, "Mul", |d, factor| Some([d, inverse(factor)?])))?;
        let [variance] = self.of(deviation, "Sqrt")?;
        let ((squares, axes), eps) =
            self.either(variance, "Add", |mean, eps| Some((self.mean(mean)?, self.number(eps)?)))?;
        if self.factors(squares, 1) != (1.0, vec![d, d]) {
            return None;
        }
        let centred =
            self.of(d, "Sub").filter(|&[x, mean]| self.mean(mean) == Some((x, axes.clone())));
        let attributes = vec![
            ("axes".into(), Attribute::Ints(axes)),
            ("epsilon".into(), Attribute::Float(eps as f32)),
            ("centred".into(), Attribute::Int(centred.is_some().into())),
        ];
        Some((&ops::SPELLED_NORM, vec![Some(centred.map_or(d, |[x, _]| x))], attributes))
    }

    /// A recognised norm times a weight, and then plus a bias.
    fn affine(self, slot: Slot) -> Option<Replacement> {
        let extend = |name, inputs: usize| {
            self.either(slot, name, |norm, weight| {
                let norm = self
                    .node(norm, ops::SPELLED_NORM.name)
                    .filter(|norm| norm.inputs.len() == inputs)?;
                let stored = !matches!(self.graph.sources[weight], SlotSource::Computed);
                stored.then(|| (norm, [&norm.inputs[..], &[Some(weight)]].concat()))
            })
        };
        let (norm, inputs) = extend("Mul", 1).or_else(|| extend("Add", 2))?;
        let copy = |name: &str| Some((name.into(), norm.attribute(name)?.clone()));
        Some((
            &ops::SPELLED_NORM,
            inputs,
            ["axes", "epsilon", "centred"].into_iter().filter_map(copy).collect(),
        ))
    }

    /// What `slot` was before any casts to a float.
    fn uncast(self, mut slot: Slot) -> Slot {
        let floats = [ElementType::F32, ElementType::F16, ElementType::BF16]
            .map(|element| Some(element as i64));
        for _ in 0..2 {
            let cast = self.node(slot, "Cast").filter(|node| floats.contains(&int(node, "to")));
            slot = cast.and_then(|_| self.of(slot, "Cast")).map_or(slot, |[before]| before);
        }
        slot
    }

    /// `slot` as another slot times a number, which may be 1.
    fn unscaled(self, slot: Slot) -> (Slot, f64) {
        let (scale, slots) = self.factors(slot, 1);
        if let [x] = slots[..] { (x, scale) } else { (slot, 1.0) }
    }

    /// The two sides of a product of matrices, and all the numbers that scale them or it. PyTorch
    /// scales the keys too, which would be a pass over a whole cache.
    fn scaled_product(self, slot: Slot) -> Option<([Slot; 2], f64)> {
        let (product, scale) = self.unscaled(self.uncast(slot));
        let [left, right] = self.of(self.uncast(product), "MatMul")?;
        let (left, left_scale) = self.unscaled(left);
        let (right, right_scale) = self.unscaled(right);
        Some(([left, right], scale * left_scale * right_scale))
    }

    /// `softmax(q · k · scale + mask) · v`.
    fn attention(self, slot: Slot) -> Option<Replacement> {
        let [weights, v] = self.of(slot, "MatMul")?;
        let mut weights = self.uncast(weights);
        // PyTorch zeroes the rows that see no key, as our op does.
        if let Some([missing, zero, kept]) = self.of(weights, "Where") {
            let zero = self.constant(zero).filter(|zero| zero.numel() == 1)?.item::<f64>().ok()?;
            weights = (zero == 0.0 && self.of(missing, "IsNaN") == Some([kept])).then_some(kept)?;
        }
        let softmax = self.node(weights, "Softmax")?;
        let axis = int(softmax, "axis").or((softmax.opset >= 13).then_some(-1))?;
        let scores = self.uncast(self.of::<1>(weights, "Softmax")?[0]);
        let masked = |scores, mask| Some((self.scaled_product(scores)?, Some(mask)));
        let (([q, k], scale), mask) = match self.scaled_product(scores) {
            Some(product) => (product, None),
            None => self.either(scores, "Add", masked)?,
        };
        let attributes = vec![
            ("scale".into(), Attribute::Float(scale as f32)),
            ("axis".into(), Attribute::Int(axis)),
            ("flattens".into(), Attribute::Int((softmax.opset < 13).into())),
        ];
        Some((&ops::SPELLED_ATTENTION, vec![Some(q), Some(k), Some(v), mask], attributes))
    }
}

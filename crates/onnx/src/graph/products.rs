//! Products, and the nodes around them that one kernel can take on: a bias, or the scales of a
//! quantised model. They are matched as in [`recognise`](super::recognise).

use super::recognise::{Replacement, View, int};
use super::{Attribute, Node, Slot, SlotSource};
use crate::ElementType;
use crate::ops;

const TO_FLOAT: &str = "com.microsoft.MatMulIntegerToFloat";

/// A node's first `N` inputs, of which the last may be left out.
fn padded<const N: usize>(node: &Node) -> [Option<Slot>; N] {
    std::array::from_fn(|input| node.inputs.get(input).copied().flatten())
}

impl<'a> View<'a> {
    fn is_stored(self, slot: Slot) -> bool {
        !matches!(self.graph.sources[slot], SlotSource::Computed)
    }

    /// The node that makes `slot`, if it is this operator and only one node reads that.
    fn only(self, slot: Slot, name: &str) -> Option<&'a Node> {
        if self.readers[slot] == 1 { self.node(slot, name) } else { None }
    }

    /// A product by a stored weight, plus a stored bias.
    pub(super) fn biased(self, slot: Slot) -> Option<Replacement> {
        self.either(slot, "Add", |product, bias| {
            if !self.is_stored(bias) {
                return None;
            }
            if let Some(node) = self.only(product, TO_FLOAT) {
                let inputs = padded::<7>(node);
                let biased = [&inputs[..6], &[Some(bias)]].concat();
                return inputs[6].is_none().then_some((node.operator, biased, Vec::new()));
            }
            self.only(product, "MatMul")?;
            let [x, weight] = self.of(product, "MatMul")?;
            let inputs = vec![Some(x), Some(weight), Some(bias)];
            self.is_stored(weight).then_some((&ops::SPELLED_LINEAR, inputs, Vec::new()))
        })
    }

    /// The dynamic quantiser's `float(MatMulInteger(a, b)) · (scale of a · scale of b)`.
    pub(super) fn rescaled(self, slot: Slot) -> Option<Replacement> {
        self.either(slot, "Mul", |floats, scales| {
            let cast = self.only(floats, "Cast")?;
            if int(cast, "to")? != ElementType::F32 as i64 {
                return None;
            }
            let [sums] = self.of(floats, "Cast")?;
            let [a, b, a_zero, b_zero] = padded(self.only(sums, "MatMulInteger")?);
            let a_scale = (*self.node(a?, "DynamicQuantizeLinear")?.outputs.get(1)?)?;
            let b_scale =
                self.either(scales, "Mul", |one, other| (one == a_scale).then_some(other))?;
            let operator = ops::find("com.microsoft", "MatMulIntegerToFloat", Some(1)).ok()?;
            Some((operator, vec![a, b, Some(a_scale), Some(b_scale), a_zero, b_zero], Vec::new()))
        })
    }

    /// The `DequantizeLinear` that makes `slot`, unless it has blocks or converts its result.
    fn dequantizing(self, slot: Option<Slot>) -> Option<&'a Node> {
        let names = ["DequantizeLinear", "com.microsoft.DequantizeLinear"];
        let node = names.into_iter().find_map(|name| self.node(slot?, name))?;
        let is_set = |name| node.attribute(name).is_some() && int(node, name) != Some(0);
        (!is_set("block_size") && !is_set("output_dtype")).then_some(node)
    }

    /// A product whose factors are both dequantised.
    pub(super) fn quantized(self, slot: Slot) -> Option<Replacement> {
        let operators = [&ops::QUANTIZED_CONV, &ops::QUANTIZED_MATMUL, &ops::QUANTIZED_GEMM];
        let (operator, node) =
            operators.into_iter().find_map(|known| Some((known, self.node(slot, known.name)?)))?;
        let [x, weight, bias] = padded(node);
        let x = self.dequantizing(x)?;
        let weight = self.dequantizing(weight)?;
        // Any other constant is better dequantised once.
        if let SlotSource::Constant(value) = &self.graph.sources[padded::<1>(weight)[0]?]
            && !matches!(value.element_type(), Some(ElementType::I8 | ElementType::U8))
        {
            return None;
        }
        let own = node.attributes.iter().cloned();
        let axes = [("input_axis", x), ("weight_axis", weight)].into_iter().map(|(name, node)| {
            (name.into(), node.attribute("axis").cloned().unwrap_or(Attribute::Int(1)))
        });
        let inputs = [&padded::<3>(x)[..], &padded::<3>(weight), &[bias]].concat();
        Some((operator, inputs, axes.chain(own).collect()))
    }
}

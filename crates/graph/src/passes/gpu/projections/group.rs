//! A node of [`Projections`], taken apart so that it can grow, and put together again.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::op::{Background, Shift};
use rushlight_kernel::projections::{Part, Product, Projections, Write};
use rushlight_kernel::row::Norm;
use rushlight_kernel::{Layout, Map, Named, Op, Quant, Spec};

use super::inline::inlined;
use crate::passes::compose::{MAX_INSTRUCTIONS, has_few_operands};
use crate::{Node, ValueId, View, Work};

/// The most products that one element takes: a gate's two, or a feature and its partner.
const MAX_PRODUCTS: usize = 2;
/// Each weight adds a loop to the kernel. Attention has three, and a LoRA on each has three more.
const MAX_WEIGHTS: usize = 6;
/// The value of a stand-in for the product by the first weight. The other weights' follow it.
const FIRST_PRODUCT: ValueId = ValueId::MAX / 2;

pub struct Group {
    x: View,
    norm: Option<Norm>,
    norm_operands: Vec<View>,
    weights: Vec<View>,
    formats: Vec<Option<Quant>>,
    members: Vec<Member>,
}

/// A [`Part`] as a map node, which reads stand-ins for the products.
pub struct Member {
    map: Node,
    /// If there is one, the map's output is the region that it writes.
    cache_write: Option<CacheWrite>,
}

/// A write of one piece into a cache, at a place that only the device knows.
struct CacheWrite {
    output: View,
    background: View,
    amount: View,
    shift: Shift,
}

impl Group {
    /// From a product, or from a group as a node.
    pub fn of(node: &Node) -> Option<Self> {
        let mut group = Self {
            x: node.inputs[0].clone(),
            norm: None,
            norm_operands: Vec::new(),
            weights: Vec::new(),
            formats: Vec::new(),
            members: Vec::new(),
        };
        let Some(Op::Named(Named::Projections(op))) = node.op() else {
            let member = group.multiply(node)?;
            group.members.push(member);
            return Some(group);
        };
        group.norm = op.norm;
        group.norm_operands = node.inputs[op.norm_inputs()].to_vec();
        group.weights = node.inputs[op.weight_inputs()].to_vec();
        group.formats = op.weights.clone();
        for (part, operands) in op.operands() {
            let products = part.products.iter().map(|product| group.stand_in(product));
            let inputs = products.chain(node.inputs[operands.inputs].iter().cloned()).collect();
            let mut map =
                Node::of_map(part.map.clone(), inputs, node.outputs[operands.outputs].into());
            let mut cache_write = None;
            if let Some((write, at)) = part.write.as_ref().zip(operands.background) {
                cache_write = Some(CacheWrite {
                    output: map.outputs[0].clone(),
                    background: node.inputs[at].clone(),
                    amount: node.inputs[at + 1].clone(),
                    shift: write.shift,
                });
                map.outputs[0].spec.layout = write.region.clone();
            }
            group.members.push(Member { map, cache_write });
        }
        Some(group)
    }

    fn stand_in(&self, product: &Product) -> View {
        let spec = Spec { dtype: self.x.spec.dtype.widened(), layout: product.layout.clone() };
        View { value: FIRST_PRODUCT + product.weight, spec }
    }

    /// Takes on the weight of a plain product, and gives its epilogue.
    pub fn multiply(&mut self, node: &Node) -> Option<Member> {
        let (format, epilogue) = match node.op()? {
            Op::Matmul(epilogue) => (None, epilogue),
            Op::Named(Named::QuantizedMatmul(format, epilogue)) => (Some(*format), epilogue),
            _ => return None,
        };
        let weight = &node.inputs[1];
        let is_made_here = self.members.iter().any(|member| member.map.writes(weight.value));
        if self.weights.len() == MAX_WEIGHTS || is_made_here {
            return None;
        }
        let layout = Layout::contiguous(&node.outputs[0].spec.layout.shape);
        let mut inputs = vec![self.stand_in(&Product { weight: self.weights.len(), layout })];
        inputs.extend_from_slice(&node.inputs[2..]);
        self.weights.push(weight.clone());
        self.formats.push(format);
        Some(Member {
            map: Node::of_map(epilogue.clone(), inputs, node.outputs.clone()),
            cache_write: None,
        })
    }

    /// Does the work of the norm `node`, if `x` is all of its result and nothing else needs that.
    pub fn normalise(&mut self, norm: Norm, node: &Node, uses: &[usize]) -> Option<()> {
        let input = &node.inputs[0];
        let normed = &node.outputs[0];
        let written = &normed.spec.layout;
        let read = &self.x.spec.layout;
        let readers: usize = node.outputs.iter().map(|output| uses[output.value]).sum();
        let fits = self.norm.is_none()
            && readers == 1
            && self.x.value == normed.value
            && input.spec.dtype == normed.spec.dtype
            && written.numel() == read.numel()
            && written.shape.last() == read.shape.last()
            && written.reshape(&read.shape)?.matches(read)
            && node.inputs[1..].iter().all(|operand| operand.spec.layout.rank() == 1);
        if !fits {
            return None;
        }
        let layout = input.spec.layout.reshape(&read.shape)?;
        self.x = View { value: input.value, spec: Spec { dtype: input.spec.dtype, layout } };
        self.norm = Some(norm);
        self.norm_operands = node.inputs[1..].to_vec();
        Some(())
    }

    /// Adds `member`, which stands for `node`. The members that it reads become part of it, so
    /// nothing else may read them.
    pub fn add(&mut self, mut member: Member, node: &Node, uses: &[usize]) -> Option<()> {
        for earlier in core::mem::take(&mut self.members) {
            let outputs = &earlier.map.outputs;
            if outputs.iter().all(|output| !node.reads(output.value)) {
                self.members.push(earlier);
                continue;
            }
            let is_private = |view: &View| uses[view.value] == member.map.reads_of(view.value);
            if earlier.cache_write.is_some() || !outputs.iter().all(is_private) {
                return None;
            }
            member.map = inlined(&earlier.map, &member.map)?;
        }
        self.members.push(member);
        Some(())
    }

    /// A node from the same site as `model`.
    pub fn into_node(self, model: &Node) -> Option<Node> {
        let mut inputs = [vec![self.x], self.norm_operands, self.weights].concat();
        let mut outputs = Vec::new();
        let mut parts = Vec::new();
        for member in self.members {
            parts.push(member.into_part(&mut inputs, &mut outputs)?);
        }
        let op = Projections { norm: self.norm, weights: self.formats, parts };
        let work = Work::Kernel(Op::Named(Named::Projections(op)));
        Some(Node { work, inputs, outputs, ..*model })
    }
}

impl Member {
    /// From a map, or from a write of one piece at a place that only the device knows.
    pub fn of(node: &Node) -> Option<Self> {
        let Op::WriteSlice(write) = node.op()? else {
            return Some(Self { map: node.clone(), cache_write: None });
        };
        let shift = write.shift?;
        let [region] = &write.regions[..] else { return None };
        let [background, piece, amount] = &node.inputs[..] else { return None };
        if write.add || write.background != Background::Input || region.numel() == 0 {
            return None;
        }
        let output = node.outputs[0].clone();
        let spec = Spec { dtype: output.spec.dtype, layout: region.clone() };
        let region = View { value: output.value, spec };
        let map = Node::of_map(Map::identity(piece.spec.dtype), vec![piece.clone()], vec![region]);
        let cache_write =
            CacheWrite { output, background: background.clone(), amount: amount.clone(), shift };
        Some(Self { map, cache_write: Some(cache_write) })
    }

    /// Adds its operands to those of the call, unless it has grown too large.
    fn into_part(self, inputs: &mut Vec<View>, outputs: &mut Vec<View>) -> Option<Part> {
        let node = self.map;
        let mut map = node.map()?.clone();
        let (products, others): (Vec<usize>, Vec<usize>) =
            (0..node.inputs.len()).partition(|&i| node.inputs[i].value >= FIRST_PRODUCT);
        let fits = (1..=MAX_PRODUCTS).contains(&products.len())
            && map.program.instructions.len() <= MAX_INSTRUCTIONS
            && has_few_operands(&node);
        if !fits {
            return None;
        }
        map.program.keep_inputs(&[&products[..], &others].concat());
        inputs.extend(others.iter().map(|&i| node.inputs[i].clone()));
        let mut write = None;
        if let Some(CacheWrite { output, background, amount, shift }) = self.cache_write {
            write = Some(Write { region: node.outputs[0].spec.layout.clone(), shift });
            inputs.extend([background, amount]);
            outputs.push(output);
        } else {
            outputs.extend_from_slice(&node.outputs);
        }
        let product = |&i: &usize| Product {
            weight: node.inputs[i].value - FIRST_PRODUCT,
            layout: node.inputs[i].spec.layout.clone(),
        };
        Some(Part { products: products.iter().map(product).collect(), map, write })
    }
}

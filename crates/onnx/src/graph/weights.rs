//! Which initialisers are parameters. Exporters store settings and plain numbers the same way as
//! weights, and training those would change what the model means.

use std::collections::{HashMap, HashSet};

use rushlight::{Result, Variable};

use super::SlotSource;
use super::load::Variables;
use crate::element::Kind;
use crate::{Value, proto};

#[derive(Clone, Copy)]
pub(super) enum Role {
    /// It decides a shape, or belongs to quantised weights.
    Setting,
    Statistic,
}

/// The names that these nodes use as something other than a weight.
pub(super) fn roles(nodes: &[proto::Node]) -> HashMap<&str, Role> {
    let mut roles = HashMap::new();
    let mut copies = Vec::new();
    for node in nodes {
        let (role, inputs): (_, &[usize]) = match &*node.op_type {
            "BatchNormalization" => (Role::Statistic, &[3, 4]),
            "Resize" | "Upsample" | "OneHot" | "Dropout" | "Clip" => (Role::Setting, &[1, 2]),
            "QuantizeLinear" | "DequantizeLinear" | "Pow" => (Role::Setting, &[1]),
            "QLinearConv" | "QLinearMatMul" => (Role::Setting, &[1, 4, 6]),
            "QLinearAdd"
            | "QLinearMul"
            | "QLinearSigmoid"
            | "QLinearLeakyRelu"
            | "QLinearSoftmax"
            | "QLinearAveragePool"
            | "QLinearGlobalAveragePool"
            | "QLinearWhere"
            | "QLinearConcat"
            | "QGemm"
            | "QEmbedLayerNormalization" => {
                roles.extend(node.input.iter().map(|name| (&**name, Role::Setting)));
                continue;
            }
            "MatMulNBits"
            | "MatMulIntegerToFloat"
            | "DynamicQuantizeMatMul"
            | "GatherBlockQuantized" => (Role::Setting, &[2, 3]),
            "QAttention" => (Role::Setting, &[3, 4]),
            "DynamicQuantizeLSTM" => (Role::Setting, &[8, 10]),
            "NonMaxSuppression" => (Role::Setting, &[3, 4]),
            "Range" => (Role::Setting, &[0, 1, 2]),
            "Identity" => {
                copies.extend(node.input.first().zip(node.output.first()));
                continue;
            }
            _ => continue,
        };
        roles
            .extend(inputs.iter().filter_map(|&at| node.input.get(at)).map(|name| (&**name, role)));
    }
    for (original, copy) in copies {
        roles.extend(roles.get(&**copy).map(|&role| (&**original, role)));
    }
    roles
}

#[derive(Default)]
pub(super) struct Weights {
    pub variables: Variables,
    taken: HashSet<String>,
}

impl Weights {
    pub fn adopt(&mut self, name: &str, role: Option<Role>, value: Value) -> Result<SlotSource> {
        let (tensor, element) = value.array()?;
        let is_float = element.kind() == Kind::Native && tensor.dtype().is_floating_point();
        let variable = match role {
            _ if !is_float || tensor.rank() == 0 || tensor.numel() == 0 => {
                return Ok(SlotSource::Constant(value));
            }
            Some(Role::Setting) => return Ok(SlotSource::Constant(value)),
            Some(Role::Statistic) => Variable::buffer(tensor.clone())?,
            None => Variable::parameter(tensor.clone())?,
        };
        // Two branches may each have a weight of one name.
        let name = if self.taken.insert(name.into()) {
            name.into()
        } else {
            format!("{name}#{}", self.variables.len())
        };
        self.variables.push((name, variable.clone()));
        Ok(SlotSource::Variable(variable))
    }
}

//! The norms, softmax and cross-entropy, forward and backward, as stages.

use alloc::vec;
use alloc::vec::Vec;

use super::{Per, Stages, Value};
use crate::program::{Builder, Expr};
use crate::{DType, Layout, Map};

/// What a row kernel computes. Each variant lists its operands, then its results. All are floats
/// that widen to one type, except for a `target`, which is i64.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Formula {
    /// `x`, `weight`, `bias` → `y`, `rstd`, `mean`, where `y = (x - mean) * rstd * weight + bias`.
    Norm(Norm),
    /// `grad`, `x`, `weight`, `rstd`, `mean` → `dx`, `dweight`, `dbias`.
    NormBackward(Norm),
    /// `x` → its softmax.
    Softmax {
        /// Whether to give the logarithm.
        log: bool,
    },
    /// `grad`, `y` → `dx`.
    SoftmaxBackward {
        /// Whether `y` is the logarithm.
        log: bool,
    },
    /// `logits`, `target` → `loss`, `logsumexp`. A target outside the classes is out of range.
    CrossEntropy {
        /// A target that makes its row's loss and gradient zero.
        ignore_index: i64,
    },
    /// `logits`, `target`, `logsumexp`, `grad` → `dlogits`.
    CrossEntropyBackward {
        /// As in the forward.
        ignore_index: i64,
    },
}

/// The options of layer and RMS normalisation.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Norm {
    /// Whether the mean is subtracted. If not, there is no `mean`, `bias` or `dbias`.
    pub centered: bool,
    /// What is added to the variance.
    pub eps: f64,
}

impl Formula {
    /// The kernel's name, for profiles and listings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Norm(_) => "norm",
            Self::NormBackward(_) => "norm_backward",
            Self::Softmax { .. } => "softmax",
            Self::SoftmaxBackward { .. } => "softmax_backward",
            Self::CrossEntropy { .. } => "cross_entropy",
            Self::CrossEntropyBackward { .. } => "cross_entropy_backward",
        }
    }

    /// The extent of each operand.
    #[inline]
    pub fn operands(self) -> &'static [Per] {
        use Per::{Column, Element, Row};
        match self {
            Self::Norm(norm) => norm.keeps(&[Element, Column, Column]),
            Self::NormBackward(norm) => norm.keeps(&[Element, Element, Column, Row, Row]),
            Self::Softmax { .. } => &[Element],
            Self::SoftmaxBackward { .. } => &[Element, Element],
            Self::CrossEntropy { .. } => &[Element, Row],
            Self::CrossEntropyBackward { .. } => &[Element, Row, Row, Row],
        }
    }

    /// The extent of each result.
    #[inline]
    pub fn results(self) -> &'static [Per] {
        use Per::{Column, Element, Row};
        match self {
            Self::Norm(norm) => norm.keeps(&[Element, Row, Row]),
            Self::NormBackward(norm) => norm.keeps(&[Element, Column, Column]),
            Self::CrossEntropy { .. } => &[Row, Row],
            Self::Softmax { .. }
            | Self::SoftmaxBackward { .. }
            | Self::CrossEntropyBackward { .. } => &[Element],
        }
    }

    /// Whether the operand with this number is a `target`.
    pub fn is_target(self, operand: usize) -> bool {
        operand == 1
            && matches!(self, Self::CrossEntropy { .. } | Self::CrossEntropyBackward { .. })
    }

    /// Adds its stages, and returns its results.
    pub(super) fn write(self, stages: &mut Stages, of: &[Value], shape: &[usize]) -> Vec<Value> {
        let cols = shape[shape.len() - 1] as f64;
        match self {
            Self::Norm(options) => norm(stages, of, cols, options.eps),
            Self::NormBackward(_) => norm_backward(stages, of, cols),
            Self::Softmax { log } => vec![softmax(stages, of[0], log)],
            Self::SoftmaxBackward { log } => vec![softmax_backward(stages, of[0], of[1], log)],
            Self::CrossEntropy { ignore_index } => cross_entropy(stages, of[1], ignore_index),
            Self::CrossEntropyBackward { ignore_index } => {
                vec![cross_entropy_backward(stages, of, shape, ignore_index)]
            }
        }
    }
}

impl Norm {
    /// In each list, what only a centred norm has comes last.
    fn keeps(self, all: &'static [Per]) -> &'static [Per] {
        if self.centered { all } else { &all[..all.len() - 1] }
    }
}

/// `x` less its mean, if there is one.
fn centered<'a>(v: &[Expr<'a>], x: Value, mean: Option<Value>) -> Expr<'a> {
    mean.map_or(v[x], |mean| v[x] - v[mean])
}

fn norm(stages: &mut Stages, operands: &[Value], cols: f64, eps: f64) -> Vec<Value> {
    let &[x, weight, ..] = operands else { unreachable!("a norm's operands") };
    let bias = operands.get(2).copied();
    let mut mean = None;
    if bias.is_some() {
        // Measured from one of their own, equal values have an exact mean.
        let origin = stages.first();
        let [sum] = stages.sums(|v| [v[x] - v[origin]]);
        mean = Some(stages.map(|v| v[origin] + v[sum] / cols));
    }
    let [squares] = stages.sums(|v| [centered(v, x, mean) * centered(v, x, mean)]);
    let rstd = stages.map(|v| 1.0 / (v[squares] / cols + eps).sqrt());
    let y = stages.map(|v| {
        let scaled = centered(v, x, mean) * v[rstd] * v[weight];
        bias.map_or(scaled, |bias| scaled + v[bias])
    });
    [y, rstd].into_iter().chain(mean).collect()
}

fn norm_backward(stages: &mut Stages, operands: &[Value], cols: f64) -> Vec<Value> {
    let &[grad, x, weight, rstd, ..] = operands else { unreachable!("a norm's operands") };
    let mean = operands.get(4).copied();
    let normal = stages.map(|v| centered(v, x, mean) * v[rstd]);
    let [sum, dot] = stages.sums(|v| [v[grad] * v[weight], v[grad] * v[weight] * v[normal]]);
    let level = mean.map(|_| stages.map(|v| v[sum] / cols));
    let slope = stages.map(|v| v[dot] / cols);
    let dx = stages.map(|v| {
        let scaled = v[grad] * v[weight];
        (level.map_or(scaled, |level| scaled - v[level]) - v[normal] * v[slope]) * v[rstd]
    });
    let dweight = stages.map(|v| v[grad] * v[normal]);
    if mean.is_some() { vec![dx, dweight, grad] } else { vec![dx, dweight] }
}

fn softmax(stages: &mut Stages, x: Value, log: bool) -> Value {
    let [greatest, power, sum] = stages.exponentials();
    if log {
        let rest = stages.map(|v| v[sum].log());
        stages.map(|v| v[x] - v[greatest] - v[rest])
    } else {
        let scale = stages.map(|v| 1.0 / v[sum]);
        stages.map(|v| v[power] * v[scale])
    }
}

fn softmax_backward(stages: &mut Stages, grad: Value, y: Value, log: bool) -> Value {
    if log {
        let [sum] = stages.sums(|v| [v[grad]]);
        stages.map(|v| v[grad] - v[y].exp() * v[sum])
    } else {
        let [dot] = stages.sums(|v| [v[grad] * v[y]]);
        stages.map(|v| (v[grad] - v[dot]) * v[y])
    }
}

fn cross_entropy(stages: &mut Stages, target: Value, ignore_index: i64) -> Vec<Value> {
    let [greatest, _, sum] = stages.exponentials();
    let class = stages.map(|v| v[target].eq(ignore_index).select(0, v[target]));
    let logit = stages.pick(class);
    // Kept apart from the greatest, the smaller part of `logsumexp` keeps its precision.
    let rest = stages.map(|v| v[sum].log());
    let loss =
        stages.map(|v| v[target].eq(ignore_index).select(0, v[greatest] - v[logit] + v[rest]));
    vec![loss, stages.map(|v| v[greatest] + v[rest])]
}

fn cross_entropy_backward(
    stages: &mut Stages,
    operands: &[Value],
    shape: &[usize],
    ignore_index: i64,
) -> Value {
    let builder = Builder::default();
    let dtype = stages.dtype();
    let [logit, target, logsumexp, grad] =
        [dtype, DType::I64, dtype, dtype].map(|dtype| builder.input(dtype));
    let chance = (logit - logsumexp).exp();
    let slope = builder.counter(0).eq(target).select(chance - 1.0, chance);
    let program = builder.finish([target.eq(ignore_index).select(0, slope * grad)]);
    let column = Layout::contiguous(&shape[shape.len() - 1..]).expand(shape);
    stages.push_map(Map { program, counters: vec![column] }, operands.to_vec()).start
}

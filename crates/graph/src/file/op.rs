//! Ops as they are stored. The names of these variants and fields are those in files, so the
//! kernel crate's own may change freely, and these may not.

use alloc::vec::Vec;

use rushlight_kernel::named::{Attention, Conv, Recurrence, Window};
use rushlight_kernel::op::{Background, Shift, WriteSlice};
use rushlight_kernel::row::{Formula, Norm};
use rushlight_kernel::{DType, Map, Named, Op, Quant, Reduction, Row};
use serde::{Deserialize, Serialize};

use super::layout::StoredLayout;
use super::names::Text;
use super::program::StoredProgram;
use super::validate::{Checked, plain_epilogue};

/// No epilogue is stored: in a traced graph, a product's third input is a bias, and that is all.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum StoredOp {
    Map(StoredMap),
    Reduce { reduction: Text<Reduction>, map: StoredMap },
    Scan { reduction: Text<Reduction>, dim: usize },
    Matmul,
    Gather { dim: usize },
    Scatter { dim: usize, reduction: Option<Text<Reduction>> },
    WriteSlice(StoredWrite),
    Sort { dim: usize, descending: bool },
    Fold { dim: usize, step: usize, dilation: usize },

    Conv(StoredConv),
    ConvBackwardInput(StoredConv),
    ConvBackwardWeight(StoredConv),
    MaxPool(StoredWindow),
    MaxPoolBackward(StoredWindow),
    Attention(StoredAttention),
    AttentionBackward(StoredAttention),
    Row(StoredFormula),
    Recurrence { program: StoredProgram, carried: usize, reverse: bool },
    SparseMatmul,
    SampledMatmul,
    Dequantize(Text<Quant>),
    QuantizedMatmul(Text<Quant>),
    IndexedQuantizedMatmul(Text<Quant>),
    IntegerMatmul { zero: u8 },
    IntegerConv { conv: StoredConv, zero: u8 },
}

/// All of a traced row kernel: only fusion gives one a prologue or an epilogue.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub(super) enum StoredFormula {
    Norm { centered: bool, eps: Text<f64> },
    NormBackward { centered: bool, eps: Text<f64> },
    Softmax { log: bool },
    SoftmaxBackward { log: bool },
    CrossEntropy { ignore_index: i64 },
    CrossEntropyBackward { ignore_index: i64 },
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredMap {
    program: StoredProgram,
    counters: Vec<StoredLayout>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredWrite {
    background: Text<Background>,
    regions: Vec<StoredLayout>,
    add: bool,
    /// Its stride and its size.
    shift: Option<[usize; 2]>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredWindow {
    size: [usize; 2],
    stride: [usize; 2],
    padding: [usize; 2],
    dilation: [usize; 2],
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredConv {
    window: StoredWindow,
    groups: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StoredAttention {
    scale: Text<f64>,
    causal: bool,
    window: Option<usize>,
    dropout: Text<f64>,
    bias: bool,
    padding: bool,
    sinks: bool,
    start: bool,
}

impl StoredOp {
    /// From the op of a node that is valid.
    pub fn new(op: &Op) -> Self {
        match *op {
            Op::Map(ref map) => Self::Map(StoredMap::new(map)),
            Op::Reduce(reduction, ref map) => {
                Self::Reduce { reduction: Text(reduction), map: StoredMap::new(map) }
            }
            Op::Scan { reduction, dim } => Self::Scan { reduction: Text(reduction), dim },
            Op::Matmul(_) => Self::Matmul,
            Op::Gather { dim } => Self::Gather { dim },
            Op::Scatter { dim, reduction } => Self::Scatter { dim, reduction: reduction.map(Text) },
            Op::WriteSlice(ref write) => Self::WriteSlice(StoredWrite::new(write)),
            Op::Sort { dim, descending } => Self::Sort { dim, descending },
            Op::Fold { dim, step, dilation } => Self::Fold { dim, step, dilation },
            Op::Named(ref named) => Self::of_named(named),
        }
    }

    fn of_named(named: &Named) -> Self {
        match *named {
            Named::Conv(conv, _) => Self::Conv(StoredConv::new(conv)),
            Named::ConvBackwardInput(conv, _) => Self::ConvBackwardInput(StoredConv::new(conv)),
            Named::ConvBackwardWeight(conv) => Self::ConvBackwardWeight(StoredConv::new(conv)),
            Named::MaxPool(window) => Self::MaxPool(StoredWindow::new(window)),
            Named::MaxPoolBackward(window) => Self::MaxPoolBackward(StoredWindow::new(window)),
            Named::Attention(options) => Self::Attention(StoredAttention::new(options)),
            Named::AttentionBackward(options) => {
                Self::AttentionBackward(StoredAttention::new(options))
            }
            Named::Row(ref row) => Self::Row(StoredFormula::new(row.formula)),
            Named::Projections(_) => unreachable!("only fusion makes these"),
            Named::Recurrence(Recurrence { ref program, carried, reverse }) => {
                Self::Recurrence { program: StoredProgram::new(program), carried, reverse }
            }
            Named::SparseMatmul => Self::SparseMatmul,
            Named::SampledMatmul => Self::SampledMatmul,
            Named::Dequantize(format) => Self::Dequantize(Text(format)),
            Named::QuantizedMatmul(format, _) => Self::QuantizedMatmul(Text(format)),
            Named::IndexedQuantizedMatmul(format) => Self::IndexedQuantizedMatmul(Text(format)),
            Named::IntegerMatmul(zero, _) => Self::IntegerMatmul { zero },
            Named::IntegerConv(conv, zero, _) => {
                Self::IntegerConv { conv: StoredConv::new(conv), zero }
            }
        }
    }

    /// The op for a node whose inputs have these dtypes, not yet validated.
    pub fn read(self, inputs: &[DType]) -> Checked<Op> {
        let epilogue = || plain_epilogue(inputs);
        Ok(match self {
            Self::Map(map) => Op::Map(map.read()?),
            Self::Reduce { reduction, map } => Op::Reduce(reduction.0, map.read()?),
            Self::Scan { reduction, dim } => Op::Scan { reduction: reduction.0, dim },
            Self::Matmul => Op::Matmul(epilogue()),
            Self::Gather { dim } => Op::Gather { dim },
            Self::Scatter { dim, reduction } => {
                Op::Scatter { dim, reduction: reduction.map(|reduction| reduction.0) }
            }
            Self::WriteSlice(write) => Op::WriteSlice(write.read()),
            Self::Sort { dim, descending } => Op::Sort { dim, descending },
            Self::Fold { dim, step, dilation } => Op::Fold { dim, step, dilation },

            Self::Conv(conv) => Op::Named(Named::Conv(conv.read(), epilogue())),
            Self::ConvBackwardInput(conv) => {
                Op::Named(Named::ConvBackwardInput(conv.read(), epilogue()))
            }
            Self::ConvBackwardWeight(conv) => Op::Named(Named::ConvBackwardWeight(conv.read())),
            Self::MaxPool(window) => Op::Named(Named::MaxPool(window.read())),
            Self::MaxPoolBackward(window) => Op::Named(Named::MaxPoolBackward(window.read())),
            Self::Attention(options) => Op::Named(Named::Attention(options.read())),
            Self::AttentionBackward(options) => Op::Named(Named::AttentionBackward(options.read())),
            Self::Row(formula) => Op::Named(Named::Row(Row::from(formula.read()))),
            Self::Recurrence { program, carried, reverse } => {
                let program = program.read()?;
                Op::Named(Named::Recurrence(Recurrence { program, carried, reverse }))
            }
            Self::SparseMatmul => Op::Named(Named::SparseMatmul),
            Self::SampledMatmul => Op::Named(Named::SampledMatmul),
            Self::Dequantize(format) => Op::Named(Named::Dequantize(format.0)),
            Self::QuantizedMatmul(format) => {
                Op::Named(Named::QuantizedMatmul(format.0, epilogue()))
            }
            Self::IndexedQuantizedMatmul(format) => {
                Op::Named(Named::IndexedQuantizedMatmul(format.0))
            }
            Self::IntegerMatmul { zero } => Op::Named(Named::IntegerMatmul(zero, epilogue())),
            Self::IntegerConv { conv, zero } => {
                Op::Named(Named::IntegerConv(conv.read(), zero, epilogue()))
            }
        })
    }
}

impl StoredFormula {
    fn new(formula: Formula) -> Self {
        match formula {
            Formula::Norm(Norm { centered, eps }) => Self::Norm { centered, eps: Text(eps) },
            Formula::NormBackward(Norm { centered, eps }) => {
                Self::NormBackward { centered, eps: Text(eps) }
            }
            Formula::Softmax { log } => Self::Softmax { log },
            Formula::SoftmaxBackward { log } => Self::SoftmaxBackward { log },
            Formula::CrossEntropy { ignore_index } => Self::CrossEntropy { ignore_index },
            Formula::CrossEntropyBackward { ignore_index } => {
                Self::CrossEntropyBackward { ignore_index }
            }
        }
    }

    fn read(self) -> Formula {
        match self {
            Self::Norm { centered, eps } => Formula::Norm(Norm { centered, eps: eps.0 }),
            Self::NormBackward { centered, eps } => {
                Formula::NormBackward(Norm { centered, eps: eps.0 })
            }
            Self::Softmax { log } => Formula::Softmax { log },
            Self::SoftmaxBackward { log } => Formula::SoftmaxBackward { log },
            Self::CrossEntropy { ignore_index } => Formula::CrossEntropy { ignore_index },
            Self::CrossEntropyBackward { ignore_index } => {
                Formula::CrossEntropyBackward { ignore_index }
            }
        }
    }
}

impl StoredMap {
    fn new(Map { program, counters }: &Map) -> Self {
        let counters = counters.iter().map(StoredLayout::new).collect();
        Self { program: StoredProgram::new(program), counters }
    }

    fn read(self) -> Checked<Map> {
        let counters = self.counters.iter().map(StoredLayout::read).collect();
        Ok(Map { program: self.program.read()?, counters })
    }
}

impl StoredWrite {
    fn new(&WriteSlice { background, ref regions, add, shift }: &WriteSlice) -> Self {
        let regions = regions.iter().map(StoredLayout::new).collect();
        let shift = shift.map(|Shift { stride, size }| [stride, size]);
        Self { background: Text(background), regions, add, shift }
    }

    fn read(self) -> WriteSlice {
        let regions = self.regions.iter().map(StoredLayout::read).collect();
        let shift = self.shift.map(|[stride, size]| Shift { stride, size });
        WriteSlice { background: self.background.0, regions, add: self.add, shift }
    }
}

impl StoredWindow {
    fn new(Window { size, stride, padding, dilation }: Window) -> Self {
        Self { size, stride, padding, dilation }
    }

    fn read(self) -> Window {
        let Self { size, stride, padding, dilation } = self;
        Window { size, stride, padding, dilation }
    }
}

impl StoredConv {
    fn new(Conv { window, groups }: Conv) -> Self {
        Self { window: StoredWindow::new(window), groups }
    }

    fn read(self) -> Conv {
        Conv { window: self.window.read(), groups: self.groups }
    }
}

impl StoredAttention {
    fn new(options: Attention) -> Self {
        let Attention { scale, causal, window, dropout, bias, padding, sinks, start } = options;
        let scale = Text(scale);
        let dropout = Text(dropout);
        Self { scale, causal, window, dropout, bias, padding, sinks, start }
    }

    fn read(self) -> Attention {
        let Self { scale, causal, window, dropout, bias, padding, sinks, start } = self;
        let scale = scale.0;
        let dropout = dropout.0;
        Attention { scale, causal, window, dropout, bias, padding, sinks, start }
    }
}

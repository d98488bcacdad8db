//! What backends and passes ask of an op.

use core::ops::Range;

use super::{Background, Map, Op, Reduction};
use crate::program::{Binary, Builder};
use crate::{DType, Named, Scalar};

impl Op {
    /// The kernel's name, for profiles and listings.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(_) => "map",
            Self::Reduce(..) => "reduce",
            Self::Scan { .. } => "scan",
            Self::Matmul(_) => "matmul",
            Self::Gather { .. } => "gather",
            Self::Scatter { .. } => "scatter",
            Self::WriteSlice(_) => "write_slice",
            Self::Sort { .. } => "sort",
            Self::Fold { .. } => "fold",
            Self::Named(named) => named.name(),
        }
    }

    /// The map applied to the result, for ops that contract their first two inputs.
    pub fn epilogue(&self) -> Option<&Map> {
        match self {
            Self::Matmul(map)
            | Self::Named(Named::Conv(_, map) | Named::ConvBackwardInput(_, map))
            | Self::Named(Named::IntegerMatmul(_, map) | Named::IntegerConv(_, _, map))
            | Self::Named(Named::QuantizedMatmul(_, map)) => Some(map),
            _ => None,
        }
    }

    /// As [`Self::epilogue`].
    pub fn epilogue_mut(&mut self) -> Option<&mut Map> {
        match self {
            Self::Matmul(map)
            | Self::Named(Named::Conv(_, map) | Named::ConvBackwardInput(_, map))
            | Self::Named(Named::IntegerMatmul(_, map) | Named::IntegerConv(_, _, map))
            | Self::Named(Named::QuantizedMatmul(_, map)) => Some(map),
            _ => None,
        }
    }

    /// The inputs, out of `inputs`, whose buffer may also be that of output number `output`.
    /// Each of their elements is read before any output's element at that index is written.
    pub fn overwritable(&self, output: usize, inputs: usize) -> Range<usize> {
        match self {
            Self::Map(map) => {
                let group = output / map.program.outputs.len();
                group * map.program.inputs..(group + 1) * map.program.inputs
            }
            Self::Scatter { .. } => 0..1,
            Self::Named(Named::Row(row)) if row.overwrites && output == 0 => 0..1,
            Self::WriteSlice(write) if write.background == Background::Input => 0..1,
            Self::Named(Named::Projections(projections)) => projections.overwritable(output),
            op if op.epilogue().is_some() => 2..inputs,
            _ => 0..0,
        }
    }
}

impl Map {
    /// Passes on its one input.
    pub fn identity(dtype: DType) -> Self {
        let builder = Builder::default();
        builder.finish([builder.input(dtype)]).into()
    }

    /// Whether it only passes on its one input.
    pub fn is_identity(&self) -> bool {
        let program = &self.program;
        program.inputs == 1 && program.outputs.len() == 1 && program.passes_on(0) == Some(0)
    }
}

impl Reduction {
    /// The operation that joins two values.
    pub fn combine(self) -> Binary {
        match self {
            Self::Sum => Binary::Add,
            Self::Prod => Binary::Mul,
            Self::Max | Self::ArgMax => Binary::Max,
            Self::Min | Self::ArgMin => Binary::Min,
        }
    }

    /// Whether the result is a position rather than a value.
    pub fn gives_position(self) -> bool {
        matches!(self, Self::ArgMax | Self::ArgMin)
    }

    /// The value of the widened `dtype` that combines with any other to give that other.
    pub fn identity(self, dtype: DType) -> Scalar {
        let dtype = dtype.widened();
        let value = match self.combine() {
            Binary::Add => 0.0,
            Binary::Mul => 1.0,
            Binary::Max if dtype == DType::Bool => 0.0,
            Binary::Max => f64::NEG_INFINITY,
            _ => f64::INFINITY,
        };
        Scalar::Float(value).cast(dtype)
    }
}

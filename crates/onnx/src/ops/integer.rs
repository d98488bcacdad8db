//! Quantised products, on the library's exact products of bytes.
//!
//! Those take a zero point for the input that is known beforehand, and none for the weight. Any
//! other is a correction of the sums, since `Σ (x - a)(w - b) = Σ x·w - a·Σ (w - b) - b·Σ x`.

use std::sync::{Arc, OnceLock};

use rushlight::nn::ConvOptions;
use rushlight::{DType, Expr, Result, Tensor};

use super::conv::options;
use super::shape::framed;
use super::window::{Windows, spatial};
use super::{Call, along};
use crate::bytes::Bytes;

/// From an element of each operand to the result.
pub(super) type Formula<'f> = &'f dyn for<'a> Fn(&[Expr<'a>]) -> Expr<'a>;

/// The left side of a product, in unsigned bytes.
pub(super) struct Input {
    bytes: Tensor,
    zero: Zero,
}

enum Zero {
    Known(u8),
    /// It is in a trace, or differs from row to row.
    Computed(Tensor),
}

/// The right side, in signed bytes.
pub(super) struct Weight {
    bytes: Tensor,
    /// One zero point, or one for each output; unless all are 0.
    zero: Option<Tensor>,
    /// `Σ (w - b)` for each output, once an input has needed it.
    sums: OnceLock<Tensor>,
}

/// A product that is ready to run.
pub(super) struct Product {
    input: Tensor,
    zero: u8,
    weight: Tensor,
    /// How the weight slides, if it is a convolution.
    options: Option<ConvOptions>,
    /// Pairs of factors, whose products are taken off the sums.
    corrections: Vec<[Tensor; 2]>,
}

/// Whether the products of bytes serve this call. GPUs have no kernel for them, and ONNX no
/// operator, so there the floats that stand for the integers are multiplied.
fn is_served(n: &Call) -> bool {
    n.device.is_cpu() && !rushlight::__private::arrays::is_active()
}

impl Input {
    /// The inputs that hold the integers and their zero point, if those are 8-bit. A vector of zero
    /// points runs down the rows.
    pub fn of(n: &Call, [integers, zero]: [usize; 2]) -> Result<Option<Self>> {
        if !is_served(n) {
            return Ok(None);
        }
        let bytes = Bytes::of(n.value(integers)?)?;
        bytes.map(|bytes| Self::new(bytes, n.maybe(zero)?)).transpose()
    }

    pub fn new(bytes: Bytes, zero: Option<Tensor>) -> Result<Self> {
        let offset = Bytes::offset(bytes.element);
        let known = zero.as_ref().map_or(Some(0), known_integer);
        let known = known.and_then(|zero| u8::try_from(zero.saturating_add(offset)).ok());
        let zero = match (known, zero) {
            (None, Some(zero)) => {
                let zero = Tensor::map_all(&[&zero], DType::I32, &|zero| zero[0] + offset)?;
                Zero::Computed(super::quantized::by_row(scalar_if_single(zero)?)?)
            }
            _ => Zero::Known(known.unwrap_or_default()),
        };
        Ok(Self { bytes: bytes.with_sign(false)?.tensor, zero })
    }

    pub fn transposed(self) -> Result<Self> {
        Ok(Self { bytes: self.bytes.mt()?, ..self })
    }
}

/// The one value of a zero point, unless it is in a trace or there are several.
fn known_integer(zero: &Tensor) -> Option<i64> {
    // Reading it as any type but its own would launch a kernel.
    match zero.dtype() {
        DType::U8 => zero.item::<u8>().ok().map(i64::from),
        _ => zero.item::<i32>().ok().map(i64::from),
    }
}

/// One number broadcasts without adding dimensions, whatever its shape was.
pub(super) fn scalar_if_single(x: Tensor) -> Result<Tensor> {
    if x.numel() == 1 && x.rank() > 0 { x.reshape(()) } else { Ok(x) }
}

impl Weight {
    /// As [`Input::of`], with a zero point for each output at most. If the inputs are constants, it
    /// is worked out once for the node.
    pub fn of(n: &Call, [integers, zero]: [usize; 2]) -> Result<Option<Arc<Self>>> {
        if !is_served(n) {
            return Ok(None);
        }
        n.kept(&[integers, zero], || {
            let Some(bytes) = Bytes::of(n.value(integers)?)? else { return Ok(None) };
            let zero = n.maybe(zero)?.map_or_else(|| Tensor::full_as((), 0, DType::I32), Ok)?;
            let zero = scalar_if_single(zero)?;
            if zero.rank() > 1 {
                return Ok(None);
            }
            let shift = Bytes::offset(bytes.element) + i64::from(i8::MIN);
            let zero = Tensor::map_all(&[&zero], DType::I32, &|zero| zero[0] + shift)?;
            let is_symmetric = zero.to_vec::<i32>().is_ok_and(|all| all.iter().all(|&b| b == 0));
            let bytes = bytes.with_sign(true)?.tensor;
            let zero = (!is_symmetric).then_some(zero);
            Ok(Some(Arc::new(Self { bytes, zero, sums: OnceLock::new() })))
        })
    }

    /// `Σ (w - b)` for each column of `matrix`, which is a view of the bytes.
    fn sums(&self, matrix: &Tensor) -> Result<Tensor> {
        if let Some(sums) = self.sums.get() {
            return Ok(sums.clone());
        }
        let terms = matrix.size(0)?;
        let mut sums = ones(&[terms])?.integer_matmul(0, matrix)?;
        if let Some(zero) = &self.zero {
            sums = sums.try_sub(zero.try_mul(terms)?)?;
        }
        Ok(self.sums.get_or_init(|| sums).clone())
    }
}

fn ones(shape: &[usize]) -> Result<Tensor> {
    Tensor::full_as(shape, 1, DType::U8)
}

impl Product {
    /// `input · weight`, or by the weight's transpose. `None` unless the weight is one matrix.
    pub fn matmul(
        input: Option<Input>,
        weight: Option<Arc<Weight>>,
        transposes: bool,
    ) -> Result<Option<Self>> {
        let (Some(input), Some(weight)) = (input, weight) else { return Ok(None) };
        if weight.bytes.rank() != 2 {
            return Ok(None);
        }
        let matrix = if transposes { weight.bytes.t()? } else { weight.bytes.clone() };
        let mut corrections = Vec::new();
        let zero = match input.zero {
            Zero::Known(zero) => zero,
            Zero::Computed(zero) => {
                corrections.push([zero, weight.sums(&matrix)?]);
                0
            }
        };
        if let Some(weight_zero) = &weight.zero {
            let row_sums = input.bytes.integer_matmul(zero, &ones(&[matrix.size(0)?, 1])?)?;
            corrections.push([weight_zero.clone(), row_sums]);
        }
        Ok(Some(Self { input: input.bytes, zero, weight: matrix, options: None, corrections }))
    }

    /// The convolution that the node's attributes describe. `None` unless the input has one zero
    /// point.
    pub fn conv(
        n: &Call,
        input: Option<Input>,
        weight: Option<Arc<Weight>>,
    ) -> Result<Option<Self>> {
        let (Some(Input { bytes: mut x, zero }), Some(weight)) = (input, weight) else {
            return Ok(None);
        };
        let filters = weight.bytes.clone();
        let rank = x.rank();
        let windows = Windows::over(n, spatial(&x)?, spatial(&filters)?)?;
        let by_channel = |vector: &Tensor| along(vector, 1, rank);
        let mut corrections = Vec::new();
        // The kernel pads with the zero point that it is given, so any other is put there first.
        let (zero, fill) = match zero {
            Zero::Known(zero) if windows.pads_evenly() => (zero, None),
            Zero::Known(zero) => (zero, Some(Tensor::full_as((), zero, DType::U8)?)),
            Zero::Computed(zero) if zero.rank() > 0 => return Ok(None),
            Zero::Computed(zero) => {
                let sums = weight.sums(&filters.flatten(1, -1)?.t()?)?;
                corrections.push([zero.clone(), by_channel(&sums)?]);
                (0, Some(zero))
            }
        };
        let mut options = options(n, &windows)?;
        if let Some(fill) = fill {
            for (axis, (&before, &after)) in (2..).zip(windows.before.iter().zip(&windows.after)) {
                x = framed(&x, axis, [before as i64, after as i64], &fill)?;
            }
        } else {
            options = options.uneven_padding(&windows.before, &windows.after);
        }
        if let Some(weight_zero) = &weight.zero {
            let groups = n.count("group", Some(1))?;
            let outputs = filters.size(0)?;
            let each_group = ones(&[&[groups], &filters.shape()[1..]].concat())?;
            let mut window_sums = x.integer_conv(zero, &each_group, options.clone())?;
            if groups > 1 && groups < outputs {
                let group_of_each = Tensor::arange(outputs)?.floor_divide(outputs / groups)?;
                window_sums = window_sums.index_select(1, &group_of_each)?;
            }
            corrections.push([by_channel(weight_zero)?, window_sums]);
        }
        Ok(Some(Self { input: x, zero, weight: filters, options: Some(options), corrections }))
    }

    /// The exact sums, as i32.
    pub fn sums(&self) -> Result<Tensor> {
        match &self.options {
            _ if !self.corrections.is_empty() => self.then(&[], DType::I32, &|x| x[0]),
            Some(options) => self.input.integer_conv(self.zero, &self.weight, options.clone()),
            None => self.input.integer_matmul(self.zero, &self.weight),
        }
    }

    /// The sums times the product of one or more `scales` and plus `bias`, as floats of `dtype`.
    pub fn scaled(
        &self,
        scales: &[&Tensor],
        bias: Option<&Tensor>,
        dtype: DType,
    ) -> Result<Tensor> {
        let operands = Vec::from_iter(scales.iter().copied().chain(bias));
        self.then(&operands, dtype, &|x| {
            let (factors, bias) = x[1..].split_at(scales.len());
            let scale = factors[1..].iter().fold(factors[0], |scale, &factor| scale * factor);
            let scaled = (x[0].cast(DType::F32) * scale).cast(dtype);
            bias.first().map_or(scaled, |&bias| scaled + bias)
        })
    }

    /// `formula` of each sum and the `others`.
    fn then(&self, others: &[&Tensor], dtype: DType, formula: Formula) -> Result<Tensor> {
        let factors = self.corrections.as_flattened();
        let operands = Vec::from_iter(factors.iter().chain(others.iter().copied()));
        let corrected: Formula = &|x| {
            let (pairs, rest) = x[1..].split_at(factors.len());
            let mut sum = x[0];
            for pair in pairs.chunks(2) {
                // The sums are i32, and saying so spares the kernel 64-bit lanes.
                sum = (sum - pair[0] * pair[1]).cast(DType::I32);
            }
            formula(&[&[sum], rest].concat())
        };
        let Some(options) = &self.options else {
            let x = &self.input;
            return x.integer_matmul_then(self.zero, &self.weight, &operands, dtype, corrected);
        };
        let sums = self.input.integer_conv(self.zero, &self.weight, options.clone())?;
        Tensor::map_all(&[&[&sums], &operands[..]].concat(), dtype, corrected)
    }
}

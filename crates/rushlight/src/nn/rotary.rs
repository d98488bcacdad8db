//! Rotary positions. Angles are never computed in a half type, which cannot even count to 257.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::f64::consts::TAU;

use rushlight_kernel::Shape;
use rushlight_system::Lock;

use super::{Module, Visitor};
use crate::context::op;
use crate::error::{bail, ensure};
use crate::options::setters;
use crate::{DType, Device, Pool, Result, Tensor};

/// How a model's rotations were slowed to suit a longer context than it was first trained on. The
/// fields are those of Hugging Face's `rope_scaling`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum RotaryScaling {
    /// They were not.
    #[default]
    None,
    /// Each frequency is divided by its own number, as in a GGUF file's `rope_freqs`.
    Divisors(Vec<f64>),
    /// All are slowed alike.
    Linear {
        /// What divides each frequency.
        factor: f64,
    },
    /// Slow rotations are slowed, fast ones are kept, and those between are blended.
    Llama3 {
        /// What divides the slow frequencies.
        factor: f64,
        /// The turns in the original context below which a rotation is slow.
        low_freq_factor: f64,
        /// The turns above which it is fast.
        high_freq_factor: f64,
        /// The length of the original context.
        original_max_position_embeddings: usize,
    },
    /// As `Llama3`, but blended by the number of the pair, and with a gain.
    Yarn {
        /// What divides the slow frequencies.
        factor: f64,
        /// The turns in the original context below which a rotation is slow: usually 1.
        beta_slow: f64,
        /// The turns above which it is fast: usually 32.
        beta_fast: f64,
        /// The length of the original context.
        original_max_position_embeddings: usize,
        /// Whether the blend starts and ends on whole pairs, as is usual but not so in gpt-oss.
        truncate: bool,
        /// What multiplies the result, if not `0.1 · ln(factor) + 1`.
        attention_factor: Option<f64>,
    },
}

/// The options of [`RotaryEmbedding`].
#[derive(Clone, Debug)]
#[must_use]
pub struct RotaryOptions {
    base: f64,
    interleaved: bool,
    scaling: RotaryScaling,
}

impl Default for RotaryOptions {
    fn default() -> Self {
        Self { base: 10_000.0, interleaved: false, scaling: RotaryScaling::None }
    }
}

setters! { RotaryOptions:
    /// Pair `i` turns by `base^(-2i / width)` for each position. It is 10,000 by default.
    #[doc(alias = "rope_theta")]
    base: f64;
    /// Pairs neighbouring features, rather than each of the first half with one of the second.
    interleaved: bool;
    /// None, by default.
    scaling: RotaryScaling;
}

/// Rotates pairs of features by angles that grow with the position, so that the product of a query
/// and a key depends only on the distance between them. It holds no variables.
#[doc(alias = "RoPE")]
#[derive(Clone, Debug)]
pub struct RotaryEmbedding {
    /// For each feature. The first of a pair has the negative, which gives its sine the right sign.
    frequencies: Arc<[f64]>,
    /// The frequencies in each dtype and on each device where they have been needed. Clones share
    /// them, so a plan sees that all layers have the same angles, and computes those once.
    tables: Arc<Lock<Vec<Tensor>>>,
    gain: f64,
    interleaved: bool,
}

impl RotaryEmbedding {
    /// An embedding that rotates the first `width` features, which is usually all of a head's.
    #[track_caller]
    pub fn new(width: usize) -> Result<Self> {
        Self::with(width, RotaryOptions::default())
    }

    /// As [`new`](Self::new), with options.
    #[track_caller]
    pub fn with(width: usize, options: RotaryOptions) -> Result<Self> {
        const WIDEST: usize = 1 << 20;
        let RotaryOptions { base, interleaved, scaling } = options;
        op("RotaryEmbedding::new", || {
            let valid = width.is_multiple_of(2) && width <= WIDEST;
            ensure!(valid, Argument, "the width must be even and at most {WIDEST}, not {width}");
            let pairs = width / 2;
            if let RotaryScaling::Divisors(divisors) = &scaling {
                let found = divisors.len();
                ensure!(found == pairs, Argument, "expected {pairs} divisors, not {found}");
            }
            let of_feature = |feature: usize| {
                let pair = if interleaved { feature / 2 } else { feature % pairs };
                let is_first =
                    if interleaved { feature.is_multiple_of(2) } else { feature < pairs };
                let frequency = scaling.frequency(pair, pairs, base);
                if is_first { -frequency } else { frequency }
            };
            let frequencies = (0..width).map(of_feature).collect::<Arc<[_]>>();
            let gain = scaling.gain();
            let finite = base > 0.0 && frequencies.iter().chain([&gain]).all(|x| x.is_finite());
            ensure!(finite, Argument, "a base of {base} with {scaling:?} gives no frequencies");
            Ok(Self { frequencies, tables: Arc::default(), gain, interleaved })
        })
    }

    /// Rotates `[.., positions, features]`. The `positions` are a vector, or `[batch, positions]`
    /// for an input that starts with the batch.
    #[track_caller]
    pub fn forward(&self, input: &Tensor, positions: &Tensor) -> Result<Tensor> {
        op("RotaryEmbedding", || {
            input.expect_float()?;
            let shape = input.shape();
            let width = self.frequencies.len();
            let mut spread = Shape::from_elem(1, shape.len() + 1);
            match (shape, positions.shape()) {
                (&[.., len, _], &[given]) if given == len => spread[shape.len() - 2] = len,
                (&[batch, .., len, _], &[rows, given])
                    if given == len && (rows == batch || rows == 1) =>
                {
                    spread[0] = rows;
                    spread[shape.len() - 2] = len;
                }
                (_, found) => {
                    bail!(Shape, "positions of {found:?} do not fit an input of {shape:?}")
                }
            }
            let last = shape.len() - 1;
            ensure!(width <= shape[last], Shape, "cannot rotate {width} features of {shape:?}");
            let rotated =
                self.rotated(&input.sliced(last, 0, width, 1), &positions.reshaped(&spread)?)?;
            match shape[last] - width {
                0 => Ok(rotated),
                rest => Tensor::cat(&[rotated, input.sliced(last, width, rest, 1)], -1),
            }
        })
    }

    /// With features as a matrix that has pairs along one side, each one's partner is a flip away.
    fn rotated(&self, x: &Tensor, positions: &Tensor) -> Result<Tensor> {
        let pairs = self.frequencies.len() / 2;
        let last = x.rank() - 1;
        let wide = x.dtype().widened();
        let matrix = if self.interleaved { [pairs, 2] } else { [2, pairs] };
        let frequencies = self.table(matrix, wide, x.device())?;
        let [cos, sin] =
            Tensor::zip_map([&frequencies, &positions.cast(wide)?], |[frequency, at]| {
                [(at * frequency).cos(), (at * frequency).sin()].map(|x| x * self.gain)
            })?;
        let paired =
            x.reshaped(&x.shape()[..last].iter().copied().chain(matrix).collect::<Shape>())?;
        let partner = paired.flipped([last + usize::from(self.interleaved)][..].into());
        let inputs = [&paired, &partner, &cos, &sin];
        Tensor::map_as(inputs, x.dtype(), |[x, partner, cos, sin]| x * cos + partner * sin)?
            .reshaped(x.shape())
    }

    fn table(&self, shape: [usize; 2], dtype: DType, device: Device) -> Result<Tensor> {
        let mut tables = self.tables.lock();
        let suits = |table: &&Tensor| table.dtype() == dtype && table.device() == device;
        if let Some(table) = tables.iter().find(suits) {
            return Ok(table.clone());
        }
        let upload = || {
            if dtype == DType::F64 {
                return Tensor::from_slice(&self.frequencies, shape);
            }
            let narrowed: Vec<f32> = self.frequencies.iter().map(|&x| x as f32).collect();
            Tensor::from_slice(&narrowed, shape)
        };
        let table = Pool::outside(|| device.scope(upload))?;
        tables.push(table.clone());
        Ok(table)
    }
}

impl Module for RotaryEmbedding {
    fn visit(&self, _: &mut Visitor<'_>) {}
}

impl RotaryScaling {
    fn frequency(&self, pair: usize, pairs: usize, base: f64) -> f64 {
        let plain = libm::pow(base, -(pair as f64) / pairs as f64);
        let blend = |factor: f64, slowed: f64| {
            plain * (1.0 + slowed.clamp(0.0, 1.0) * (1.0 / factor - 1.0))
        };
        match *self {
            Self::None => plain,
            Self::Divisors(ref divisors) => plain / divisors[pair],
            Self::Linear { factor } => plain / factor,
            Self::Llama3 {
                factor,
                low_freq_factor: low,
                high_freq_factor: high,
                original_max_position_embeddings: context,
            } => blend(factor, (high - context as f64 * plain / TAU) / (high - low)),
            Self::Yarn {
                factor,
                beta_slow,
                beta_fast,
                original_max_position_embeddings: context,
                truncate,
                ..
            } => {
                let turning = |turns: f64| {
                    pairs as f64 * libm::log(context as f64 / (turns * TAU)) / libm::log(base)
                };
                let mut first = turning(beta_fast).max(0.0);
                let mut last = turning(beta_slow).min(2.0 * pairs as f64 - 1.0);
                if truncate {
                    first = libm::floor(first);
                    last = libm::ceil(last);
                }
                // As `transformers` keeps from dividing by zero.
                let span = if last == first { 1e-3 } else { last - first };
                blend(factor, (pair as f64 - first) / span)
            }
        }
    }

    fn gain(&self) -> f64 {
        match *self {
            Self::Yarn { attention_factor: Some(gain), .. } => gain,
            Self::Yarn { factor, .. } if factor > 1.0 => 0.1 * libm::log(factor) + 1.0,
            _ => 1.0,
        }
    }
}

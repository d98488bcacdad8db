//! One random program: a chain of ops on `[rows, columns]` tensors, its gradients, and a step.
//!
//! Its values stay near 1, and its ops are smooth, so that a rounding cannot flip a branch.

use DType::{BF16, F16, F32, F64};
use rushlight::Generator;
use rushlight::autograd::{GradOptions, Source, checkpoint, grad};
use rushlight::prelude::*;

#[derive(Clone, Copy, Debug)]
pub enum Scale {
    Small,
    /// Past a vector, a tile and a block of a map, but on one thread.
    Medium,
    /// Past a task of a map, the depth of a product's block, and a block of attention's keys.
    Large,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    /// In the program's dtypes.
    Mixed,
    /// All in f64.
    Exact,
    /// In f64, with noise after each op.
    Noisy,
}

#[derive(Clone, Copy, Debug)]
#[rustfmt::skip]
enum Op {
    Cast, CastInMap, Add, Multiply, Divide, Power, Where, Gelu, Transposed, Reshaped, Expanded,
    Joined, Lookup, Normalize, Softmax, CumulativeSum, Product, Linear, Autocast, Convolution,
    TransposedConvolution, Pool, Attention, LayerNorm, RmsNorm, BatchNorm, GroupNorm, Loss,
    CrossEntropy, Checkpoint, Set, Update, WriteSlice,
}

#[rustfmt::skip]
const OPS: [Op; 33] = {
    use Op::*;
    [
        Cast, CastInMap, Add, Multiply, Divide, Power, Where, Gelu, Transposed, Reshaped, Expanded,
        Joined, Lookup, Normalize, Softmax, CumulativeSum, Product, Linear, Autocast, Convolution,
        TransposedConvolution, Pool, Attention, LayerNorm, RmsNorm, BatchNorm, GroupNorm, Loss,
        CrossEntropy, Checkpoint, Set, Update, WriteSlice,
    ]
};

/// An op on a recent tensor and any other. `choice` settles its options.
#[derive(Clone, Copy, Debug)]
struct Step {
    op: Op,
    operands: [usize; 2],
    dtype: DType,
    choice: usize,
}

#[derive(Debug)]
pub struct Program {
    pub seed: u64,
    /// The rows, seen as an image.
    image: [usize; 2],
    /// The columns, seen as heads and their width.
    heads: [usize; 2],
    /// Those of the two arguments, and then of the variables.
    dtypes: [DType; 7],
    steps: Vec<Step>,
    second_order: bool,
}

pub struct State {
    arithmetic: Arithmetic,
    /// Two parameters and a buffer of the tensors' shape, a bias, and filters.
    pub variables: Vec<Variable>,
    optimizer: optim::SGD,
    noise: Generator,
}

/// The tensors that a program starts with: the arguments, and the first three variables.
const GIVEN: usize = 5;

impl Program {
    pub fn new(seed: u64, scale: Scale) -> Self {
        let mut state = seed.wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ scale as u64;
        let mut pick = |count: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            (state >> 33) as usize % count
        };
        let palettes: [&[DType]; 7] = [
            &[F32],
            &[F64],
            &[F32, F64],
            &[F32, F64],
            &[F16, F32, F64],
            &[BF16, F32],
            &[F16, BF16, F32, F64],
        ];
        let palette = palettes[pick(palettes.len())];
        let (image, heads, steps) = match scale {
            Scale::Small => ([2 + pick(3), 1 + pick(4)], [1 + pick(3), 2 + pick(5)], 4 + pick(14)),
            Scale::Medium => ([3 + pick(8), 4 + pick(6)], [1 + pick(4), 5 + pick(15)], 3 + pick(6)),
            Scale::Large => {
                ([17 + pick(9), 20 + pick(7)], [2 + pick(3), 32 + pick(9)], 2 + pick(3))
            }
        };
        let dtypes = std::array::from_fn(|_| palette[pick(palette.len())]);
        let step = |number: usize| Step {
            op: OPS[pick(OPS.len())],
            operands: [GIVEN + number - 1 - pick(3) / 2, pick(GIVEN + number)],
            dtype: palette[pick(palette.len())],
            choice: pick(720),
        };
        let steps = (0..steps).map(step).collect();
        Self { seed, image, heads, dtypes, steps, second_order: pick(2) == 0 }
    }

    /// The relative size of one rounding in the coarsest of its dtypes.
    pub fn rounding(&self) -> f64 {
        let each = |dtype| match dtype {
            BF16 => 2f64.powi(-8),
            F16 => 2f64.powi(-11),
            // Long sums and elementary functions lose a few more bits than one rounding.
            F32 => 2f64.powi(-21),
            _ => 2f64.powi(-46),
        };
        let dtypes = self.dtypes.into_iter().chain(self.steps.iter().map(|step| step.dtype));
        dtypes.map(each).fold(0.0, f64::max)
    }

    pub fn convolves(&self) -> bool {
        self.steps.iter().any(|step| matches!(step.op, Op::Convolution | Op::TransposedConvolution))
    }

    fn shape(&self) -> [usize; 2] {
        [self.image[0] * self.image[1], self.heads[0] * self.heads[1]]
    }

    pub fn state(&self, arithmetic: Arithmetic) -> Result<State> {
        let [rows, columns] = self.shape();
        let draw = |at: usize, shape: &[usize]| drawn(shape, arithmetic.dtype(self.dtypes[at]));
        let variables = vec![
            Variable::parameter(draw(2, &[rows, columns])?)?,
            Variable::parameter(draw(3, &[rows, columns])?)?,
            Variable::buffer(draw(4, &[rows, columns])?)?,
            Variable::parameter(draw(5, &[columns])?)?,
            Variable::parameter(draw(6, &[columns, columns, 3, 3])?)?,
        ];
        let options = optim::SGDOptions::default().momentum(0.5);
        let optimizer = optim::SGD::with(variables.parameters(), 0.125, options)?;
        Ok(State { arithmetic, variables, optimizer, noise: Generator::new(!self.seed)? })
    }

    pub fn arguments(&self, state: &State) -> Result<[Tensor; 2]> {
        let draw = |at: usize| drawn(&self.shape(), state.arithmetic.dtype(self.dtypes[at]));
        Ok([draw(0)?.with_grad()?, draw(1)?])
    }

    /// The loss, the last tensor and some other.
    pub fn forward(&self, state: &State, arguments: &[Tensor]) -> Result<[Tensor; 3]> {
        let given = arguments.iter().cloned().chain(state.variables[..3].iter().map(Variable::get));
        let mut pool = given.map(|x| self.rounded(state, x)).collect::<Result<Vec<_>>>()?;
        for step in &self.steps {
            let [a, b] = step.operands.map(|at| &pool[at]);
            pool.push(self.rounded(state, self.apply(state, step, a, b)?)?);
        }
        let (last, other) = (&pool[pool.len() - 1], &pool[self.seed as usize % pool.len()]);
        Ok([weighted_sum(&(last + pool[0].sin()))?, last.clone(), other.clone()])
    }

    /// The gradients and the step, given the results of [`forward`](Self::forward).
    pub fn finish(
        &self,
        state: &State,
        arguments: &[Tensor],
        [mut loss, last, other]: [Tensor; 3],
    ) -> Result<Vec<Tensor>> {
        let parameters = state.variables.parameters();
        let mut sources: Vec<&dyn Source> = parameters.iter().map(|p| p as _).collect();
        sources.push(&arguments[0]);
        let options = GradOptions::default().allow_unused(true);
        if self.second_order {
            for slope in grad(&[&loss], &sources, options.clone().create_graph(true))? {
                loss += weighted_sum(&self.squashed(state, slope)?)?;
            }
        }
        let mut results = grad(&[&loss], &sources, options)?;
        let mut gradients = rushlight::Gradients::default();
        for (parameter, gradient) in parameters.iter().zip(&results) {
            gradients.set(parameter, self.squashed(state, gradient.clone())?)?;
        }
        state.optimizer.step(gradients)?;
        results.drain(..self.seed as usize % 3);
        results.extend([last, other]);
        Ok(results)
    }

    /// `x`, with noise if that is what stands for rounding in this run.
    fn rounded(&self, state: &State, x: Tensor) -> Result<Tensor> {
        if state.arithmetic != Arithmetic::Noisy {
            return Ok(x);
        }
        let noise =
            || Ok::<_, rushlight::Error>(state.noise.scope(|| x.randn_like())? * self.rounding());
        Ok(&x * (noise()? + 1.0) + noise()?)
    }

    /// A gradient brought near 1. One that is a long sum is divided down first, or its rounding
    /// error would be too.
    fn squashed(&self, state: &State, gradient: Tensor) -> Result<Tensor> {
        let terms = if gradient.rank() == 2 { 1.0 } else { self.shape()[0] as f64 };
        Ok((self.rounded(state, gradient / terms.sqrt())? * 0.5).tanh())
    }

    fn apply(&self, state: &State, step: &Step, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let ([rows, columns], [height, width]) = (self.shape(), self.image);
        let (dtype, choice) = (state.arithmetic.dtype(step.dtype), step.choice);
        let (dim, variable) = ((choice % 2) as isize, &state.variables[choice % 3]);
        let alike = |x: Tensor| self.rounded(state, x.to(a.dtype())?);
        let bias = || alike(state.variables[3].get());
        let image = |x: &Tensor| x.reshape([1, height, width, columns])?.permute([0, 3, 1, 2]);
        let flat = |x: Tensor| x.permute([0, 2, 3, 1])?.reshape([rows, columns]);
        let stored = |x: &Tensor| x.detach().to(variable.dtype());
        Ok(match step.op {
            Op::Cast => a.to(dtype)?,
            Op::CastInMap => a.map(|x| (x.cast(dtype) * 0.75).sin() + x * 0.5),
            Op::Add => (a + b) * 0.75,
            Op::Multiply => (a * b).tanh(),
            Op::Divide => a / (b.square() + 1.0),
            Op::Power => (a.sigmoid() + 0.5).pow(b.tanh())?,
            Op::Where => Tensor::rand([rows, columns])?.lt(0.5)?.where_(a, b)?,
            Op::Gelu => a.gelu() - b.flip(dim)?.silu(),
            Op::Transposed => {
                (a.transpose(0, 1)?.cos() * b.reshape([columns, rows])?).transpose(0, 1)?
            }
            Op::Reshaped => (a.transpose(0, 1)? * 0.75).reshape([rows, columns])?,
            Op::Expanded => a.select(0, 1)?.expand([rows, columns])? / (rows as f64).sqrt() + b,
            Op::Joined => {
                Tensor::cat(&[a.narrow(1, 1, columns - 1)?, b.narrow(1, 0, 1)?.sin()], 1)?
            }
            Op::Lookup => a.index_select(0, &Tensor::randint(0, rows as i64, rows)?)?,
            Op::Normalize => b * (a.square() + 1.0).mean(Keep(dim))?.rsqrt(),
            Op::Softmax if choice % 4 < 2 => a.softmax(dim)? * 2.0 + b * 0.5,
            Op::Softmax => a.log_softmax(dim)? * 0.25,
            Op::CumulativeSum => (a.cumsum(dim)? / a.size(dim)? as f64).sin() + b * 0.5,
            Op::Product => {
                let b = alike(b.clone())?;
                let inner = self.rounded(state, a.transpose(0, 1)?.matmul(&b)? / rows as f64)?;
                b.matmul(&inner.tanh())? / columns as f64 + a * 0.5
            }
            Op::Linear | Op::Autocast => {
                let weight = state.variables[4].get().i((.., .., 1, 1))? / (columns as f64).sqrt();
                let (weight, bias) = (alike(weight)?, bias()?);
                let halves = matches!((step.op, dtype), (Op::Autocast, F16 | BF16));
                rushlight::autocast(halves.then_some(dtype), || a.linear(&weight, Some(&bias)))?
                    .tanh()
            }
            Op::Convolution | Op::TransposedConvolution => {
                let groups = [1, 1, self.heads[0], columns][choice % 4];
                let (size, dilation) = [(3, 1), (3, 1), (1, 1), (3, 2), (3, 1)][choice % 5];
                let inputs = columns / groups;
                let filters = state.variables[4].get().i((.., ..inputs, ..size, ..size))?;
                let filters = alike(filters / ((inputs * size * size) as f64).sqrt())?;
                let options = nn::ConvOptions::default().groups(groups).dilation(dilation);
                let options = options.padding(dilation * (size / 2));
                flat(match step.op {
                    Op::Convolution => image(a)?.conv2d(&filters, Some(&bias()?), options),
                    _ => image(a)?.conv_transpose2d(&filters, None, options),
                }?)?
                .tanh()
            }
            Op::Pool => {
                let options = nn::PoolOptions::default().stride(1).padding(1);
                flat(image(a)?.avg_pool2d_with(3, options)?)? * 2.0
            }
            Op::Attention => {
                let split = |x: &Tensor| {
                    x.reshape([1, rows, self.heads[0], self.heads[1]])?.transpose(1, 2)
                };
                let options = match choice % 4 {
                    0 => nn::AttentionOptions::default(),
                    1 => nn::AttentionOptions::default().is_causal(true),
                    2 => nn::AttentionOptions::default().sliding_window(1 + choice % 9),
                    _ => nn::AttentionOptions::default()
                        .attn_mask(&Tensor::rand([rows, rows])?.lt(0.7)?),
                };
                let (query, other) = (split(&a.tanh())?, split(&alike(b.clone())?)?);
                let mixed = nn::scaled_dot_product_attention(&query, &other, &split(a)?, options)?;
                mixed.transpose(1, 2)?.reshape([rows, columns])? + b * 0.5
            }
            // A large `eps` keeps a row that is nearly constant from amplifying its roundings.
            Op::LayerNorm => a.layer_norm(columns, Some(&bias()?.tanh()), Some(&bias()?), 0.5)?,
            Op::RmsNorm => a.rms_norm(columns, Some(&bias()?.cos()), 0.5)?,
            Op::BatchNorm => {
                let options = nn::NormOptions::default().training(true).eps(0.5);
                flat(image(a)?.batch_norm(None, Some(&bias()?.cos()), None, options)?)?
            }
            Op::GroupNorm => {
                flat(image(a)?.group_norm(self.heads[0], None, Some(&bias()?), 0.5)?)?
            }
            Op::Loss => {
                let each = nn::Reduction::None;
                let bce = nn::BceOptions::default().reduction(each);
                let share = b.tanh() * 0.25 + 0.5;
                match choice % 4 {
                    0 => nn::mse_loss_with(a, b, each)?.tanh(),
                    1 => nn::l1_loss_with(&a.tanh(), &(share + 2.0), each)? - 2.0,
                    2 => nn::binary_cross_entropy_with(&(a.tanh() * 0.25 + 0.5), &share, bce)?,
                    _ => nn::kl_div_with(a, &share, nn::KlDivOptions::default().reduction(each))?,
                }
            }
            Op::CrossEntropy => {
                let options = nn::CrossEntropyOptions::default().reduction(nn::Reduction::None);
                let labels = Tensor::randint(0, columns as i64, rows)?;
                let losses = nn::cross_entropy_with(a, &labels, options)?;
                losses.unsqueeze(1)? / (columns as f64).sqrt() * 0.25 + b
            }
            Op::Checkpoint => {
                let (b, bias) = (b.clone(), state.variables[3].clone());
                let block = move |[a]: [&Tensor; 1]| {
                    let noise = Tensor::rand(a.shape())?.lt(0.5)?;
                    Ok([(a * noise + bias.get()).tanh() * b.cos()])
                };
                checkpoint([a], block).map(|[y]| y)?
            }
            Op::Set => variable.set(&stored(b)?).map(|()| (a + variable.get()) * 0.75)?,
            Op::Update => {
                Variable::update([variable], [a], |[old], [a]| [(old + a) * 0.5])?;
                variable.get()
            }
            Op::WriteSlice => {
                variable.write_slice(0, &Tensor::new(1), &stored(&a.narrow(0, 0, 1)?)?)?;
                (b + variable.get()) * 0.75
            }
        })
    }
}

impl Arithmetic {
    fn dtype(self, wanted: DType) -> DType {
        if self == Self::Mixed { wanted } else { F64 }
    }
}

/// Multiples of 1/32 from -2 to 2, which every float type holds exactly.
fn drawn(shape: &[usize], dtype: DType) -> Result<Tensor> {
    Ok(Tensor::randint(-64, 65, shape)?.to(dtype)? / 32.0)
}

/// A sum in which errors of opposite signs do not cancel, as they would in a softmax's.
fn weighted_sum(x: &Tensor) -> Result<Tensor> {
    (x * drawn(x.shape(), x.dtype())?).to(x.dtype().widened())?.sum(..)
}

//! Convolution on packed channels-last operands. A large one has its first few engines timed.
//! The one chosen is held to our reduce, on a sample of the results.

use rushlight_kernel::named::Conv;
use rushlight_kernel::program::{Builder, threefry};
use rushlight_kernel::{DType, Layout, Map, Reduction, Result, Spec};

use super::descriptor::Value;
use super::trial::{Array, Trial};
use super::{Chosen, Dnn, Engine, Graph, Verdict, refusal};
use crate::api::cudnn::*;

/// Engines that want more than this are passed over.
const MOST_WORKSPACE: usize = 1 << 30;
/// With fewer multiply-adds, the engines differ by less than a launch takes.
const LEAST_TIMED: usize = 1 << 30;
const MOST_TIMED: usize = 6;
const SAMPLES: usize = 32;
/// A few roundings to bf16. The sums themselves are exact.
const TOLERANCE: f32 = 1.0 / 64.0;

/// What is computed: the result, or the gradient of the input or of the weight.
#[derive(Clone, Copy, Debug)]
pub enum Pass {
    Forward,
    Input,
    Weight,
}

/// `y = conv(x, w)`, whichever of the three is being found.
#[derive(Debug)]
pub struct Convolution {
    pass: Pass,
    conv: Conv,
    /// `x`, `w` and `y`.
    specs: [Spec; 3],
    /// Whether the result is added to what its buffer holds.
    adds: bool,
    tensor_cores: bool,
}

impl Pass {
    /// The named op's two inputs and its result, as `x`, `w` and `y`.
    pub fn arrange<T>(self, [first, second, result]: [T; 3]) -> [T; 3] {
        match self {
            Self::Forward => [first, second, result],
            Self::Input => [result, second, first],
            Self::Weight => [second, result, first],
        }
    }

    /// Which of `x`, `w` and `y` is the result.
    fn result(self) -> usize {
        match self {
            Self::Forward => 2,
            Self::Input => 0,
            Self::Weight => 1,
        }
    }
}

impl Convolution {
    /// `None` unless the library can say it: in its dtypes, in 32 bits, and with the same padding
    /// on both sides. The shapes are of `x`, `w` and `y`.
    pub fn new(
        pass: Pass,
        conv: Conv,
        dtype: DType,
        shapes: [&[usize]; 3],
        adds: bool,
    ) -> Option<Self> {
        let [x, _, y] = shapes;
        let window = &conv.window;
        let symmetric = |axis: usize| {
            let span = (window.size[axis] - 1) * window.dilation[axis] + 1;
            let slack = (x[2 + axis] + 2 * window.padding[axis]).checked_sub(span);
            slack.is_some_and(|slack| slack / window.stride[axis] + 1 == y[2 + axis])
        };
        let counts = shapes.map(|shape| shape.iter().product());
        let sizes = [&window.stride[..], &window.padding, &window.dilation, &counts].concat();
        let expressible = matches!(dtype, DType::F16 | DType::BF16 | DType::F32)
            && (symmetric(0) && symmetric(1))
            && !counts.contains(&0)
            && sizes.iter().all(|&size| size <= i32::MAX as usize);
        let specs = shapes.map(|shape| Spec { dtype, layout: Self::layout(shape) });
        let tensor_cores = dtype != DType::F32 || crate::tf32_allowed();
        expressible.then_some(Self { pass, conv, specs, adds, tensor_cores })
    }

    /// How each operand must lie.
    pub fn layout(shape: &[usize]) -> Layout {
        let [_, channels, height, width] = [0, 1, 2, 3].map(|dim| shape[dim] as isize);
        // The library reads the order from the strides, even those of dimensions of one.
        let strides = [channels * height * width, 1, width * channels, channels];
        Layout { shape: shape.into(), strides: strides[..].into(), offset: 0 }
    }

    fn multiply_adds(&self) -> usize {
        let [_, w, y] = self.specs.each_ref().map(|spec| &spec.layout);
        y.numel() * (w.numel() / w.shape[0])
    }

    /// The engines that are worth a trial.
    pub(super) fn engines(&self, graph: Graph) -> Result<Vec<Engine>> {
        let window = &self.conv.window;
        let [padding, stride, dilation] =
            [window.padding, window.stride, window.dilation].map(|pair| pair.map(|n| n as i64));
        let total = Value::Constant(CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT.0);
        let mode = Value::Constant(CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION.0);
        let conv = graph.describe(
            CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR,
            &[
                (CUDNN_ATTR_CONVOLUTION_COMP_TYPE, total),
                (CUDNN_ATTR_CONVOLUTION_CONV_MODE, mode),
                (CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Value::Integer(2)),
                (CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, Value::Integers(&padding)),
                (CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, Value::Integers(&padding)),
                (CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, Value::Integers(&stride)),
                (CUDNN_ATTR_CONVOLUTION_DILATIONS, Value::Integers(&dilation)),
            ],
        )?;
        let [x, w, y] = [0, 1, 2].map(|position| graph.operand(position, &self.specs[position]));
        let values = [
            Value::One(&x?),
            Value::One(&w?),
            Value::One(&y?),
            Value::One(&conv),
            Value::Float(1.0),
            Value::Float(f32::from(self.adds)),
        ];
        let (kind, names) = operation(self.pass);
        let operation = graph.describe(kind, &Vec::from_iter(names.into_iter().zip(values)))?;

        let configurations = graph.configurations(&operation, self.tensor_cores)?;
        // A suggestion may turn out not to be supported.
        let engines = configurations.iter().filter_map(|suggested| graph.engine(suggested).ok());
        let wanted = if self.multiply_adds() < LEAST_TIMED { 1 } else { MOST_TIMED };
        Ok(engines.filter(|engine| engine.workspace_bytes <= MOST_WORKSPACE).take(wanted).collect())
    }

    /// The views of `x`, `w` and `y` whose products sum to the result's element at `index`. The
    /// result's own view is of that element, broadcast. `None` if there are no such products.
    fn terms(&self, index: [usize; 4]) -> Option<[Layout; 3]> {
        let [x, w, y] = self.specs.each_ref().map(|spec| &spec.layout);
        let inputs = w.shape[1];
        let outputs = w.shape[0] / self.conv.groups;
        // Each list holds the positions in `x`, `w` and `y` of the terms along one dimension.
        let along_channels: Vec<[[usize; 2]; 3]> = match self.pass {
            Pass::Forward => {
                let [n, o, ..] = index;
                (0..inputs).map(|c| [[n, o / outputs * inputs + c], [o, c], [n, o]]).collect()
            }
            Pass::Input => {
                let [n, c, ..] = index;
                let group = c / inputs * outputs..(c / inputs + 1) * outputs;
                group.map(|o| [[n, c], [o, c % inputs], [n, o]]).collect()
            }
            Pass::Weight => {
                let [o, c, ..] = index;
                (0..x.shape[0]).map(|n| [[n, o / outputs * inputs + c], [o, c], [n, o]]).collect()
            }
        };
        let [down, across] = [0, 1].map(|axis| self.taps(axis, index[2 + axis]));
        let shape = [along_channels.len(), down.len(), across.len()];
        if shape.contains(&0) {
            return None;
        }
        // Each list steps evenly, so its first two entries give its stride.
        let view = |operand: usize| {
            let address = |[channel, row, column]: [usize; 3]| {
                let [first, second] = along_channels[channel.min(shape[0] - 1)][operand];
                let row = down[row.min(shape[1] - 1)][operand];
                let column = across[column.min(shape[2] - 1)][operand];
                [x, w, y][operand].address(&[first, second, row, column])
            };
            let offset = address([0; 3]);
            let next = [[1, 0, 0], [0, 1, 0], [0, 0, 1]].map(address);
            let strides = next.iter().map(|&next| next as isize - offset as isize).collect();
            Layout { shape: shape[..].into(), strides, offset }
        };
        Some([0, 1, 2].map(view))
    }

    /// Along one axis, the positions in `x`, `w` and `y` that meet, given the result's.
    fn taps(&self, axis: usize, position: usize) -> Vec<[usize; 3]> {
        let window = &self.conv.window;
        let [x, w, y] = self.specs.each_ref().map(|spec| spec.layout.shape[2 + axis]);
        let mut taps = Vec::new();
        for tap in 0..w {
            for out in 0..y {
                let padded = out * window.stride[axis] + tap * window.dilation[axis];
                let Some(at) = padded.checked_sub(window.padding[axis]) else { continue };
                if at < x && [at, tap, out][self.pass.result()] == position {
                    taps.push([at, tap, out]);
                }
            }
        }
        taps
    }

    /// The first and the last element of the result, and some others.
    fn samples(&self) -> impl Iterator<Item = [usize; 4]> {
        let shape = &self.specs[self.pass.result()].layout.shape;
        (0..SAMPLES).map(move |sample| {
            std::array::from_fn(|dim| match sample {
                0 => 0,
                1 => shape[dim] - 1,
                _ => threefry(sample as i64, dim as i64) as usize % shape[dim],
            })
        })
    }

    /// The result's elements at the samples.
    fn sampled(&self, trial: &mut Trial, result: &Array) -> Result<Vec<f32>> {
        let numbers = trial.numbers(SAMPLES)?;
        for (position, index) in self.samples().enumerate() {
            let offset = result.spec.layout.address(&index);
            let element = result.with(Layout { offset, ..Layout::contiguous(&[1]) });
            let map = Map::identity(result.spec.dtype);
            trial.reduce(Reduction::Sum, map, &[&element], &numbers, position)?;
        }
        trial.read(&numbers)
    }

    /// The convolution at the samples, by our own kernel.
    fn expected(&self, trial: &mut Trial, operands: [&Array; 3]) -> Result<Vec<f32>> {
        let builder = Builder::default();
        let dtype = self.specs[0].dtype;
        let product: Map = builder.finish([builder.input(dtype) * builder.input(dtype)]).into();
        let numbers = trial.numbers(SAMPLES)?;
        let terms: Vec<_> = self.samples().map(|index| self.terms(index)).collect();
        for (position, terms) in terms.iter().enumerate() {
            let Some(terms) = terms else { continue };
            let factors = [1, 2].map(|after| (self.pass.result() + after) % 3);
            let factors = factors.map(|factor| operands[factor].with(terms[factor].clone()));
            let inputs = factors.each_ref();
            trial.reduce(Reduction::Sum, product.clone(), &inputs, &numbers, position)?;
        }
        let sums = trial.read(&numbers)?.into_iter().zip(terms);
        Ok(sums.map(|(sum, terms)| if terms.is_some() { sum } else { 0.0 }).collect())
    }
}

impl Dnn {
    pub fn convolution(&'static self, problem: &Convolution) -> Result<Option<Chosen>> {
        let description = format!("{problem:?}");
        self.engine("convolution", &description, || self.judge_convolution(problem, &description))
    }

    fn judge_convolution(&'static self, problem: &Convolution, key: &str) -> Result<Verdict> {
        let shapes = problem.specs.each_ref().map(|spec| &spec.layout.shape[..]);
        let name = format!("a convolution of {} {shapes:?}", problem.specs[0].dtype);
        let mut engines = self.with_graph(|graph| problem.engines(graph))?;
        if engines.is_empty() {
            return Ok(Verdict::Refuse(refusal(&format!("has no engine for {name}"))));
        }
        let mut trial = Trial::new(self);
        let [x, w, y] = problem.specs.each_ref().map(|spec| trial.random(spec));
        let operands = [&x?, &w?, &y?];
        let runs = engines.iter().map(|engine| trial.engine(engine, &operands));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        let fastest = if runs.len() > 1 { trial.fastest(&key, &runs)? } else { 0 };

        let result = operands[problem.pass.result()];
        let expected = problem.expected(&mut trial, operands)?;
        let old =
            if problem.adds { problem.sampled(&mut trial, result)? } else { vec![0.0; SAMPLES] };
        runs[fastest]()?;
        let found = problem.sampled(&mut trial, result)?;
        let is_close = |i: usize| {
            let error = found[i] - old[i] - expected[i];
            error.abs() <= TOLERANCE * (old[i].abs() + expected[i].abs())
        };
        drop(runs);
        if (0..SAMPLES).all(is_close) {
            Ok(Verdict::Use(engines.swap_remove(fastest)))
        } else {
            Ok(Verdict::Refuse(refusal(&format!("gives wrong results for {name}"))))
        }
    }
}

/// The operation of a pass, and its names for `x`, `w`, `y`, the convolution, alpha and beta.
fn operation(pass: Pass) -> (cudnnBackendDescriptorType_t, [cudnnBackendAttributeName_t; 6]) {
    match pass {
        Pass::Forward => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
            ],
        ),
        Pass::Input => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
            ],
        ),
        Pass::Weight => (
            CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
            [
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
                CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
            ],
        ),
    }
}

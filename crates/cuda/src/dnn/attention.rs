//! Large attention with no option but causality. The library has Hopper's instructions, which our
//! kernels lack. Its engine is used if it gives their results, repeats its own, and is no slower.

use rushlight_kernel::attention::Attention;
use rushlight_kernel::program::Builder;
use rushlight_kernel::{DType, Layout, Map, Named, Op, Reduction, Result, Spec};

use super::descriptor::{Descriptor, Name, Value};
use super::graph::configured;
use super::trial::{Array, Trial};
use super::{Chosen, Dnn, Engine, Graph, Verdict, refusal};
use crate::api::cudnn::*;

/// The library compiles for each shape, in about 1.5 s. A program whose lengths vary would wait for
/// that again and again, so only its first few shapes get a trial.
const MOST_TRIALS: usize = 8;
/// The first versions with a causal mask as one operation, and with a backward that sums in order.
const FORWARD_VERSION: (i32, i32) = (9, 21);
const BACKWARD_VERSION: (i32, i32) = (9, 25);
/// The only architecture for which the library is known to sum in order, and the knob's value.
const ORDERED_ARCHITECTURE: u32 = 90;
const ORDERED_STAGES: i64 = 4;
const MOST_KNOBS: usize = 64;
/// Of the greatest result. Both sides round the weights and their gradients to halves.
const TOLERANCE: f32 = 1.0 / 32.0;

/// The operands of the forward come first: `q`, `k`, `v`, `out` and `logsumexp`. The backward goes
/// on with `grad`, `dq`, `dk` and `dv`.
#[derive(Debug)]
pub struct Flash {
    options: Attention,
    specs: Vec<Spec>,
}

const FORWARD_OPERANDS: usize = 5;
const LOGSUMEXP: usize = 4;

impl Flash {
    /// `None` unless the library can say it. The operands have rows of whole 16-byte pieces.
    pub fn new(options: Attention, mut specs: Vec<Spec>) -> Option<Self> {
        let plain =
            Attention { scale: options.scale, causal: options.causal, ..Default::default() };
        for Spec { layout, .. } in &mut specs {
            let contiguous = Layout::contiguous(&layout.shape);
            for dim in (0..layout.rank()).filter(|&dim| layout.shape[dim] == 1) {
                layout.strides[dim] = contiguous.strides[dim];
            }
            layout.offset = 0;
        }
        let ascends = |spec: &Spec| spec.layout.strides.iter().all(|&stride| stride > 0);
        (options == plain && specs.iter().all(ascends)).then_some(Self { options, specs })
    }

    fn is_backward(&self) -> bool {
        self.specs.len() > FORWARD_OPERANDS
    }

    /// The first engine that the library can build.
    pub(super) fn engine(&self, mut graph: Graph) -> Result<Option<Engine>> {
        let operation = self.operation(&mut graph)?;
        for configuration in graph.configurations(&operation, true)? {
            let configuration = if self.is_backward() {
                ordered(&graph, &configuration)
            } else {
                Some(configuration)
            };
            if let Some(engine) = configuration.and_then(|chosen| graph.engine(&chosen).ok()) {
                return Ok(Some(engine));
            }
        }
        Ok(None)
    }

    fn operation(&self, graph: &mut Graph) -> Result<Descriptor> {
        let [q, k] = [0, 1].map(|operand| &self.specs[operand].layout.shape);
        let scores = [q[0], q[1], q[2], k[2]];
        let mut tensors = Vec::new();
        for (position, spec) in self.specs.iter().enumerate() {
            let statistics = Spec::contiguous(DType::F32, &[q[0], q[1], q[2], 1]);
            let spec = if position == LOGSUMEXP { &statistics } else { spec };
            tensors.push(graph.operand(position, spec)?);
        }
        tensors.push(graph.scalar(self.options.scale as f32)?);
        let names = if self.is_backward() { &BACKWARD } else { &FORWARD };
        if !self.is_backward() {
            tensors[LOGSUMEXP] = softmax(graph, &scores, &tensors[LOGSUMEXP])?;
        }
        let values = tensors.iter().map(Value::One);
        let mut attributes: Vec<_> = names.tensors.iter().copied().zip(values).collect();
        let mask;
        if self.options.causal {
            mask = CausalMask::new(graph, &scores)?;
            let values =
                [Value::One(&mask.graph), Value::Integer(mask.input), Value::Integer(mask.output)];
            attributes.extend(names.mask.into_iter().zip(values));
        }
        graph.describe(names.operation, &attributes)
    }
}

/// The library's names for the parts of an operation.
struct Names {
    operation: cudnnBackendDescriptorType_t,
    /// The operands, and then the scale.
    tensors: &'static [Name],
    /// The graph that changes the scores, and its input and output.
    mask: [Name; 3],
}

const FORWARD: Names = Names {
    operation: CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR,
    tensors: &[
        CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC,
        CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC,
        CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC,
        CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC,
        CUDNN_ATTR_OPERATION_SDPA_FWD_SOFTMAX_DESC,
        CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC,
    ],
    mask: [
        CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH,
        CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_INPUT_UID,
        CUDNN_ATTR_OPERATION_SDPA_FWD_SUBGRAPH_OUTPUT_UID,
    ],
};

const BACKWARD: Names = Names {
    operation: CUDNN_BACKEND_OPERATION_SDPA_BWD_DESCRIPTOR,
    tensors: &[
        CUDNN_ATTR_OPERATION_SDPA_BWD_QDESC,
        CUDNN_ATTR_OPERATION_SDPA_BWD_KDESC,
        CUDNN_ATTR_OPERATION_SDPA_BWD_VDESC,
        CUDNN_ATTR_OPERATION_SDPA_BWD_ODESC,
        CUDNN_ATTR_OPERATION_SDPA_BWD_STATSDESC,
        CUDNN_ATTR_OPERATION_SDPA_BWD_DODDESC,
        CUDNN_ATTR_OPERATION_SDPA_BWD_DQDESC,
        CUDNN_ATTR_OPERATION_SDPA_BWD_DKDESC,
        CUDNN_ATTR_OPERATION_SDPA_BWD_DVDESC,
        CUDNN_ATTR_OPERATION_SDPA_BWD_SCALEDESC,
    ],
    mask: [
        CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH,
        CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH_INPUT_UID,
        CUDNN_ATTR_OPERATION_SDPA_BWD_SUBGRAPH_OUTPUT_UID,
    ],
};

/// The forward's softmax, which is where it is asked for its statistics.
fn softmax(graph: &mut Graph, scores: &[usize], logsumexp: &Descriptor) -> Result<Descriptor> {
    let (before, _) = graph.intermediate(scores)?;
    let (after, _) = graph.intermediate(scores)?;
    graph.describe(
        CUDNN_BACKEND_OPERATION_SOFTMAX_DESCRIPTOR,
        &[
            (CUDNN_ATTR_OPERATION_SOFTMAX_XDESC, Value::One(&before)),
            (CUDNN_ATTR_OPERATION_SOFTMAX_YDESC, Value::One(&after)),
            (CUDNN_ATTR_OPERATION_SOFTMAX_STATS_DESC, Value::One(logsumexp)),
        ],
    )
}

/// A graph that keeps the scores whose row is at least their column, with its ends' numbers.
struct CausalMask {
    graph: Descriptor,
    input: i64,
    output: i64,
}

impl CausalMask {
    fn new(graph: &mut Graph, scores: &[usize]) -> Result<Self> {
        let (before, input) = graph.intermediate(scores)?;
        let (after, output) = graph.intermediate(scores)?;
        let masked = graph.scalar(f32::NEG_INFINITY)?;
        let comparison = Value::Constant(CUDNN_TYPE_POINTWISE_MODE, CUDNN_POINTWISE_CMP_GE.0);
        let mask = graph.describe(
            CUDNN_BACKEND_OPERATION_DIAGONAL_BAND_MASK_DESCRIPTOR,
            &[
                (CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_XDESC, Value::One(&before)),
                (CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_BDESC, Value::One(&masked)),
                (CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_YDESC, Value::One(&after)),
                (CUDNN_ATTR_OPERATION_DIAGONAL_BAND_MASK_COMPARISON_MODE, comparison),
            ],
        )?;
        let operations = [(CUDNN_ATTR_OPERATIONGRAPH_OPS, Value::One(&mask))];
        let graph = graph.describe(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, &operations)?;
        Ok(Self { graph, input, output })
    }
}

/// A backward's configuration with the knob that has blocks add to `dq` in order, if it has that.
/// Without it they add atomically, though no note on the engine says so.
fn ordered(graph: &Graph, configuration: &Descriptor) -> Option<Descriptor> {
    let choices = CUDNN_ATTR_ENGINECFG_KNOB_CHOICES;
    let choice = CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR;
    let stages = [
        (
            CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE,
            Value::Constant(CUDNN_TYPE_KNOB_TYPE, CUDNN_KNOB_TYPE_STAGES.0),
        ),
        (CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, Value::Integer(ORDERED_STAGES)),
    ];
    let mut knobs = configuration.descriptors(choices, choice, MOST_KNOBS).ok()?;
    knobs.push(graph.describe(choice, &stages).ok()?);
    let engine = configured(configuration).ok()?;
    let attributes =
        [(CUDNN_ATTR_ENGINECFG_ENGINE, Value::One(&engine)), (choices, Value::Several(&knobs))];
    let ordered = graph.describe(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, &attributes).ok()?;
    // An engine that heeds the knob needs room for the counters that keep the order.
    let workspace = |of: &Descriptor| of.integer(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE).ok();
    (workspace(&ordered)? > workspace(configuration)?).then_some(ordered)
}

impl Dnn {
    pub fn attention(&'static self, problem: &Flash) -> Result<Option<Chosen>> {
        let is_known = if problem.is_backward() {
            self.version >= BACKWARD_VERSION && self.gpu.target.architecture == ORDERED_ARCHITECTURE
        } else {
            self.version >= FORWARD_VERSION
        };
        if !is_known {
            return Ok(None);
        }
        let description = format!("{problem:?}");
        self.engine("attention", &description, || self.judge_attention(problem, &description))
    }

    fn judge_attention(&'static self, problem: &Flash, key: &str) -> Result<Verdict> {
        {
            let mut trials = self.attention_trials.lock();
            if *trials == MOST_TRIALS && !self.gpu.options.attention_by_cudnn {
                return Ok(Verdict::Leave);
            }
            *trials += 1;
        }
        let q = &problem.specs[0];
        let name = format!("attention of {} {:?}", q.dtype, &q.layout.shape[..]);
        let Some(engine) = self.with_graph(|graph| problem.engine(graph))? else {
            return Ok(Verdict::Refuse(refusal(&format!("has no engine for {name}"))));
        };

        let mut trial = Trial::new(self);
        let arrays = problem.specs.iter().map(|spec| trial.random(spec));
        let arrays = arrays.collect::<Result<Vec<_>>>()?;
        let arrays: Vec<_> = arrays.iter().collect();
        let [q, k, v, out, logsumexp] = arrays[..FORWARD_OPERANDS] else { unreachable!() };
        let forward = Op::Named(Named::Attention(problem.options));
        let mut ours = trial.kernels(&forward, &[q, k, v], &[out, logsumexp])?;
        let mut given = &arrays[..3];
        if let [grad, dq, dk, dv] = arrays[FORWARD_OPERANDS..] {
            ours()?;
            let backward = Op::Named(Named::AttentionBackward(problem.options));
            ours = trial.kernels(&backward, &[grad, out, logsumexp, q, k, v], &[dq, dk, dv])?;
            given = &arrays[..=FORWARD_OPERANDS];
        }
        ours()?;

        let expected = &arrays[given.len()..];
        let run = |trial: &mut Trial| -> Result<_> {
            let results = expected.iter().map(|array| trial.random(&array.spec));
            let results = results.collect::<Result<Vec<_>>>()?;
            let operands: Vec<_> = given.iter().copied().chain(&results).collect();
            let work = trial.engine(&engine, &operands)?;
            work()?;
            Ok((work, results))
        };
        let (theirs, found) = run(&mut trial)?;
        let repeated = run(&mut trial)?.1;
        for ((expected, found), repeated) in expected.iter().zip(&found).zip(&repeated) {
            if !are_close(&mut trial, found, expected, TOLERANCE)? {
                return Ok(Verdict::Refuse(refusal(&format!("gives wrong results for {name}"))));
            }
            if !are_close(&mut trial, found, repeated, 0.0)? {
                return Ok(Verdict::Refuse(refusal(&format!("gives varying results for {name}"))));
            }
        }
        let candidates = [theirs, ours];
        let is_slower =
            !self.gpu.options.attention_by_cudnn && trial.fastest(&key, &candidates)? != 0;
        drop(candidates);
        Ok(if is_slower { Verdict::Leave } else { Verdict::Use(engine) })
    }
}

/// Whether no element is further from the expected than this share of the greatest.
fn are_close(trial: &mut Trial, found: &Array, expected: &Array, tolerance: f32) -> Result<bool> {
    let builder = Builder::default();
    let [x, y] = [found, expected].map(|array| builder.input(array.spec.dtype));
    let distance: Map = builder.finish([(x - y).abs()]).into();
    let numbers = trial.numbers(2)?;
    trial.reduce(Reduction::Max, distance, &[found, expected], &numbers, 0)?;
    let builder = Builder::default();
    let magnitude = builder.finish([builder.input(expected.spec.dtype).abs()]).into();
    trial.reduce(Reduction::Max, magnitude, &[expected], &numbers, 1)?;
    let numbers = trial.read(&numbers)?;
    Ok(numbers[0] <= tolerance * numbers[1])
}

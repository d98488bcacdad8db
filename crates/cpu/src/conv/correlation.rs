//! Windows over an image, times a weight: a convolution, or one phase of its input's gradient.

use alloc::boxed::Box;

use rushlight_kernel::named::Conv;
use rushlight_kernel::{Call, DType, Launch, Layout, Map, Op, Spec};
use smallvec::SmallVec;

use super::depthwise::Depthwise;
use super::implicit_gemm::ImplicitGemm;
use super::slide::Slide;
use super::winograd::{Transforms, Winograd, Workload};
use super::{grouped, pointwise};
use crate::Level;
use crate::matmul::{Operand, Pair, ProductEpilogue, Sum};

/// The numbers of the two factors among a call's inputs. The epilogue's inputs follow them.
pub(super) const IMAGE: usize = 0;
pub(super) const WEIGHT: usize = 1;

pub(super) struct Correlation<'a> {
    /// Its outputs have a pixel for each window.
    pub call: &'a Call<'a>,
    pub slides: [Slide; 2],
    /// The call's weight, as `[groups, outputs, inputs, height, width]`.
    pub weight: Spec,
}

impl<'a> Correlation<'a> {
    pub fn of_conv(conv: &Conv, call: &'a Call<'a>) -> Self {
        let Spec { dtype, layout } = &call.inputs[WEIGHT];
        let weight = Spec { dtype: *dtype, layout: grouped(layout, 0, conv.groups) };
        Self { call, slides: Slide::of_window(&conv.window), weight }
    }

    pub fn image(&self) -> &Spec {
        &self.call.inputs[IMAGE]
    }

    /// The number of windows down and across an image.
    pub fn windows(&self) -> [usize; 2] {
        let shape = &self.call.outputs[0].layout.shape;
        [shape[2], shape[3]]
    }

    pub fn channels(&self) -> Channels {
        let shape = &self.weight.layout.shape;
        Channels { groups: shape[0], outputs: shape[1], inputs: shape[2] }
    }

    /// Picks the best method.
    pub fn prepare(&self, level: Level) -> Box<dyn Launch> {
        if let Some(depthwise) = Depthwise::of_floats(level, self) {
            return Box::new(depthwise);
        }
        if let Some(matmul) = pointwise::as_matmul(level, self) {
            return matmul;
        }
        let channels = self.channels();
        // With one channel there is nothing to pair, and an odd one is paired with zeros.
        let pairs =
            if channels.inputs > 1 { Pair::kernels(level, self.image().dtype) } else { None };
        let workload = Workload {
            slides: self.slides,
            channels,
            images: self.image().layout.shape[0],
            windows: self.windows(),
            direct_terms: if pairs.is_some() { Pair::TERMS } else { 1 },
        };
        match (Transforms::best(level, &workload), pairs) {
            (Some(transforms), _) => Box::new(Winograd::new(level, transforms, self)),
            (None, Some(pairs)) => Box::new(ImplicitGemm::new(level, pairs, self)),
            (None, None) => Box::new(ImplicitGemm::new(level, f32::kernels(level), self)),
        }
    }

    /// The epilogue of a product for each group, with a row for each window.
    pub fn epilogue(&self, level: Level) -> ProductEpilogue {
        let map = self.call.op.epilogue().expect("an op with an epilogue");
        let groups = self.channels().groups;
        let view = |layout: &Layout| grouped(layout, 1, groups).permute(&[1, 0, 3, 4, 2]);
        ProductEpilogue::new(level, (map, DType::F32), self.call, 1, Some(&view))
    }
}

/// How a convolution's channels are grouped.
#[derive(Clone, Copy)]
pub(super) struct Channels {
    pub groups: usize,
    /// The channels of one group.
    pub inputs: usize,
    pub outputs: usize,
}

/// Prepares `call` as a product of other `factors`, with all that its epilogue reads and writes
/// seen through `view`. It is `None` if `view` is for any of those.
pub(super) fn prepare_viewed(
    call: &Call,
    factors: [Spec; 2],
    view: &dyn Fn(&Layout) -> Option<Layout>,
    prepare: &dyn Fn(&Map, &Call) -> Box<dyn Launch>,
) -> Option<Box<dyn Launch>> {
    let viewed = |spec: &Spec| Some(Spec { dtype: spec.dtype, layout: view(&spec.layout)? });
    let mut inputs: SmallVec<[Spec; 4]> = factors.into_iter().collect();
    for spec in &call.inputs[inputs.len()..] {
        inputs.push(viewed(spec)?);
    }
    let outputs: SmallVec<[Spec; 2]> = call.outputs.iter().map(viewed).collect::<Option<_>>()?;
    let Map { program, counters } = call.op.epilogue()?;
    let counters = counters.iter().map(view).collect::<Option<_>>()?;
    let op = Op::Matmul(Map { program: program.clone(), counters });
    Some(prepare(op.epilogue()?, &Call { op: &op, inputs: &inputs, outputs: &outputs, ..*call }))
}

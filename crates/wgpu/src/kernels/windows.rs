//! Convolutions as matrix products on implicit operands, and max pooling.

use std::slice::from_ref;

use rushlight_kernel::named::{Conv, Window};
use rushlight_kernel::{Map, Result};

use super::epilogue::Epilogue;
use super::factor::Factor;
use super::matmul::Product;
use crate::plan::{Axes, Operand, Plan, View};
use crate::shader::{File, Shader, VISIT};

/// An image, a channel and a pixel; or a weight's output channel, input channel and tap.
const PLANES: Axes = &[&[0], &[1], &[2, 3]];
/// A pixel of any image, and a channel.
const PLACES: Axes = &[&[0, 2, 3], &[1]];
/// A channel of any image, and a pixel.
const PIXELS: Axes = &[&[0, 1], &[2, 3]];

/// Where a factor's channels are in the product.
#[derive(Clone, Copy, PartialEq)]
enum ChannelsIn {
    Terms,
    Lines,
}

/// A factor whose view has channels on its second axis, of which a group has `channels`. Four
/// channels of one pixel make a quad that is looked up once.
fn factor(view: View, lookup: &'static str, channels: usize, place: ChannelsIn) -> Factor {
    let quad_axis = channels.is_multiple_of(4).then_some(1);
    let along_channels = quad_axis.is_some() || view.nearer(1, 2);
    let along_k = along_channels == (place == ChannelsIn::Terms);
    Factor { view, lookup: Some(lookup), along_k, quad_axis }
}

fn describe<'a>(
    shader: &'a mut Shader,
    window: Window,
    x: &[usize],
    y: &[usize],
) -> &'a mut Shader {
    let Window { size, stride, padding, dilation } = window;
    shader
        .params([("height", x[2]), ("width", x[3]), ("out_height", y[2]), ("out_width", y[3])])
        .params([("taps", size[0] * size[1]), ("taps_x", size[1])])
        .params([("stride_y", stride[0]), ("stride_x", stride[1])])
        .params([("padding_y", padding[0]), ("padding_x", padding[1])])
        .params([("dilation_y", dilation[0]), ("dilation_x", dilation[1])])
}

/// A convolution from images of the shape `x` to ones of the shape `y`.
struct Geometry<'a> {
    conv: Conv,
    x: &'a [usize],
    y: &'a [usize],
    /// The channels of one group.
    inputs: usize,
    outputs: usize,
    taps: usize,
}

impl<'a> Geometry<'a> {
    fn new(conv: Conv, x: &'a Operand, y: &'a Operand) -> Self {
        let x = x.shape();
        let y = y.shape();
        let taps = conv.window.size[0] * conv.window.size[1];
        Self { conv, x, y, inputs: x[1] / conv.groups, outputs: y[1] / conv.groups, taps }
    }

    fn run(&self, plan: &mut Plan, product: Product, right: Factor) -> Result<()> {
        product.run(plan, &right, &|shader| {
            describe(shader.include(File::Windows), self.conv.window, self.x, self.y)
                .params([("inputs", self.inputs), ("outputs", self.outputs)]);
            Ok(())
        })
    }

    /// Patches of an image, which is `inputs[0]`, times the weight.
    fn slide(
        &self,
        plan: &mut Plan,
        [patches, weight]: [Factor; 2],
        map: &Map,
        (inputs, outputs): (&[Operand], &[Operand]),
    ) -> Result<()> {
        let batches = self.conv.groups;
        let places = outputs[0].view(PLACES);
        let indices = "row, batch * p.n + column";
        let product = Product {
            dtype: inputs[0].dtype,
            batches,
            m: places.size(0),
            k: self.taps * inputs[0].shape()[1] / batches,
            n: places.size(1) / batches,
            left: patches,
            epilogue: Epilogue { map, inputs: &inputs[2..], outputs, axes: PLACES, indices },
        };
        self.run(plan, product, weight)
    }
}

pub fn conv(
    plan: &mut Plan,
    conv: Conv,
    epilogue: &Map,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let geometry = Geometry::new(conv, &inputs[0], &outputs[0]);
    let factors = [
        factor(inputs[0].view(PLANES), "input_patch", geometry.inputs, ChannelsIn::Terms),
        factor(inputs[1].view(PLANES), "weight_by_output", geometry.inputs, ChannelsIn::Terms),
    ];
    geometry.slide(plan, factors, epilogue, (inputs, outputs))
}

pub fn conv_backward_input(
    plan: &mut Plan,
    conv: Conv,
    epilogue: &Map,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let geometry = Geometry::new(conv, &outputs[0], &inputs[0]);
    let factors = [
        factor(inputs[0].view(PLANES), "gradient_patch", geometry.outputs, ChannelsIn::Terms),
        factor(inputs[1].view(PLANES), "weight_by_input", geometry.inputs, ChannelsIn::Lines),
    ];
    geometry.slide(plan, factors, epilogue, (inputs, outputs))
}

pub fn conv_backward_weight(
    plan: &mut Plan,
    conv: Conv,
    inputs: &[Operand],
    output: &Operand,
) -> Result<()> {
    let [grad, image] = [&inputs[0], &inputs[1]];
    let geometry = Geometry::new(conv, image, grad);
    let product = Product {
        dtype: grad.dtype,
        batches: conv.groups,
        m: geometry.outputs,
        k: grad.view(PLACES).size(0),
        n: geometry.taps * geometry.inputs,
        left: factor(grad.view(PLANES), "gradient_by_output", geometry.outputs, ChannelsIn::Lines),
        epilogue: Epilogue {
            map: &Map::identity(grad.dtype),
            inputs: &[],
            outputs: from_ref(output),
            axes: &[&[0], &[2, 3, 1]],
            indices: "batch * p.m + row, column",
        },
    };
    let patches = factor(image.view(PLANES), "patch_by_tap", geometry.inputs, ChannelsIn::Lines);
    geometry.run(plan, product, patches)
}

pub fn max_pool(
    plan: &mut Plan,
    window: Window,
    input: &Operand,
    outputs: &[Operand],
) -> Result<()> {
    let view = outputs[0].view(PIXELS);
    let shader = &mut Shader::new(File::Windows, "max_pool", input.dtype);
    describe(shader, window, input.shape(), outputs[0].shape())
        .read("source", &input.view(PIXELS))
        .write("output", &view)
        .write("choice", &outputs[1].view(PIXELS))
        .working(window.size[0] * window.size[1] * VISIT)
        .for_grid(plan, [view.size(0), view.size(1)], view.nearer(1, 0))
}

pub fn max_pool_backward(
    plan: &mut Plan,
    window: Window,
    inputs: &[Operand],
    output: &Operand,
) -> Result<()> {
    let view = output.view(PIXELS);
    let shader = &mut Shader::new(File::Windows, "max_pool_backward", output.dtype);
    describe(shader, window, output.shape(), inputs[0].shape())
        .read("source", &inputs[0].view(PIXELS))
        .read("choice", &inputs[1].view(PIXELS))
        .write("output", &view)
        .working(window.size[0] * window.size[1] * VISIT)
        .for_grid(plan, [view.size(0), view.size(1)], view.nearer(1, 0))
}

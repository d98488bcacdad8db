//! Convolutions as matrix products on implicit operands, and max pooling.

use rushlight_kernel::named::{Conv, Window};
use rushlight_kernel::{Map, Result};

use super::matmul::{FINISH, Product};
use crate::plan::{Axes, Operand, Plan};
use crate::shader::{Access, File, Shader};

/// An image, a channel and a pixel; or a weight's output channel, input channel and tap.
const PLANES: Axes = &[&[0], &[1], &[2, 3]];
/// A pixel of any image, and a channel.
const PLACES: Axes = &[&[0, 2, 3], &[1]];
/// A channel of any image, and a pixel.
const PIXELS: Axes = &[&[0, 1], &[2, 3]];

const LEFT: &str = "fn left(batch: u32, row: u32, k: u32) -> T";
const RIGHT: &str = "fn right(batch: u32, k: u32, column: u32) -> T";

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
        let (x, y, taps) = (x.shape(), y.shape(), conv.window.size[0] * conv.window.size[1]);
        Self { conv, x, y, inputs: x[1] / conv.groups, outputs: y[1] / conv.groups, taps }
    }

    fn describe<'s>(&self, shader: &'s mut Shader) -> &'s mut Shader {
        describe(shader.include(File::Windows), self.conv.window, self.x, self.y)
            .params([("inputs", self.inputs), ("outputs", self.outputs)])
    }

    /// Patches of `inputs[0]` times the weight, through the functions that `found_by` names.
    fn slide(
        &self,
        plan: &mut Plan,
        found_by: [&str; 2],
        epilogue: &Map,
        (inputs, outputs): (&[Operand], &[Operand]),
    ) -> Result<()> {
        let (image, weight) = (inputs[0].view(PLANES), inputs[1].view(PLANES));
        let (batches, places) = (self.conv.groups, outputs[0].view(PLACES));
        let (m, k, n) =
            (places.size(0), self.taps * image.size(1) / batches, places.size(1) / batches);
        let operands = |shader: &mut Shader| {
            (self.describe(shader).read("image", &image).read("weight", &weight))
                .define(format!("{LEFT} {{ return {}(batch, row, k); }}", found_by[0]))
                .define(format!("{RIGHT} {{ return {}(batch, k, column); }}", found_by[1]));
            Ok(())
        };
        let sink = |shader: &mut Shader| {
            shader
                .apply(epilogue, (&inputs[2..], outputs), PLACES, Access::Shared)?
                .define(format!("{FINISH} {{ apply(row, batch * p.n + column, value); }}"));
            Ok(())
        };
        let along_k = [image.nearer(1, 2), true];
        Product { dtype: image.dtype, batches, m, k, n, along_k }.run(plan, &operands, &sink)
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
    geometry.slide(plan, ["input_patch", "weight_by_output"], epilogue, (inputs, outputs))
}

pub fn conv_backward_input(
    plan: &mut Plan,
    conv: Conv,
    epilogue: &Map,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let geometry = Geometry::new(conv, &outputs[0], &inputs[0]);
    geometry.slide(plan, ["gradient_patch", "weight_by_input"], epilogue, (inputs, outputs))
}

pub fn conv_backward_weight(
    plan: &mut Plan,
    conv: Conv,
    inputs: &[Operand],
    output: &Operand,
) -> Result<()> {
    let geometry = Geometry::new(conv, &inputs[1], &inputs[0]);
    let (grad, image) = (inputs[0].view(PLACES), inputs[1].view(PLANES));
    let operands = |shader: &mut Shader| {
        (geometry.describe(shader).read("grad", &grad).read("image", &image))
            .define(format!("{LEFT} {{ return grad(k, batch * p.outputs + row); }}"))
            .define(format!("{RIGHT} {{ return input_patch(batch, k, column); }}"));
        Ok(())
    };
    let sink = |shader: &mut Shader| {
        shader
            .write("output", &output.view(&[&[0], &[2, 3, 1]]))
            .define(format!("{FINISH} {{ set_output(batch * p.m + row, column, value); }}"));
        Ok(())
    };
    let (m, k, n) = (geometry.outputs, grad.size(0), geometry.taps * geometry.inputs);
    let along_k = [grad.nearer(0, 1), image.nearer(2, 1)];
    Product { dtype: grad.dtype, batches: conv.groups, m, k, n, along_k }
        .run(plan, &operands, &sink)
}

pub fn max_pool(
    plan: &mut Plan,
    window: Window,
    input: &Operand,
    outputs: &[Operand],
) -> Result<()> {
    let (view, shader) =
        (outputs[0].view(PIXELS), &mut Shader::new(File::Windows, "max_pool", input.dtype));
    describe(shader, window, input.shape(), outputs[0].shape())
        .read("source", &input.view(PIXELS))
        .write("output", &view)
        .write("choice", &outputs[1].view(PIXELS))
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
        .for_grid(plan, [view.size(0), view.size(1)], view.nearer(1, 0))
}

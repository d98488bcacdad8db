//! Max pooling. Both directions give a thread one place in the output, and look at what reaches it.

use rushlight_kernel::Result;
use rushlight_kernel::named::Window;
use rushlight_render::Space;

use super::kernel::kernel;
use super::view::{common_width, pinned, position};
use super::{Kernel, Planner, View};

impl Planner<'_> {
    pub(super) fn max_pool(
        &mut self,
        window: &Window,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let mut kernel = kernel!(self, ["max_pool"]);
        kernel.args.pointer("choice", &outputs[1]);
        self.launch_pool(kernel, window, [&inputs[0], &outputs[0], &outputs[1]], &[])
    }

    pub(super) fn max_pool_backward(
        &mut self,
        window: &Window,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let mut kernel = kernel!(self, ["max_pool_backward"]);
        kernel.args.array("choice", &inputs[1], 2);
        self.launch_pool(kernel, window, [&inputs[0], &outputs[0], &inputs[1]], &[2, 3])
    }

    /// `searched` are the dimensions of the choice that the kernel steps through by itself.
    fn launch_pool(
        &mut self,
        mut kernel: Kernel,
        window: &Window,
        [x, y, choice]: [&View; 3],
        searched: &[usize],
    ) -> Result<()> {
        let row = position(y.shape(), 2);
        let column = position(y.shape(), 3);
        let corners = [pinned(&x.layout, &[2, 3]), pinned(&choice.layout, searched)];
        let space = Space::in_memory_order(&[&y.layout, &corners[0], &row, &column, &corners[1]]);
        let width = common_width(&[y, x, choice], &[&row, &column]);
        kernel.alias("T", x.dtype).width(width);
        kernel.args.array("x", x, 2).pointer("y", y).walk("walk", &space);
        kernel.args.count("height", x.shape()[2]).count("width", x.shape()[3]);
        for (i, axis) in ["h", "w"].into_iter().enumerate() {
            kernel.args.count(&format!("size_{axis}"), window.size[i]);
            kernel.args.divisor(&format!("stride_{axis}"), window.stride[i]);
            kernel.args.count(&format!("padding_{axis}"), window.padding[i]);
            kernel.args.count(&format!("dilation_{axis}"), window.dilation[i]);
        }
        self.launch(kernel, space.numel() / width)
    }
}

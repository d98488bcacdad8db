//! Max pooling and its gradient, with no padded copy and no table of indices.

use rushlight_kernel::named::Window;
use rushlight_kernel::program::Binary;
use rushlight_kernel::{DType, Reduction};
use rushlight_render::Dialect;

use crate::Operand;
use crate::address::{Address, Nest};
use crate::cost::Cost;
use crate::slide::{Axis, Slide, Taps};
use crate::writer::Writer;

/// A load, a comparison of floats that heeds NaN, and a move.
const TAP_INSTRUCTIONS: usize = 8;

impl Writer<'_> {
    /// The second output, the choices, is left out if nothing reads it.
    pub fn max_pool(&mut self, window: &Window, x: &Operand, outputs: &[Operand]) {
        let input = &x.spec.layout;
        let pooled = &outputs[0].spec.layout;
        let [rows, columns] = [0, 1].map(|axis| Axis {
            slide: Slide::of(window)[axis],
            len: input.shape[2 + axis],
            taps: window.size[axis],
            windows: pooled.shape[2 + axis],
        });
        let taps = rows.taps * columns.taps;
        let unrolled =
            Cost::straight(TAP_INSTRUCTIONS).should_unroll(taps, pooled.numel(), self.price);
        // Planes go innermost, so that they share the work of finding the window's bounds.
        let planes = Nest::new('i', &[pooled, input], 0..2);
        self.repeat("row", rows.windows, |w, row| {
            w.repeat("column", columns.windows, |w, column| {
                let taps = [w.taps("down", rows, &row), w.taps("across", columns, &column)];
                w.each(&planes, |w| {
                    let chooses = (outputs.len() > 1).then_some(columns.taps);
                    w.greatest(x, &planes.at[1], &taps, unrolled, chooses);
                    let at = planes.at[0].within(pooled, &[&row, &column]);
                    w.store(&outputs[0], &at, "best", x.spec.dtype);
                    if let Some(choices) = outputs.get(1) {
                        w.store(choices, &at, "choice", DType::I64);
                    }
                });
            });
        });
    }

    /// Declares `best` as the greatest in a window of a `plane`. If the window's `width` is given,
    /// `choice` is its place there.
    fn greatest(
        &mut self,
        x: &Operand,
        plane: &Address,
        [down, across]: &[Taps; 2],
        unrolled: bool,
        width: Option<usize>,
    ) {
        let dtype = x.spec.dtype;
        let lowest = self.language.literal(Reduction::Max.identity(dtype), dtype);
        self.variable("best", Some(dtype), &lowest);
        self.variable("choice", Some(DType::I64), "-1");
        self.each_tap(down, unrolled, &|w, down, row| {
            w.each_tap(across, unrolled, &|w, across, column| {
                w.load("value", dtype, x, &plane.within(&x.spec.layout, &[row, column]));
                if let Some(width) = width {
                    let place = across.along(down, width as isize);
                    let wins = format!("choice < 0 || less_{dtype}(best, value)");
                    w.line(format!("if ({wins}) {{ choice = as_integer({place}); }}"));
                }
                w.line(format!("best = {};", w.binary(Binary::Max, dtype, "best", "value")));
            });
        });
    }

    pub fn max_pool_backward(&mut self, window: &Window, inputs: &[Operand], output: &Operand) {
        let grad = &inputs[0];
        let choices = &inputs[1];
        let [rows, columns] = Slide::of(window);
        let width = window.size[1];
        // Where each window's first tap is, before the padding is taken off.
        let mut corners = output.spec.layout.clone();
        corners.strides[2] *= rows.stride as isize;
        corners.strides[3] *= columns.stride as isize;
        let nest = Nest::new('i', &[&grad.spec.layout, &choices.spec.layout, &corners], 0..4);
        self.start_as(None, output);
        self.each(&nest, |w| {
            w.load("choice", DType::I64, choices, &nest.at[1]);
            w.variable("down", None, &format!("as_address(choice) / {width}"));
            w.variable("across", None, &format!("as_address(choice) % {width}"));
            let row = rows.address(&Address::default(), &Address::variable("down"));
            let column = columns.address(&Address::default(), &Address::variable("across"));
            let at = nest.at[2].within(&output.spec.layout, &[&row, &column]);
            w.put((grad, &nest.at[0]), (output, &at), Some(Binary::Add));
        });
    }
}

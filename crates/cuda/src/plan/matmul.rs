//! Matmul. cuBLASLt takes floats, with the epilogue if it is one that it knows. Any other epilogue
//! is a map over the product, and any other product is our own kernel.

use rushlight_kernel::epilogue::{Activation, BiasActivation};
use rushlight_kernel::{Error, Layout, Map, Program, Result};
use rushlight_render::Space;

use super::kernel::{THREADS, kernel};
use super::{Command, Planner, Slot, View};
use crate::blas::{self, Blas, Product};
use crate::libraries::Library;

/// The side of a block's tile in `kernels/matmul.cu`.
const TILE: usize = 64;

impl Planner<'_> {
    pub(super) fn matmul(
        &mut self,
        epilogue: &Map,
        inputs: &[View],
        outputs: &[View],
    ) -> Result<()> {
        let mut a = inputs[0].clone();
        let mut b = inputs[1].clone();
        let shape = outputs[0].shape();
        let suited = a.dtype.is_floating_point() && a.layout.numel() > 0;
        let blas = match self.libraries {
            Some(libraries) if suited => libraries.blas(),
            _ => None,
        };
        if blas.is_some() && self.gains_by_padding([&a, &b, &outputs[0]]) {
            self.plan.unfused = !epilogue.is_identity();
            return self.padded_matmul(epilogue, inputs, outputs);
        }
        if let Some(blas) = blas {
            for x in [&mut a, &mut b] {
                *x = self.readable(x, blas::can_read(x), Layout::contiguous(x.shape()))?;
            }
            let fused = self.recognise(&epilogue.program, [&a, &b], &inputs[2..], outputs);
            if fused.is_some_and(|product| self.try_blas(blas, product)) {
                return Ok(());
            }
        } else if epilogue.is_identity() {
            return self.tiled_matmul(&a, &b, &outputs[0]);
        }

        self.plan.unfused = !epilogue.is_identity();
        let y = self.scratch(a.dtype.widened(), Layout::contiguous(shape));
        if !blas.is_some_and(|blas| self.try_blas(blas, Product::plain(&a, &b, &y))) {
            if blas.is_some() {
                let dtype = a.dtype;
                let left = a.shape();
                let right = b.shape();
                let cause = format!("cuBLASLt has no algorithm for {dtype} {left:?} by {right:?}");
                Library::CublasLt.warn("refusal", &Error::Device(cause));
            }
            self.tiled_matmul(&a, &b, &y)?;
        }
        self.map(epilogue, &[&[y], &inputs[2..]].concat(), outputs)
    }

    fn try_blas(&mut self, blas: &Blas, product: Product) -> bool {
        let routine = blas.prepare(product, &mut |bytes| self.scratch_bytes(bytes).address());
        match routine {
            Ok(Some(routine)) => {
                self.plan.steps.push(Command::Routine(routine));
                true
            }
            Ok(None) => false,
            Err(cause) => {
                self.note_failure(Library::CublasLt, &cause);
                false
            }
        }
    }

    fn tiled_matmul(&mut self, a: &View, b: &View, y: &View) -> Result<()> {
        let batch_rank = y.layout.rank() - 2;
        let m = y.shape()[batch_rank];
        let n = y.shape()[batch_rank + 1];
        let k = b.shape()[batch_rank];
        let batch = Space::new(&[&y.layout, &a.layout, &b.layout], 0..batch_rank);
        let mut kernel = kernel!(self, ["matmul"]);
        kernel.alias("T", a.dtype).alias("Y", y.dtype);
        kernel.args.array("a", a, 2).array("b", b, 2).array("y", y, 2).walk("batch", &batch);
        kernel.args.count("m", m).count("n", n).count("k", k);
        self.launch(kernel, batch.numel() * m.div_ceil(TILE) * n.div_ceil(TILE) * THREADS)
    }

    /// Reads an epilogue as `activation(product + addends)`, perhaps with a second output for
    /// what goes into the activation.
    fn recognise(
        &self,
        program: &Program,
        [a, b]: [&View; 2],
        rest: &[View],
        outputs: &[View],
    ) -> Option<Product> {
        let dtype = outputs[0].dtype;
        let form_of = |output| BiasActivation::recognize(program, output, dtype);
        let forms = (0..outputs.len()).map(form_of).collect::<Option<Vec<_>>>()?;
        let main = forms.iter().position(|form| form.activation.is_some()).unwrap_or(0);
        let form = &forms[main];
        // The library promises no accuracy for its GELU, so only halves get it.
        if form.activation == Some(Activation::GeluTanh) && dtype.size() != 2 {
            return None;
        }

        let mut product = Product::plain(a, b, &outputs[main]);
        product.activation = form.activation;
        let sum_alone = BiasActivation { activation: None, ..form.clone() };
        match outputs.len() {
            1 => {}
            2 if forms[1 - main] == sum_alone && self.in_place.is_empty() => {
                product.before_activation = Some(outputs[1 - main].clone());
            }
            _ => return None,
        }

        for &input in &form.addends {
            let addend = &rest[input];
            let overwritten = self.in_place.iter().any(|pair| addend.slot == Slot::Input(pair.0));
            product.addends.push((addend.clone(), overwritten));
        }
        Some(product)
    }
}

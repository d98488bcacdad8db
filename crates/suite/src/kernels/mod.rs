//! Cases for the nine kernels.

pub mod errors;
pub mod index;
pub mod map;
pub mod matmul;
pub mod reduce;

use rushlight_kernel::{DType, Map, Op, Scalar, Spec};

use crate::array::Array;
use crate::bounds::{Bounds, epsilon, sum_error};
use crate::case::Case;

/// The case for an op that only adds, or only multiplies, up to `terms` floats into each element.
///
/// The reference gives the true result in f64, and on the inputs' magnitudes it gives the scale
/// of the errors. `kept` is the type that the running total may be kept in.
fn accumulating(op: Op, inputs: Vec<Array>, output: Spec, terms: Terms, kept: DType) -> Case {
    if !output.dtype.is_floating_point() {
        return Case::exact(op, inputs, vec![output]);
    }
    let in_f64 = |change: fn(f64) -> f64| -> Vec<f64> {
        let mut inputs = inputs.clone();
        for input in inputs.iter_mut().filter(|input| input.spec.dtype.is_floating_point()) {
            input.spec.dtype = DType::F64;
            input.stored.iter_mut().for_each(|x| *x = Scalar::Float(change(x.to_f64())));
        }
        let outputs = vec![Spec { dtype: DType::F64, ..output.clone() }];
        let op = match op {
            Op::Reduce(reduction, _) => Op::Reduce(reduction, Map::identity(DType::F64)),
            _ => op.clone(),
        };
        let results = Case::exact(op, inputs, outputs).expected.expect("valid indices");
        results[0].iter().map(|x| x.ends().expect("a float").0).collect()
    };
    let whole = inputs.iter().flat_map(|input| &input.stored).all(|x| x.to_f64().fract() == 0.0);
    let results = in_f64(|x| x).into_iter().zip(in_f64(f64::abs)).map(|(value, magnitude)| {
        let epsilons = match terms {
            _ if whole && magnitude * epsilon(kept) <= 1.0 => 0.0,
            Terms::Sum(count) => sum_error(count).min(count as f64),
            Terms::Product(count) => count as f64 / 2.0,
        };
        Bounds::around(value, epsilons * epsilon(kept) * magnitude)
    });
    let expected = vec![results.collect()];
    Case::new(op, inputs, vec![output], expected)
}

#[derive(Clone, Copy)]
enum Terms {
    Sum(usize),
    Product(usize),
}

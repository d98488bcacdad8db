//! Powers of square matrices, and their exponential.

use alloc::boxed::Box;
use alloc::vec;

use smallvec::smallvec;

use super::{halves, identity, linalg_op, rule, side, squares_of, unbatched};
use crate::autograd::parts;
use crate::ops::host::host_op_on_batches;
use crate::{DType, Keep, Result, Tensor};

/// A matrix is halved until its 1-norm is at most this. The series below then leave out less than
/// their dtypes' epsilon: 1.4¹³ / 13! is 1e-8, and 1.4²¹ / 21! is 2e-17.
const SERIES_NORM: f64 = 1.4;
const SINGLE_DEGREE: usize = 12;
const DOUBLE_DEGREE: usize = 20;
/// The series is a polynomial in this power, which takes the fewest products for those degrees.
const STRIDE: usize = 4;

impl Tensor {
    /// Each square matrix times itself, `exponent` times in all. A negative one takes the
    /// [`inverse`](Self::inverse) first.
    #[track_caller]
    pub fn matrix_power(&self, exponent: isize) -> Result<Self> {
        linalg_op("matrix_power", || {
            side(self)?;
            self.check()?;
            let base = if exponent < 0 { self.inverse()? } else { self.clone() };
            power(&base, exponent.unsigned_abs())
        })
    }

    /// The exponential of each square matrix: the sum of its powers, each over its factorial.
    #[doc(alias = "expm")]
    #[track_caller]
    pub fn matrix_exp(&self) -> Result<Self> {
        linalg_op("matrix_exp", || unbatched(&exponential(&squares_of(self)?)?, self))
    }
}

fn power(base: &Tensor, exponent: usize) -> Result<Tensor> {
    match exponent {
        0 => identity(base),
        1 => Ok(base.clone()),
        _ => {
            let root = power(base, exponent / 2)?;
            let square = root.matmul(&root)?;
            if exponent.is_multiple_of(2) { Ok(square) } else { square.matmul(base) }
        }
    }
}

fn exponential(a: &Tensor) -> Result<Tensor> {
    if a.numel() == 0 {
        return Ok(a.clone());
    }
    // The number of squarings depends on the values.
    let function = Box::new(|inputs: &[Tensor]| Ok(smallvec![scale_and_square(&inputs[0])?]));
    let outputs = [(a.dtype(), a.shape())];
    let result = host_op_on_batches(("matrix_exp", 0), &[a], &outputs, function)?.swap_remove(0);
    let matrices = a.clone();
    // The gradient is the top right block of the exponential of `[[aᵀ, grad], [0, aᵀ]]`.
    let backward = rule(move |step| {
        // It is linear in `grad`, whose size must not add squarings.
        let size = one_norm(&step.grad().detach())?.map(|norm| norm.gt(0).select(norm, 1));
        let transposed = matrices.mt()?;
        let top = Tensor::cat(&[&transposed, &step.grad().try_div(&size)?], 2)?;
        let bottom = Tensor::cat(&[&transposed.zeros_like(), &transposed], 2)?;
        let whole = exponential(&Tensor::cat(&[top, bottom], 1)?)?;
        let side = matrices.shape()[1];
        let [_, corner] = halves(&whole.sliced(1, 0, side, 1), 2, side);
        Ok(parts![corner.try_mul(&size)?])
    });
    Ok(result.with_rule(&[a], backward))
}

fn one_norm(a: &Tensor) -> Result<Tensor> {
    a.abs().sum(Keep(1))?.amax(Keep(2))
}

fn scale_and_square(a: &Tensor) -> Result<Tensor> {
    // A matrix that is not finite gives NaN, however it is scaled.
    let halvings = one_norm(a)?.map(|norm| {
        let needed = ((norm / SERIES_NORM).log() * core::f64::consts::LOG2_E).ceil();
        (norm.gt(SERIES_NORM) & norm.lt(f64::INFINITY)).select(needed, 0)
    });
    let mut result = series(&a.try_mul(halvings.map(|count| count.constant(0.5).pow(count)))?)?;
    let fewest = halvings.min()?.item::<i64>()?;
    let most = halvings.max()?.item::<i64>()?;
    for done in 0..most {
        let square = result.matmul(&result)?;
        result =
            if done < fewest { square } else { halvings.gt(done)?.where_(&square, &result)? };
    }
    Ok(result)
}

/// Taylor's series, by the scheme of Paterson and Stockmeyer.
fn series(a: &Tensor) -> Result<Tensor> {
    let degree = if a.dtype() == DType::F64 { DOUBLE_DEGREE } else { SINGLE_DEGREE };
    let mut factors = vec![1.0];
    for power in 1..=degree {
        factors.push(factors[power - 1] / power as f64);
    }
    let one = identity(a)?;
    let square = a.matmul(a)?;
    let cube = square.matmul(a)?;
    let fourth = square.matmul(&square)?;
    let mut sum = fourth.try_mul(factors[degree])?;
    for (group, factors) in factors[..degree].chunks(STRIDE).enumerate().rev() {
        let terms = [&sum, &cube, &square, a, &one];
        sum = Tensor::map_as(terms, a.dtype(), |[higher, cube, square, a, one]| {
            higher + cube * factors[3] + square * factors[2] + a * factors[1] + one * factors[0]
        })?;
        if group > 0 {
            sum = sum.matmul(&fourth)?;
        }
    }
    Ok(sum)
}

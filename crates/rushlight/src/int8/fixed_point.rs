//! The kernels that compute a [`Linear`] value, in integer arithmetic (Jacob et al., 2018).

use alloc::vec::Vec;
use core::cell::RefCell;

use rushlight_kernel::program::{Builder, Expr};

use super::linear::Linear;
use super::numbers::{magnitude, single};
use crate::{DType, Result, Tensor};

/// The bits of a factor below its point. With 32, a result is the upper word of a 64-bit sum of
/// products, which a Cortex-M makes with one instruction for each and no shift.
const FRACTION_BITS: i64 = 32;
const ONE: f64 = (1u64 << FRACTION_BITS) as f64;
/// What a result may reach, so that its fraction still fits beside it in 64 bits.
const MOST_REACH: f64 = (1u64 << 30) as f64;
/// The error in a rounded result that is worth a bias of 32 bits in place of an offset of 64.
const BIAS_ERROR_IN_STEPS: f64 = 1.0 / 16.0;
/// The same for a float result, as a share of its reach: half a unit of the shortest int8 sum.
const BIAS_ERROR_IN_FLOATS: f64 = 0.5 / (127.0 * 128.0);

/// A map that gathers its operands as it is written, since only the value of each constant tells
/// whether it needs one.
#[derive(Default)]
struct MapBuilder {
    builder: Builder,
    operands: RefCell<Vec<Tensor>>,
}

impl MapBuilder {
    fn operand(&self, tensor: &Tensor) -> Expr<'_> {
        self.operands.borrow_mut().push(tensor.clone());
        self.builder.input(tensor.dtype())
    }

    /// A constant, rounded to `dtype`. A single number goes into the program.
    fn constant(&self, constant: &Tensor, dtype: DType) -> Result<Expr<'_>> {
        let constant = if dtype.is_floating_point() { constant.clone() } else { constant.round() };
        Ok(match single(&constant)? {
            Some(value) => self.builder.constant(value.into(), dtype),
            None => self.operand(&constant.cast(dtype)?),
        })
    }

    /// `x` plus a whole constant, which may be zero.
    fn plus<'a>(&'a self, x: Expr<'a>, constant: &Tensor, dtype: DType) -> Result<Expr<'a>> {
        Ok(if magnitude(constant)? < 0.5 { x } else { x + self.constant(constant, dtype)? })
    }

    fn run(&self, result: Expr, dtype: DType) -> Result<Tensor> {
        let program = self.builder.finish([result]);
        let operands = self.operands.take();
        if program.passes_on(0) == Some(0) && operands[0].dtype() == dtype {
            return Ok(operands[0].clone());
        }
        let operands: Vec<&Tensor> = operands.iter().collect();
        Ok(Tensor::apply(program, &operands, &[dtype])?.swap_remove(0))
    }
}

impl Linear {
    /// The nearest whole number, with halves rounded up; unless that may be too large.
    pub fn rounded(&self) -> Result<Option<Self>> {
        if self.is_whole()? {
            return Ok(Some(self.clone()));
        }
        let reach = self.reach()?;
        if !reach.iter().all(|end| end.abs() < MOST_REACH) {
            return Ok(None);
        }
        let map = MapBuilder::default();
        let bias = self.bias(BIAS_ERROR_IN_STEPS)?;
        let mut total: Option<Expr> = None;
        for term in &self.terms {
            let mut integers = map.operand(&term.integers);
            if let (None, Some(bias)) = (total, &bias) {
                integers = map.plus(integers, bias, DType::I32)?;
            }
            // A multiplier has 31 bits, so a factor of a half or more hands some to the integers.
            let mut multiplier = &term.factor * ONE;
            let mut handed = 1i64;
            while magnitude(&multiplier)? >= f64::from(i32::MAX) {
                multiplier /= 2;
                handed *= 2;
            }
            if handed > 1 {
                integers = integers * handed;
            }
            let product = integers * map.constant(&multiplier, DType::I32)?;
            total = Some(total.map_or(product, |total| total + product));
        }
        let mut total = total.expect("a term");
        if bias.is_none() {
            total = map.plus(total, &(&self.offset * ONE), DType::I64)?;
        }
        let half = 1i64 << (FRACTION_BITS - 1);
        let integers = map.run((total + half) >> FRACTION_BITS, DType::I32)?;
        // Rounding the multipliers may add a step.
        let bounds = [libm::floor(reach[0]) - 1.0, libm::ceil(reach[1]) + 1.0];
        Ok(Some(Self::new(integers, bounds)?.clamped(self.clamp.map(libm::rint))))
    }

    /// The offset in units of the first term, if a 32-bit number gives it within this `error`.
    fn bias(&self, error: f64) -> Result<Option<Tensor>> {
        let term = &self.terms[0];
        let bias = self.offset.try_div(&term.factor)?.round();
        let fits = magnitude(&bias)? + term.greatest() < MOST_REACH;
        let is_near = magnitude(&(&bias * &term.factor - &self.offset))? <= error;
        Ok((fits && is_near).then_some(bias))
    }

    /// The values, which are whole and fit the integer `dtype`.
    pub fn whole_as(&self, dtype: DType) -> Result<Tensor> {
        let map = MapBuilder::default();
        let mut total: Option<Expr> = None;
        for term in &self.terms {
            let mut product = map.operand(&term.integers);
            if magnitude(&(&term.factor - 1))? >= 0.5 {
                product = product * map.constant(&term.factor, DType::I64)?;
            }
            total = Some(total.map_or(product, |total| total + product));
        }
        let total = map.plus(total.expect("a term"), &self.offset, DType::I64)?;
        let clamped = clamp(total, self.clamp.map(libm::round), self.reach()?.map(libm::round));
        map.run(clamped, dtype)
    }

    /// The values as a float `dtype`. Its arithmetic is one conversion and one multiplication, which
    /// every processor and compiler rounds alike.
    pub fn floats_as(&self, dtype: DType) -> Result<Tensor> {
        let reach = self.reach()?;
        let greatest = reach[0].abs().max(reach[1].abs()).max(f64::MIN_POSITIVE);
        let least_factor = self.terms[0].factor.abs().min()?.item::<f64>()?;
        let error = BIAS_ERROR_IN_FLOATS * least_factor * self.terms[0].greatest();
        let (linear, bias) = match self.bias(error)? {
            Some(bias) if self.terms.len() == 1 => (self.clone(), bias),
            _ => {
                // Sum the terms on a grid that is finer than an f32.
                let step = 2.0 * greatest / MOST_REACH;
                let steps = self.scaled(1.0 / step).rounded_to_one_term()?;
                let bias = steps.offset.clone();
                (steps.scaled(step), bias)
            }
        };
        let map = MapBuilder::default();
        let term = &linear.terms[0];
        let integers = map.plus(map.operand(&term.integers), &bias, DType::I32)?;
        let floats =
            integers.cast(dtype.widened()) * map.constant(&term.factor, dtype.widened())?;
        map.run(clamp(floats, self.clamp, reach), dtype)
    }

    /// As [`rounded`](Self::rounded), for a value that is within reach, with one term of factor 1.
    fn rounded_to_one_term(&self) -> Result<Self> {
        let rounded = self.rounded()?.expect("a value that was scaled to be within reach");
        Self::new(rounded.whole_as(DType::I32)?, rounded.bounds()?)
    }
}

/// Clamps `x` at each end that its `reach` may pass.
fn clamp(mut x: Expr, [low, high]: [f64; 2], reach: [f64; 2]) -> Expr {
    let unclamped = x;
    let end = |end: f64| unclamped.constant(end).cast(unclamped.dtype());
    if low > reach[0] {
        x = x.maximum(end(low));
    }
    if high < reach[1] {
        x = x.minimum(end(high));
    }
    x
}

//! What a correct backend may give for one element. Interval arithmetic carries that through a
//! program, so a tolerance is as wide as the roundings behind it and no wider.

use std::ops::{Add, Div, Mul, Neg, Sub};

use rushlight_kernel::program::{Binary, Opcode, Real, Unary};
use rushlight_kernel::{DType, Map, Scalar};

use crate::Options;
use crate::array::{Array, addresses};

#[derive(Clone, Copy, Debug)]
pub enum Bounds {
    Exactly(Scalar),
    Between(f64, f64),
    /// Rounding could lead anywhere.
    Anything,
}
use Bounds::{Anything, Between, Exactly};

/// The distance from 1 to the next float.
pub fn epsilon(dtype: DType) -> f64 {
    match dtype {
        DType::F16 => 1.0 / 1024.0,
        DType::BF16 => 1.0 / 128.0,
        DType::F32 => f32::EPSILON.into(),
        _ => f64::EPSILON,
    }
}

/// The least normal float of a widened type.
pub fn least_normal(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
}

/// The error of a sum taken pairwise or by blocks, in epsilons of the sum of the magnitudes.
pub fn sum_error(terms: usize) -> f64 {
    4.0 + (terms.max(1) as f64).log2()
}

impl Bounds {
    pub fn around(value: f64, error: f64) -> Self {
        if value.is_finite() && error > 0.0 {
            Between(value - error, value + error)
        } else {
            Exactly(value.into())
        }
    }

    pub fn ends(self) -> Option<(f64, f64)> {
        match self {
            Exactly(Scalar::Float(x)) => Some((x, x)),
            Between(low, high) => Some((low, high)),
            _ => None,
        }
    }

    /// Zeros of either sign are equal here, and so are all NaNs.
    pub fn allow(self, value: Scalar) -> bool {
        match self {
            Exactly(x) => x == value || x.to_f64().is_nan() && value.to_f64().is_nan(),
            Between(low, high) => (low..=high).contains(&value.to_f64()),
            Anything => true,
        }
    }

    /// The least bounds that allow all that either does.
    pub fn join(self, other: Self) -> Self {
        match (self, other, self.ends(), other.ends()) {
            (Exactly(_), Exactly(x), ..) if self.allow(x) => self,
            (.., Some((a, b)), Some((c, d))) if a <= b && c <= d => Between(a.min(c), b.max(d)),
            _ => Anything,
        }
    }

    /// The bounds after storing as `dtype`.
    pub fn cast(self, dtype: DType) -> Self {
        match self {
            Exactly(x) => Exactly(x.cast(dtype)),
            Between(low, high) if dtype.is_floating_point() || high - low < 1.0 => {
                let middle = 0f64.clamp(low, high);
                let [a, b, c] = [low, middle, high].map(|x| Exactly(Scalar::from(x).cast(dtype)));
                a.join(b).join(c)
            }
            _ => Anything,
        }
    }

    /// Also allows zero in place of a subnormal, on a backend that may flush them.
    pub fn flushed(self, dtype: DType, options: &Options) -> Self {
        let tiny = least_normal(dtype);
        match self.ends() {
            Some((low, high)) if options.relaxed_floats && low < tiny && high > -tiny => {
                self.join(Exactly(0.0.into()))
            }
            _ => self,
        }
    }

    /// The points at which a function of this value may be extreme: the ends, 0, 1, and the ends
    /// of what it is compared with.
    fn samples(self, rival: Self) -> impl Iterator<Item = Scalar> {
        let mut points = [Scalar::Int(0); 7];
        let mut count = 0;
        match self {
            Exactly(x) => (points[0], count) = (x, 1),
            Between(low, high) => {
                let (a, b) = rival.ends().unwrap_or((f64::NAN, f64::NAN));
                for x in
                    [low, high, 0.0, -0.0, 1.0, a, b].into_iter().filter(|&x| low <= x && x <= high)
                {
                    (points[count], count) = (x.into(), count + 1);
                }
            }
            Anything => {}
        }
        points.into_iter().take(count)
    }
}

/// A value inside a program.
#[derive(Clone, Copy)]
struct Value<'a> {
    bounds: Bounds,
    dtype: DType,
    options: &'a Options,
    /// Whether this is inside a function, whose steps need not be rounded one by one.
    fused: bool,
}

impl Value<'_> {
    /// What `opcode` may give where the true result is `exact`.
    fn rounded(self, opcode: Opcode, exact: Scalar) -> Bounds {
        use {Binary::*, Unary::*};
        let Scalar::Float(x) = exact else { return Exactly(exact) };
        let relaxed = self.options.relaxed_floats;
        let functions = self.options.function_error;
        let epsilons = match opcode {
            // A product may be fused into a sum, and so go unrounded.
            Opcode::Binary(Mul) if self.dtype == DType::F64 => 1.0,
            Opcode::Binary(Div) | Opcode::Unary(Sqrt) if relaxed => 2.5,
            Opcode::Binary(Add | Sub | Mul | Div | Rem | Max | Min) => 0.0,
            Opcode::Unary(Neg | Abs | Relu | Floor | Ceil | Round | Trunc | Sqrt) => 0.0,
            Opcode::Binary(Pow) if relaxed && x != 0.0 => functions + x.abs().ln().abs(),
            _ => functions,
        };
        let mut error = epsilons * epsilon(self.dtype) * x.abs();
        if epsilons > 0.0 && x != 0.0 && x.abs() < least_normal(self.dtype) {
            error = least_normal(self.dtype);
        }
        // A fused multiply-add sees a term that f64 loses, and that term can break a tie.
        if self.fused && opcode == Opcode::Binary(Add) {
            error = error.max(f64::EPSILON * x.abs());
        }
        let bounds = Bounds::around(x, error);
        let fused = self.fused || opcode == Opcode::Binary(Mul);
        let kept = if fused { bounds } else { bounds.cast(self.dtype) };
        kept.join(bounds.cast(self.dtype)).flushed(self.dtype, self.options)
    }

    fn unary(self, op: Unary) -> Self {
        let results = self.bounds.samples(Anything).map(|x| op.evaluate(x));
        let results = results.map(|y| self.rounded(Opcode::Unary(op), y)).reduce(Bounds::join);
        let mut bounds = results.unwrap_or(Anything);
        if let (Between(low, high), Some((a, b))) = (self.bounds, bounds.ends()) {
            // These turn between the samples.
            match op {
                Unary::Sin | Unary::Cos => bounds = Between(a - (high - low), b + (high - low)),
                Unary::Tan if high - low > 1.0 || low.tan() > high.tan() => bounds = Anything,
                _ => {}
            }
        }
        Self { bounds, ..self }
    }

    fn binary(self, op: Binary, other: Self) -> Self {
        let a = self.bounds;
        let b = other.bounds;
        let rival = |bounds| if op.compares() { bounds } else { Anything };
        let pairs = a.samples(rival(b)).flat_map(|x| b.samples(rival(a)).map(move |y| (x, y)));
        let results = pairs.map(|(x, y)| match op.evaluate(x, y) {
            Ok(exact) => self.rounded(Opcode::Binary(op), exact),
            Err(_) => Anything,
        });
        let bounds = match (op, a, b) {
            (Binary::Rem, Between(..), _) | (Binary::Rem, _, Between(..)) => Anything,
            _ => results.reduce(Bounds::join).unwrap_or(Anything),
        };
        Self { bounds, ..self }
    }
}

macro_rules! operators {
    ($($op:ident $method:ident),*) => {$(
        impl $op for Value<'_> {
            type Output = Self;
            fn $method(self, other: Self) -> Self {
                self.binary(Binary::$op, other)
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Neg for Value<'_> {
    type Output = Self;
    fn neg(self) -> Self {
        self.unary(Unary::Neg)
    }
}

impl Real for Value<'_> {
    fn splat(self, value: f64) -> Self {
        let exact = Exactly(value.into());
        Self { bounds: exact.join(exact.cast(self.dtype)), ..self }
    }
    fn sqrt(self) -> Self {
        self.unary(Unary::Sqrt)
    }
    fn exp(self) -> Self {
        self.unary(Unary::Exp)
    }
    fn erf(self) -> Self {
        self.unary(Unary::Erf)
    }
}

/// The bounds of each input's elements, in row-major order.
pub fn exact(arrays: &[Array]) -> Vec<Vec<Bounds>> {
    arrays.iter().map(|array| array.values().into_iter().map(Exactly).collect()).collect()
}

/// The bounds of each result of `map` on `count` elements, before it is stored.
pub fn through(
    map: &Map,
    inputs: &[Vec<Bounds>],
    count: usize,
    options: &Options,
) -> Vec<Vec<Bounds>> {
    let counters: Vec<_> = map.counters.iter().map(addresses).collect();
    let mut results = vec![Vec::with_capacity(count); map.program.outputs.len()];
    let mut values: Vec<Value> = Vec::new();
    for at in 0..count {
        values.clear();
        for step in &map.program.instructions {
            let arg = |i| values[step.arg(i)];
            let bounds = match step.opcode {
                Opcode::Input(input) => inputs[input][at].flushed(step.dtype, options),
                Opcode::Counter(counter) => Exactly(counters[counter][at].into()),
                Opcode::Constant(_) => step.constant().map_or(Anything, Exactly),
                Opcode::Cast(dtype) => arg(0).bounds.cast(dtype).flushed(step.dtype, options),
                Opcode::Unary(op) => arg(0).unary(op).bounds,
                Opcode::Binary(op) => arg(0).binary(op, arg(1)).bounds,
                Opcode::Select => match arg(0).bounds {
                    Exactly(chosen) => arg(if chosen.to_bool() { 1 } else { 2 }).bounds,
                    _ => arg(1).bounds.join(arg(2).bounds),
                },
                // A backend may follow the definition step by step, or round once at the end.
                Opcode::Call(function) => {
                    let low = |i| arg(i).bounds.ends().map_or(f64::NAN, |ends| ends.0);
                    let once = Exactly(function.apply(low).into()).cast(step.dtype);
                    function.apply(|i| Value { fused: true, ..arg(i) }).bounds.join(once)
                }
            };
            values.push(Value { bounds, dtype: step.dtype, options, fused: false });
        }
        let outputs = results.iter_mut().zip(&map.program.outputs);
        outputs.for_each(|(result, &register)| result.push(values[register].bounds));
    }
    results
}

/// A sum of floats, and how far the order of its terms may move it.
#[derive(Clone, Copy, Default)]
pub struct Total {
    low: f64,
    high: f64,
    magnitude: f64,
    terms: usize,
    fractional: bool,
    unknown: bool,
}

impl Total {
    pub fn add(&mut self, term: Bounds) {
        let Some((low, high)) = term.ends() else { return self.unknown = true };
        (self.low, self.high, self.terms) = (self.low + low, self.high + high, self.terms + 1);
        self.magnitude += low.abs().max(high.abs());
        self.fractional |= low != high || low != f64::from(low as i32);
        self.unknown |= low < high && !(high - low).is_finite();
    }

    /// Small whole numbers add up exactly in any order.
    pub fn bounds(self, dtype: DType) -> Bounds {
        let rounds = self.fractional || self.magnitude * epsilon(dtype) > 1.0;
        let error = f64::from(rounds) * sum_error(self.terms) * epsilon(dtype) * self.magnitude;
        if self.unknown || self.magnitude.is_finite() && self.magnitude > f32::MAX.into() {
            Anything
        } else {
            Bounds::around(self.low, error).join(Bounds::around(self.high, error))
        }
    }
}

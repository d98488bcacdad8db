//! The one-dimensional rules for tiles of 4. They are Toom-Cook's: evaluate at ±`P`, ±`Q`, infinity
//! and perhaps 0, multiply, and interpolate.

use crate::simd::Vector;

// In simulated sums over 64 channels, these have twice the error of a direct sum in f32. The usual
// 1 and 2 have ten times it at worst.
const P: f32 = 0.625;
const Q: f32 = 1.5;
const P2: f32 = P * P;
const Q2: f32 = Q * Q;

/// `term + factor · value`.
#[inline(always)]
fn add<V: Vector>(term: V, factor: f32, value: V) -> V {
    value.mul_add(V::splat(factor), term)
}

/// `even ± factor · odd`.
#[inline(always)]
fn both<V: Vector>(even: V, factor: f32, odd: V) -> [V; 2] {
    [add(even, factor, odd), add(even, -factor, odd)]
}

/// Four pixels, from the products at ±`P`, ±`Q` and infinity.
#[inline(always)]
fn pixels<V: Vector>(m: [V; 5]) -> [V; 4] {
    let even_p = m[0] + m[1];
    let odd_p = m[0] - m[1];
    let even_q = m[2] + m[3];
    let odd_q = m[2] - m[3];
    [
        even_p + even_q,
        add(odd_p * V::splat(P), Q, odd_q),
        add(even_p * V::splat(P2), Q2, even_q),
        add(add(m[4], P * P2, odd_p), Q * Q2, odd_q),
    ]
}

/// The adjoint of [`pixels`].
#[inline(always)]
fn pixels_gradient<V: Vector>(y: [V; 4]) -> [V; 5] {
    let p = both(add(y[0], P2, y[2]), P, add(y[1], P2, y[3]));
    let q = both(add(y[0], Q2, y[2]), Q, add(y[1], Q2, y[3]));
    [p[0], p[1], q[0], q[1], y[3]]
}

/// F(4, 3), whose first point is 0.
pub(super) mod three_taps {
    use super::{P, P2, Q, Q2, Vector, add, both, pixels, pixels_gradient};

    // The reciprocals of Lagrange's denominators, for 0, ±`P` and ±`Q`.
    const FOR_ZERO: f32 = 1.0 / (P2 * Q2);
    const FOR_P: f32 = 1.0 / (2.0 * P2 * (P2 - Q2));
    const FOR_Q: f32 = 1.0 / (2.0 * Q2 * (Q2 - P2));

    #[inline(always)]
    pub fn image<V: Vector>(x: [V; 6]) -> [V; 6] {
        let even = add(x[4], -Q2, x[2]);
        let odd = add(x[3], -Q2, x[1]);
        let p = both(even, P, odd);
        let q = both(add(x[4], -P2, x[2]), Q, add(x[3], -P2, x[1]));
        let zero = add(even, -P2, add(x[2], -Q2, x[0]));
        let infinity = add(add(x[5], -Q2, x[3]), -P2, odd);
        [zero, p[0], p[1], q[0], q[1], infinity]
    }

    #[inline(always)]
    pub fn weight<V: Vector>(w: [V; 3]) -> [V; 6] {
        let p = both(add(w[0], P2, w[2]) * V::splat(FOR_P), P * FOR_P, w[1]);
        let q = both(add(w[0], Q2, w[2]) * V::splat(FOR_Q), Q * FOR_Q, w[1]);
        [w[0] * V::splat(FOR_ZERO), p[0], p[1], q[0], q[1], w[2]]
    }

    #[inline(always)]
    pub fn output<V: Vector>([zero, others @ ..]: [V; 6]) -> [V; 4] {
        let y = pixels(others);
        [y[0] + zero, y[1], y[2], y[3]]
    }

    #[inline(always)]
    pub fn output_gradient<V: Vector>(y: [V; 4]) -> [V; 6] {
        let m = pixels_gradient(y);
        [y[0], m[0], m[1], m[2], m[3], m[4]]
    }

    #[inline(always)]
    pub fn weight_gradient<V: Vector>(m: [V; 6]) -> [V; 3] {
        let even_p = (m[1] + m[2]) * V::splat(FOR_P);
        let even_q = (m[3] + m[4]) * V::splat(FOR_Q);
        [
            add(even_p + even_q, FOR_ZERO, m[0]),
            add((m[1] - m[2]) * V::splat(P * FOR_P), Q * FOR_Q, m[3] - m[4]),
            add(add(m[5], P2, even_p), Q2, even_q),
        ]
    }
}

/// F(4, 2).
pub(super) mod two_taps {
    use super::{P, P2, Q, Q2, Vector, add, both, pixels, pixels_gradient};

    /// What [`image`] leaves of the reciprocal of Lagrange's denominator for ±`P`. That for ±`Q`
    /// is its negative.
    const FOR_P: f32 = 1.0 / (2.0 * (P2 - Q2));

    #[inline(always)]
    pub fn image<V: Vector>(x: [V; 5]) -> [V; 5] {
        let even = add(x[2], -Q2, x[0]);
        let p = both(even, 1.0 / P, add(x[3], -Q2, x[1]));
        let q = both(add(x[2], -P2, x[0]), 1.0 / Q, add(x[3], -P2, x[1]));
        [p[0], p[1], q[0], q[1], add(add(x[4], -Q2, x[2]), -P2, even)]
    }

    #[inline(always)]
    pub fn weight<V: Vector>(w: [V; 2]) -> [V; 5] {
        let even = w[0] * V::splat(FOR_P);
        let p = both(even, P * FOR_P, w[1]);
        let q = both(-even, -Q * FOR_P, w[1]);
        [p[0], p[1], q[0], q[1], w[1]]
    }

    #[inline(always)]
    pub fn output<V: Vector>(m: [V; 5]) -> [V; 4] {
        pixels(m)
    }

    #[inline(always)]
    pub fn output_gradient<V: Vector>(y: [V; 4]) -> [V; 5] {
        pixels_gradient(y)
    }

    #[inline(always)]
    pub fn weight_gradient<V: Vector>(m: [V; 5]) -> [V; 2] {
        [
            ((m[0] + m[1]) - (m[2] + m[3])) * V::splat(FOR_P),
            add(add(m[4], P * FOR_P, m[0] - m[1]), -Q * FOR_P, m[2] - m[3]),
        ]
    }
}

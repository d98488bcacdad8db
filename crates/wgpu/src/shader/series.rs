//! The polynomials behind the library's functions, each with as many terms as f32 or f64 needs.

/// `exp(x²) · erfc(x)` in powers of `(x - 2) / (x + 2)`: Chebyshev fits from 1 to 4, and to 6.
const ERFC_F32: [f64; 6] =
    [0.25539564, -0.427185888, 0.241664025, -0.0789719523, 0.0035926707, 0.00683736679];
const ERFC_F64: [f64; 15] = [
    0.25539567631050575,
    -0.4271858474139579,
    0.24165819424246987,
    -0.07897858101585253,
    0.00373289240349224,
    0.006997461747753573,
    -0.0008471431980760424,
    -0.0009819773208131022,
    4.3554202452705896e-5,
    0.00017436697232946864,
    2.754312818566672e-5,
    -2.7647305443610053e-5,
    -1.4067532694582058e-5,
    1.820143195975009e-6,
    3.917059299925389e-6,
];

/// A name, the terms kept in f32 and in f64, and the coefficient of each power.
type Series = (&'static str, [u32; 2], fn(u32) -> f64);

/// Taylor series, less the leading terms that their callers add.
const TAYLOR: [Series; 6] = [
    ("exp", [6, 12], |k| 1.0 / factorial(k + 2)),
    ("log", [4, 10], |k| 1.0 / f64::from(2 * k + 3)),
    ("sin", [4, 8], |k| alternating(k) / factorial(2 * k + 3)),
    ("cos", [5, 8], |k| alternating(k) / factorial(2 * k + 2)),
    ("atan", [8, 20], |k| alternating(k) / f64::from(2 * k + 3)),
    ("erf", [10, 17], |k| alternating(k) / factorial(k + 1) / f64::from(2 * k + 3)),
];

fn factorial(n: u32) -> f64 {
    (1..=n).map(f64::from).product()
}

fn alternating(k: u32) -> f64 {
    if k.is_multiple_of(2) { 1.0 } else { -1.0 }
}

fn horner(name: &str, float: &str, coefficients: &[f64]) -> String {
    let terms: Vec<_> = coefficients.iter().map(|c| format!("{float}({c:e})")).collect();
    let sum = terms.join(" + x * (");
    let close = ")".repeat(terms.len() - 1);
    format!("fn {name}_series_{float}(x: {float}) -> {float} {{ return {sum}{close}; }}\n")
}

/// The source of `exp_series_f32` and the rest.
pub fn source() -> String {
    let mut text = horner("erfc", "f32", &ERFC_F32) + &horner("erfc", "f64", &ERFC_F64);
    for (name, counts, coefficient) in TAYLOR {
        for (float, count) in ["f32", "f64"].into_iter().zip(counts) {
            text += &horner(name, float, &(0..count).map(coefficient).collect::<Vec<_>>());
        }
    }
    text
}

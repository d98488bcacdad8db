//! Random numbers that are needed on the host: orders, crops and angles. Resumed runs rely on
//! their never changing.

use alloc::vec::Vec;

use rushlight_kernel::program::threefry;

/// The numbers that follow from one key.
pub(super) struct Draws {
    key: i64,
    count: i64,
}

impl Draws {
    pub fn with_key(key: i64) -> Self {
        Self { key, count: 0 }
    }

    /// Takes a key from the current generator.
    #[cfg(feature = "image")]
    pub fn new() -> crate::Result<Self> {
        let key = crate::Device::cpu().scope(|| crate::Tensor::randint(0, i64::MAX, ()))?;
        Ok(Self::with_key(key.item()?))
    }

    pub fn bits(&mut self) -> i64 {
        self.count += 1;
        threefry(self.key, self.count - 1)
    }

    /// Uniform in `0..count`.
    pub fn below(&mut self, count: usize) -> usize {
        (self.bits() as u64 % count as u64) as usize
    }

    /// Uniform between 0 and 1, and never either.
    pub fn fraction(&mut self) -> f64 {
        ((self.bits() as u64 >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    #[cfg(feature = "image")]
    pub fn between(&mut self, (low, high): (f64, f64)) -> f64 {
        low + (high - low) * self.fraction()
    }

    /// From the beta distribution with both parameters `alpha`.
    #[cfg(feature = "image")]
    pub fn beta(&mut self, alpha: f64) -> f64 {
        let first = self.log_gamma(alpha);
        let second = self.log_gamma(alpha);
        1.0 / (1.0 + libm::exp(second - first))
    }

    /// The logarithm of a gamma variate, by Marsaglia and Tsang's method. The variate itself would
    /// underflow for a small `shape`.
    #[cfg(feature = "image")]
    fn log_gamma(&mut self, shape: f64) -> f64 {
        use libm::{cos, log, sqrt};
        // The method needs a shape of 1 or more. The last term takes that 1 away again.
        let d = shape + 1.0 - 1.0 / 3.0;
        loop {
            let radius = sqrt(-2.0 * log(self.fraction()));
            let normal = radius * cos(core::f64::consts::TAU * self.fraction());
            let root = 1.0 + normal / sqrt(9.0 * d);
            let v = root * root * root;
            if v > 0.0 && log(self.fraction()) < 0.5 * normal * normal + d * (1.0 - v + log(v)) {
                return log(d * v) + log(self.fraction()) / shape;
            }
        }
    }
}

/// `0..len`, by Fisher and Yates's shuffle.
pub(super) fn permutation(len: usize, key: i64) -> crate::Result<Vec<usize>> {
    let mut order = crate::host::collect(0..len)?;
    for last in (1..len).rev() {
        order.swap(last, (threefry(key, last as i64) as u64 % (last as u64 + 1)) as usize);
    }
    Ok(order)
}

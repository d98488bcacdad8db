//! Values that are a clamped linear function of some integer tensors. Scales, biases, batch norm,
//! residuals and ReLU all stay in this form, so they cost no kernel until the value is needed.

use alloc::vec;
use alloc::vec::Vec;

use rushlight_kernel::Layout;

use super::grid::{Bytes, Grid, STEPS};
use super::numbers::{are_whole, magnitude, number, shrunk, single};
use crate::{DType, Result, Tensor};

/// Enough for an average pool of 3 by 3. Each term is an operand of the kernel that sums them.
const MOST_TERMS: usize = 9;
pub(super) const UNCLAMPED: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];

/// `clamp(Σ factor · integers + offset)`. Factors and the offset are constants.
#[derive(Clone)]
pub(super) struct Linear {
    /// Those that are wider than bytes come first.
    pub terms: Vec<Term>,
    pub offset: Tensor,
    pub clamp: [f64; 2],
}

#[derive(Clone)]
pub(super) struct Term {
    pub integers: Tensor,
    /// The least and the greatest that they can be.
    pub bounds: [f64; 2],
    pub factor: Tensor,
}

impl Term {
    /// Wide integers are sums. To stay out of memory, they must be used by the kernel that makes them.
    pub fn is_wide(&self) -> bool {
        self.integers.dtype() != DType::U8
    }

    pub fn greatest(&self) -> f64 {
        self.bounds[0].abs().max(self.bounds[1].abs())
    }
}

impl Linear {
    /// The integers themselves.
    pub fn new(integers: Tensor, bounds: [f64; 2]) -> Result<Self> {
        let terms = vec![Term { integers, bounds, factor: number(1.0)? }];
        Ok(Self { terms, offset: number(0.0)?, clamp: UNCLAMPED })
    }

    pub fn of_bytes(Bytes { tensor, grid }: Bytes) -> Result<Self> {
        Ok(Self::new(tensor, [0.0, STEPS])?.shifted(-f64::from(grid.zero)).scaled(grid.scale))
    }

    pub fn is_clamped(&self) -> bool {
        self.clamp != UNCLAMPED
    }

    pub fn shifted(&self, by: f64) -> Self {
        Self { offset: &self.offset + by, clamp: self.clamp.map(|end| end + by), ..self.clone() }
    }

    /// Times a number that is not zero.
    pub fn scaled(&self, by: f64) -> Self {
        let scaled = |term: &Term| Term { factor: &term.factor * by, ..term.clone() };
        let [a, b] = self.clamp.map(|end| end * by);
        let terms = self.terms.iter().map(scaled).collect();
        Self { terms, offset: &self.offset * by, clamp: [a.min(b), a.max(b)] }
    }

    pub fn clamped(&self, [low, high]: [f64; 2]) -> Self {
        Self { clamp: self.clamp.map(|end| end.max(low).min(high)), ..self.clone() }
    }

    pub fn plus_constant(&self, constant: &Tensor) -> Result<Option<Self>> {
        if !magnitude(constant)?.is_finite() {
            return Ok(None);
        }
        Ok(match single(constant)? {
            Some(by) => Some(self.shifted(by)),
            None if self.is_clamped() => None,
            None => Some(Self { offset: self.offset.try_add(constant)?, ..self.clone() }),
        })
    }

    pub fn times_constant(&self, constant: &Tensor) -> Result<Option<Self>> {
        if !magnitude(constant)?.is_finite() {
            return Ok(None);
        }
        Ok(match single(constant)? {
            Some(by) if by != 0.0 => Some(self.scaled(by)),
            _ if self.is_clamped() => None,
            _ => {
                let scaled = |term: &Term| Term { factor: &term.factor * constant, ..term.clone() };
                let terms = self.terms.iter().map(scaled).collect();
                Some(Self { terms, offset: self.offset.try_mul(constant)?, clamp: UNCLAMPED })
            }
        })
    }

    pub fn plus(&self, other: &Self) -> Option<Self> {
        let mut terms = [&self.terms[..], &other.terms].concat();
        if self.is_clamped() || other.is_clamped() || terms.len() > MOST_TERMS {
            return None;
        }
        terms.sort_by_key(|term| !term.is_wide());
        Some(Self { terms, offset: &self.offset + &other.offset, clamp: UNCLAMPED })
    }

    /// The product of two values, if both are bytes: a gate times what it lets through.
    pub fn times(&self, other: &Self) -> Result<Option<Self>> {
        let (Some(a), Some(b)) = (self.exact_bytes()?, other.exact_bytes()?) else {
            return Ok(None);
        };
        let products = Tensor::map_as([&a.tensor, &b.tensor], DType::I32, |[x, y]| {
            (x - i64::from(a.grid.zero)) * (y - i64::from(b.grid.zero))
        })?;
        let products = Self::new(products, [-STEPS * STEPS, STEPS * STEPS])?;
        Ok(Some(products.scaled(a.grid.scale * b.grid.scale)))
    }

    /// The least and the greatest that it can be, before it is clamped.
    pub fn reach(&self) -> Result<[f64; 2]> {
        let mut low = self.offset.clone();
        let mut high = self.offset.clone();
        for term in &self.terms {
            let [a, b] = term.bounds.map(|bound| &term.factor * bound);
            low = low.try_add(a.minimum(&b)?)?;
            high = high.try_add(a.maximum(&b)?)?;
        }
        Ok([low.min()?.item()?, high.max()?.item()?])
    }

    pub fn bounds(&self) -> Result<[f64; 2]> {
        Ok(self.reach()?.map(|end| end.max(self.clamp[0]).min(self.clamp[1])))
    }

    /// Whether it is a whole number whatever its integers are.
    pub fn is_whole(&self) -> Result<bool> {
        let ends = self.clamp.into_iter().filter(|end| end.is_finite());
        let ends = ends.map(number).collect::<Result<Vec<_>>>()?;
        let factors = self.terms.iter().map(|term| &term.factor);
        for constant in factors.chain([&self.offset]).chain(&ends) {
            if !are_whole(constant)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The same values as bytes, if they already lie on a grid.
    pub fn exact_bytes(&self) -> Result<Option<Bytes>> {
        let [term] = &self.terms[..] else { return Ok(None) };
        let Some(scale) = single(&term.factor)?.filter(|&scale| scale > 0.0) else {
            return Ok(None);
        };
        let steps = self.scaled(1.0 / scale);
        let [low, high] = steps.bounds()?.map(libm::round);
        let zero = (-low).max(0.0);
        if !steps.is_whole()? || high.max(0.0) + zero > STEPS {
            return Ok(None);
        }
        let tensor = steps.shifted(zero).whole_as(DType::U8)?;
        Ok(Some(Bytes { tensor, grid: Grid { scale, zero: zero as u8 } }))
    }

    /// As a reader sees it, by a `view` of the buffer that it would fill in the layout `own`.
    pub fn seen(&self, own: &Layout, view: &Layout) -> Result<Option<Self>> {
        if view.matches(own) {
            return Ok(Some(self.clone()));
        }
        let sees_each_once = view.offset == 0 && view.is_dense() && view.numel() == own.numel();
        if self.terms[0].is_wide() && !sees_each_once {
            return Ok(None);
        }
        let constant = |constant: &Tensor| {
            if constant.rank() == 0 {
                return Ok(constant.clone());
            }
            let whole = constant.expanded(&own.shape)?.copied(DType::F64, own.clone())?;
            shrunk(&whole.viewed(view.clone()))
        };
        let mut seen = Self { offset: constant(&self.offset)?, ..self.clone() };
        for term in &mut seen.terms {
            term.integers = term.integers.viewed(view.clone());
            term.factor = constant(&term.factor)?;
        }
        Ok(Some(seen))
    }

    /// With all its integers in this dense `layout`, as [`seen`](Self::seen) needs them.
    pub fn laid_out(mut self, layout: &Layout) -> Result<Option<Self>> {
        for term in self.terms.iter_mut().filter(|term| !term.integers.layout().matches(layout)) {
            if term.is_wide() {
                return Ok(None);
            }
            term.integers = term.integers.copied(DType::U8, layout.clone())?;
        }
        Ok(Some(self))
    }
}

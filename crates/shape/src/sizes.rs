//! The run-time half: which size each name has, and whether real shapes fit their types.

use alloc::format;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::any::TypeId;
use core::fmt;

use smallvec::SmallVec;

use crate::{Dim, Name, Shape};

/// A dimension's type, as a value.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "each is named as the type that it mirrors")]
pub enum Form {
    Number(usize),
    Named(&'static str, TypeId),
    Anything,
    Product(&'static Form, &'static Form),
    Quotient(&'static Form, &'static Form),
    Sum(&'static Form, &'static Form),
}

impl Form {
    /// The size, if it is fixed.
    pub const fn number(self) -> Option<usize> {
        match self {
            Self::Number(size) => Some(size),
            _ => None,
        }
    }
}

impl PartialEq for Form {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Named(_, a), Self::Named(_, b)) => a == b,
            (Self::Number(a), Self::Number(b)) => a == b,
            (Self::Product(a, b), Self::Product(c, d))
            | (Self::Quotient(a, b), Self::Quotient(c, d))
            | (Self::Sum(a, b), Self::Sum(c, d)) => (a, b) == (c, d),
            _ => false,
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(size) => write!(f, "{size}"),
            Self::Named(name, _) => f.write_str(name),
            Self::Anything => f.write_str("_"),
            Self::Product(a, b) => write!(f, "{a} * {b}"),
            Self::Quotient(a, b @ Self::Product(..)) => write!(f, "{a} / ({b})"),
            Self::Quotient(a, b) => write!(f, "{a} / {b}"),
            Self::Sum(a, b) => write!(f, "{a} + {b}"),
        }
    }
}

/// A shape's type as it is written: `[Batch, 3, _]`.
pub fn describe<S: Shape>() -> String {
    listed(S::FORMS)
}

fn listed(forms: &[Form]) -> String {
    format!("[{}]", forms.iter().map(Form::to_string).collect::<Vec<_>>().join(", "))
}

/// Why a real shape does not fit a type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch(String);

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl core::error::Error for Mismatch {}

/// The sizes of some names.
///
/// ```
/// # use rushlight_shape::*;
/// dims!(Batch, Seq);
/// let mut sizes = Sizes::new().with::<Batch>(4);
/// sizes.bind::<shape![Batch * Seq, 3]>(&[20, 3])?;
/// assert_eq!(sizes.get::<Seq>(), Some(5));
/// assert!(sizes.bind::<shape![Seq]>(&[6]).is_err());
/// # Ok::<(), Mismatch>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Sizes(SmallVec<[(&'static Form, usize); 8]>);

impl Sizes {
    /// No sizes.
    pub fn new() -> Self {
        Self::default()
    }

    /// These sizes, with a new one for `N`.
    #[must_use]
    pub fn with<N: Name + Dim>(mut self, size: usize) -> Self {
        let name = &<(N,)>::FORMS[0];
        self.0.retain(|(form, _)| *form != name);
        self.0.push((name, size));
        self
    }

    /// The size of a dimension, if these settle it.
    pub fn get<D: Dim>(&self) -> Option<usize> {
        self.value(&D::FORM)?.whole()
    }

    /// The size of each dimension of `S`, where these settle it. One that is not whole is an error.
    pub fn resolve<S: Shape>(&self) -> Result<impl Iterator<Item = Option<usize>>, Mismatch> {
        let broken = |form: &&Form| self.value(form).is_some_and(|size| size.whole().is_none());
        match S::FORMS.iter().find(broken) {
            Some(form) => Err(Mismatch(format!("{form} is not a whole number, since {self}"))),
            None => Ok(S::FORMS.iter().map(|form| self.value(form)?.whole())),
        }
    }

    /// Checks that `shape` fits `S` and these sizes, and learns those of its new names. After an
    /// error nothing has changed.
    #[inline]
    pub fn bind<S: Shape>(&mut self, shape: &[usize]) -> Result<(), Mismatch> {
        self.bind_forms(S::FORMS, shape)
    }

    fn bind_forms(&mut self, forms: &'static [Form], shape: &[usize]) -> Result<(), Mismatch> {
        let before = self.0.len();
        self.learn(forms, shape).map_err(|reason| {
            self.0.truncate(before);
            Mismatch(format!("expected {}, but the shape is {shape:?}: {reason}", listed(forms)))
        })
    }

    fn learn(&mut self, forms: &'static [Form], shape: &[usize]) -> Result<(), String> {
        if forms.len() != shape.len() {
            return Err(format!("its rank is {}, not {}", shape.len(), forms.len()));
        }
        let before = self.0.len();
        for (at, (form, &size)) in forms.iter().zip(shape).enumerate() {
            match (form, self.stored(form)) {
                (Form::Anything, _) => {}
                (_, Some(known)) if known == size => {}
                (Form::Number(_), _) => {
                    return Err(format!("dimension {at} is {size}, not {form}"));
                }
                (_, Some(known)) => return Err(format!("{form} is both {known} and {size}")),
                (_, None) => self.0.push((form, size)),
            }
        }
        // Each name that a computed size gives away may unlock another.
        let mut settled = before;
        while settled < self.0.len() {
            settled = self.0.len();
            for at in 0..settled {
                if let (form @ (Form::Product(..) | Form::Quotient(..) | Form::Sum(..)), size) =
                    self.0[at]
                    && !self.solve(form, Fraction(size as i128, 1))
                {
                    self.0.remove(at);
                    let since = if self.0.is_empty() { "" } else { ", since " };
                    let reason = format!("{form} cannot be {size}{since}{self}");
                    self.0.insert(at, (form, size));
                    return Err(reason);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn stored(&self, form: &Form) -> Option<usize> {
        form.number()
            .or_else(|| self.0.iter().find(|(known, _)| *known == form).map(|&(_, size)| size))
    }

    /// Parts of a size need not be whole, as in `N / 2 + 1 / 2`.
    fn value(&self, form: &Form) -> Option<Fraction> {
        match (self.stored(form), form) {
            (Some(size), _) => Some(Fraction(size as i128, 1)),
            (_, Form::Product(a, b)) => self.value(a)?.times(self.value(b)?),
            (_, Form::Quotient(a, b)) => self.value(a)?.over(self.value(b)?),
            (_, Form::Sum(a, b)) => self.value(a)?.plus(self.value(b)?),
            _ => None,
        }
    }

    /// Whether `form` may equal `size`. If that leaves one name a single size, it gets it.
    fn solve(&mut self, form: &'static Form, size: Fraction) -> bool {
        let (a, b) = match *form {
            Form::Product(a, b) | Form::Quotient(a, b) | Form::Sum(a, b) => (a, b),
            _ => {
                size.whole().inspect(|&size| self.0.push((form, size)));
                return size.whole().is_some();
            }
        };
        let equals = |value: Option<Fraction>| {
            let difference = value.and_then(|value| value.minus(size));
            difference.is_none_or(|difference| difference.0 == 0)
        };
        let (open, needed) = match (form, self.value(a), self.value(b)) {
            (_, None, None) => return true,
            (Form::Product(..), Some(a), Some(b)) => return equals(a.times(b)),
            (Form::Product(..), Some(zero @ Fraction(0, _)), _)
            | (Form::Product(..), _, Some(zero @ Fraction(0, _))) => return equals(Some(zero)),
            (Form::Product(..), Some(known), None) => (b, size.over(known)),
            (Form::Product(..), None, Some(known)) => (a, size.over(known)),
            (Form::Quotient(..), _, Some(Fraction(0, _))) => return false,
            (Form::Quotient(..), Some(a), Some(b)) => return equals(a.over(b)),
            (Form::Quotient(..), Some(known), None) => (b, known.over(size)),
            (Form::Quotient(..), None, Some(known)) => (a, size.times(known)),
            (_, Some(a), Some(b)) => return equals(a.plus(b)),
            (_, Some(known), None) => (b, size.minus(known)),
            (_, None, Some(known)) => (a, size.minus(known)),
        };
        needed.is_none_or(|needed| needed.0 >= 0 && self.solve(open, needed))
    }
}

/// As `Batch is 4 and Seq is 5`.
impl fmt::Display for Sizes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sizes = self.0.iter().map(|(form, size)| format!("{form} is {size}"));
        f.write_str(&sizes.collect::<Vec<_>>().join(" and "))
    }
}

/// Its arithmetic gives `None` on overflow, which leaves a size unsettled.
#[derive(Clone, Copy)]
struct Fraction(i128, i128);

impl Fraction {
    fn whole(self) -> Option<usize> {
        (self.0 % self.1 == 0).then(|| (self.0 / self.1).try_into().ok())?
    }

    fn times(self, other: Self) -> Option<Self> {
        Some(Self(self.0.checked_mul(other.0)?, self.1.checked_mul(other.1)?))
    }

    fn over(self, other: Self) -> Option<Self> {
        (other.0 > 0).then(|| self.times(Self(other.1, other.0)))?
    }

    fn plus(self, other: Self) -> Option<Self> {
        let top = self.0.checked_mul(other.1)?.checked_add(other.0.checked_mul(self.1)?)?;
        Some(Self(top, self.1.checked_mul(other.1)?))
    }

    fn minus(self, other: Self) -> Option<Self> {
        self.plus(Self(-other.0, other.1))
    }
}

//! Arguments and results taken apart: into a list of tensors, and a list of all the rest.

use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::autograd::Outline;
use crate::tensor::Tensors;
use crate::{ComplexTensor, Gradients, Tensor};

/// Some values, taken out of their tuples, lists and structs.
#[derive(Clone, Default)]
pub struct Flat {
    /// The tensors, in order.
    pub tensors: Tensors,
    pub(super) tokens: Vec<Token>,
    /// Whether gradients that are in rows stay so; see [`of_results`](Self::of_results).
    keeps_rows: bool,
}

/// A part of a value that is not a tensor. A plan serves only calls with the same ones.
#[derive(Clone)]
pub(super) enum Token {
    /// Of a list.
    Length(usize),
    /// By its bits.
    Number(u64),
    Gradients(Arc<Outline>),
}

impl Token {
    /// Whether two lists are the same; see [`Outline::matches`] for `or_twins`.
    pub fn all_match(left: &[Self], right: &[Self], or_twins: bool) -> bool {
        let matches = |pair| match pair {
            (&Self::Length(a), &Self::Length(b)) => a == b,
            (&Self::Number(a), &Self::Number(b)) => a == b,
            (Self::Gradients(a), Self::Gradients(b)) => a.matches(b, or_twins),
            _ => false,
        };
        left.len() == right.len() && left.iter().zip(right).all(matches)
    }
}

impl Flat {
    pub(crate) fn of(value: &impl Outputs) -> Self {
        let mut flat = Self::default();
        value.take_apart(&mut flat);
        flat
    }

    /// As [`of`](Self::of), but the gradient of a large table may stay in rows. Among arguments it
    /// is made whole, or each number of rows would need a plan.
    pub(super) fn of_results(value: &impl Outputs) -> Self {
        let mut flat = Self { keeps_rows: true, ..Self::default() };
        value.take_apart(&mut flat);
        flat
    }

    pub(super) fn new(tensors: Tensors, tokens: Vec<Token>) -> Self {
        Self { tensors, tokens, ..Self::default() }
    }

    /// The value that this came from.
    pub(crate) fn build<T: Outputs>(self) -> T {
        T::rebuild(&mut self.reader())
    }

    pub(super) fn reader(self) -> Reader {
        Reader { tensors: self.tensors.into_iter(), tokens: self.tokens.into_iter() }
    }

    /// The same structure around other tensors.
    pub(crate) fn with_tensors(&self, tensors: Tensors) -> Self {
        Self::new(tensors, self.tokens.clone())
    }
}

/// What is left of a [`Flat`], as values are put together from it.
pub struct Reader {
    tensors: smallvec::IntoIter<[Tensor; 3]>,
    tokens: alloc::vec::IntoIter<Token>,
}

/// What a compiled function can return: tensors, [`Gradients`], numbers, `()`, tuples, arrays,
/// vectors and options of these, and structs of them that derive [`Tensors`](crate::Tensors).
#[diagnostic::on_unimplemented(
    message = "a compiled function cannot return `{Self}`",
    note = "it can return tensors, `Gradients`, numbers, `()`, and tuples, arrays, vectors and options of these",
    note = "for a struct of them, add `#[derive(rushlight::Tensors)]`"
)]
pub trait Outputs: Sized {
    #[doc(hidden)]
    fn take_apart(&self, flat: &mut Flat);
    #[doc(hidden)]
    fn rebuild(flat: &mut Reader) -> Self;
}

impl Outputs for Tensor {
    fn take_apart(&self, flat: &mut Flat) {
        flat.tensors.push(self.clone());
    }

    fn rebuild(flat: &mut Reader) -> Self {
        flat.tensors.next().expect("as many tensors as were flattened")
    }
}

impl Outputs for ComplexTensor {
    fn take_apart(&self, flat: &mut Flat) {
        flat.tensors.extend([self.real(), self.imag()]);
    }

    fn rebuild(flat: &mut Reader) -> Self {
        let [real, imag] = Outputs::rebuild(flat);
        Self::of_alike(real, imag)
    }
}

impl Outputs for Gradients {
    fn take_apart(&self, flat: &mut Flat) {
        let outline = Outline::of(self, flat.keeps_rows, &mut flat.tensors);
        flat.tokens.push(Token::Gradients(Arc::new(outline)));
    }

    fn rebuild(flat: &mut Reader) -> Self {
        let Some(Token::Gradients(outline)) = flat.tokens.next() else { misread() };
        outline.filled(|| Tensor::rebuild(flat))
    }
}

macro_rules! numbers {
    ($($number:ty: $to_bits:expr, $from_bits:expr;)*) => {$(
        impl Outputs for $number {
            fn take_apart(&self, flat: &mut Flat) {
                flat.tokens.push(Token::Number($to_bits(*self)));
            }

            fn rebuild(flat: &mut Reader) -> Self {
                let Some(Token::Number(bits)) = flat.tokens.next() else { misread() };
                $from_bits(bits)
            }
        }

        impl super::Argument for $number {}
    )*};
}
numbers! {
    f64: f64::to_bits, f64::from_bits;
    f32: |x: f32| u64::from(x.to_bits()), |bits| f32::from_bits(bits as u32);
    i64: |x| x as u64, |bits| bits as i64;
    i32: |x| x as u64, |bits| bits as i32;
    isize: |x| x as u64, |bits| bits as isize;
    u64: |x| x, |bits| bits;
    u32: u64::from, |bits| bits as u32;
    usize: |x| x as u64, |bits| bits as usize;
    bool: u64::from, |bits| bits != 0;
}

pub(super) fn flatten_list<T: Outputs>(items: &[T], flat: &mut Flat) {
    flat.tokens.push(Token::Length(items.len()));
    for item in items {
        item.take_apart(flat);
    }
}

impl<T: Outputs> Outputs for Vec<T> {
    fn take_apart(&self, flat: &mut Flat) {
        flatten_list(self, flat);
    }

    fn rebuild(flat: &mut Reader) -> Self {
        let Some(Token::Length(len)) = flat.tokens.next() else { misread() };
        (0..len).map(|_| T::rebuild(flat)).collect()
    }
}

impl<T: Outputs> Outputs for Option<T> {
    fn take_apart(&self, flat: &mut Flat) {
        flatten_list(self.as_slice(), flat);
    }

    fn rebuild(flat: &mut Reader) -> Self {
        Vec::rebuild(flat).pop()
    }
}

impl<T: Outputs, const N: usize> Outputs for [T; N] {
    fn take_apart(&self, flat: &mut Flat) {
        for item in self {
            item.take_apart(flat);
        }
    }

    fn rebuild(flat: &mut Reader) -> Self {
        core::array::from_fn(|_| T::rebuild(flat))
    }
}

impl Outputs for () {
    fn take_apart(&self, _: &mut Flat) {}
    fn rebuild(_: &mut Reader) {}
}

macro_rules! tuples {
    ($(($($item:ident $at:tt),*))*) => {$(
        impl<$($item: Outputs),*> Outputs for ($($item,)*) {
            fn take_apart(&self, flat: &mut Flat) {
                $(self.$at.take_apart(flat);)*
            }

            fn rebuild(flat: &mut Reader) -> Self {
                ($($item::rebuild(flat),)*)
            }
        }

        impl<$($item: Outputs + 'static),*> super::Argument for ($($item,)*) {}
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4));
tuples!((A 0, B 1, C 2, D 3, E 4, F 5));

#[cold]
fn misread() -> ! {
    unreachable!("a value is rebuilt as the type that it was flattened from")
}

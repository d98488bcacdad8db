//! What goes in flash: the plan's constants that the code reads, and those made from them.

use std::borrow::Cow;
use std::collections::BTreeSet;

use rushlight_kernel::{Scalar, Spec};

use crate::{Operand, Place};

pub struct Constants<'a> {
    all: Vec<Cow<'a, [u8]>>,
    /// A weight that has been reordered is no longer read where it was.
    used: BTreeSet<usize>,
}

impl<'a> Constants<'a> {
    pub fn new(given: &'a [Vec<u8>]) -> Self {
        Self { all: given.iter().map(Cow::from).collect(), used: BTreeSet::new() }
    }

    /// The name of a constant in the source, which will then define it.
    pub fn name(&mut self, number: usize) -> String {
        self.used.insert(number);
        format!("CONSTANT_{number}")
    }

    /// The name and the bytes of each one that the source has named.
    pub fn used(&self) -> impl Iterator<Item = (String, &[u8])> {
        self.used.iter().map(|&number| (format!("CONSTANT_{number}"), &self.all[number][..]))
    }

    /// The elements of `operand` in row-major order, if it is a constant.
    pub fn values(&self, operand: &Operand) -> Option<Vec<Scalar>> {
        let Place::Constant(number) = operand.place else { return None };
        let Spec { dtype, layout } = &operand.spec;
        let mut values = Vec::with_capacity(layout.numel());
        layout.for_each_index(|index| {
            let at = layout.address(index) * dtype.size();
            values.push(Scalar::load(*dtype, &self.all[number][at..]));
        });
        Some(values)
    }

    /// A constant that is laid out as `spec`, from its elements in row-major order.
    pub fn add(&mut self, spec: Spec, values: impl IntoIterator<Item = Scalar>) -> Operand {
        let mut bytes = vec![0; spec.bytes()];
        let mut values = values.into_iter();
        spec.layout.for_each_index(|index| {
            let at = spec.layout.address(index) * spec.dtype.size();
            values.next().expect("a value for each element").store(spec.dtype, &mut bytes[at..]);
        });
        let number = self.all.iter().position(|other| *other == bytes).unwrap_or_else(|| {
            self.all.push(bytes.into());
            self.all.len() - 1
        });
        Operand { place: Place::Constant(number), spec }
    }
}

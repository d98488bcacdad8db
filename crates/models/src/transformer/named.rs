//! Architectures share their layers, but not the names that they give them.

use std::ops::{Deref, DerefMut};

use rushlight::__private::Copies;
use rushlight::nn::Visitor;
use rushlight::prelude::*;

/// A part that carries its own name. Mark the field that holds it `#[module(flatten)]`.
#[derive(Clone, Debug)]
pub(crate) struct Named<M> {
    pub name: &'static str,
    part: M,
}

/// With an empty name, the part's children appear in its place.
pub(crate) fn named<M>(name: &'static str, part: M) -> Named<M> {
    Named { name, part }
}

impl<M: Module> Module for Named<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        if self.name.is_empty() {
            self.part.visit(visitor);
        } else {
            visitor.child(self.name, &self.part);
        }
    }

    fn unshare(&mut self, copies: &Copies) {
        self.part.unshare(copies);
    }
}

impl<M: Layer> Layer for Named<M> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.part.forward(input)
    }
}

impl<M> Deref for Named<M> {
    type Target = M;

    fn deref(&self) -> &M {
        &self.part
    }
}

impl<M> DerefMut for Named<M> {
    fn deref_mut(&mut self) -> &mut M {
        &mut self.part
    }
}

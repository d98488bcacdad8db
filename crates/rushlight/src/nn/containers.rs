//! Lists, options, maps and pointers of modules are modules too.

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::{Copies, Layer, Module, Visitor};
use crate::{DType, Device, Result, Tensor};

impl<M: Module> Module for [M] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (i, module) in self.iter().enumerate() {
            visitor.child(&i.to_string(), module);
        }
    }

    fn unshare(&mut self, copies: &Copies) {
        for module in self.iter_mut() {
            module.unshare(copies);
        }
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self[..].visit(visitor);
    }

    fn kind(&self) -> &'static str {
        "Array"
    }

    fn unshare(&mut self, copies: &Copies) {
        self[..].unshare(copies);
    }
}

impl<M: Module> Module for Vec<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        self[..].visit(visitor);
    }

    fn unshare(&mut self, copies: &Copies) {
        self[..].unshare(copies);
    }
}

impl<M: Module> Module for Option<M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        if let Some(module) = self {
            module.visit(visitor);
        }
    }

    fn kind(&self) -> &'static str {
        self.as_ref().map_or("None", M::kind)
    }

    fn unshare(&mut self, copies: &Copies) {
        self.as_mut_slice().unshare(copies);
    }
}

impl<L: Layer> Layer for Option<L> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        match self {
            Some(layer) => layer.forward(input),
            None => input.check().map(|()| input.clone()),
        }
    }
}

/// Each module goes under its key, as in PyTorch's `ModuleDict`.
impl<K: AsRef<str>, M: Module> Module for BTreeMap<K, M> {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        for (name, module) in self.iter() {
            visitor.child(name.as_ref(), module);
        }
    }

    fn unshare(&mut self, copies: &Copies) {
        for module in self.values_mut() {
            module.unshare(copies);
        }
    }
}

macro_rules! tuples {
    ($(($($part:ident $at:tt),*))*) => {$(
        impl<$($part: Module),*> Module for ($($part,)*) {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                $(visitor.child(stringify!($at), &self.$at);)*
            }

            fn kind(&self) -> &'static str {
                "Tuple"
            }

            fn unshare(&mut self, copies: &Copies) {
                $(self.$at.unshare(copies);)*
            }
        }
    )*};
}
tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));

macro_rules! pointers {
    ($($pointer:ty { $($more:item)* })*) => {$(
        impl<M: Module + ?Sized> Module for $pointer {
            fn visit(&self, visitor: &mut Visitor<'_>) {
                M::visit(self, visitor);
            }

            fn kind(&self) -> &'static str {
                M::kind(self)
            }

            $($more)*
        }

        impl<M: Layer + ?Sized> Layer for $pointer {
            fn forward(&self, input: &Tensor) -> Result<Tensor> {
                M::forward(self, input)
            }
        }
    )*};
}
pointers! {
    &M {}
    Arc<M> {}
    Box<M> {
        fn unshare(&mut self, copies: &Copies) {
            M::unshare(self, copies);
        }
    }
}

// Settings may stand beside layers in a derived module without being marked `skip`.
macro_rules! stateless {
    ($($setting:ty),*) => {$(
        impl Module for $setting {
            fn visit(&self, _: &mut Visitor<'_>) {}
        }
    )*};
}
stateless!(bool, usize, isize, u32, u64, i32, i64, f32, f64, str, String, DType, Device);

impl Module for crate::Generator {
    fn visit(&self, visitor: &mut Visitor<'_>) {
        visitor.child("seed", &self.seed);
        visitor.child("count", &self.count);
    }

    fn unshare(&mut self, copies: &Copies) {
        self.seed.unshare(copies);
        self.count.unshare(copies);
    }
}

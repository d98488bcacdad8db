//! The `layers` suite: a table for each family, whose lines build a layer from `init`.

mod linear;
mod sequence;
mod vision;

use std::rc::Rc;

use rushlight::prelude::*;

use crate::args::Args;
use crate::case::{Case, Results};
use crate::table::{Answer, Table, find};

#[rustfmt::skip]
pub const TABLES: &[Table<Built>] = &[
    linear::TABLE,
    sequence::TABLE,
    vision::TABLE,
];

type Forward = Box<dyn Fn(&Args) -> Result<Vec<Tensor>>>;

/// A layer, and how to call it on a case's `args`.
pub struct Built(Rc<dyn Module>, Forward);

/// A layer that takes `input` alone.
fn layer(layer: impl Layer + 'static) -> Built {
    module(layer, |layer, a| layer.forward(a.input()))
}

/// A layer with any other `forward`.
fn module<M: Module + 'static, T: Answer<Vec<Tensor>> + 'static>(
    module: M,
    forward: fn(&M, &Args) -> Result<T>,
) -> Built {
    let module = Rc::new(module);
    Built(module.clone(), Box::new(move |args| Ok(forward(&module, args)?.answer())))
}

pub fn run(case: &Case) -> Result<Results> {
    let Built(module, forward) = find(TABLES, case.name)?(&case.args("init")?)?;
    let given = case.args("state")?;
    let state = module.state();
    let mut names: Vec<_> = state.iter().map(|(name, _)| name).collect();
    names.sort();
    assert_eq!(names, Vec::from_iter(given.tensors.keys()), "the layer's state, then the case's");
    for (name, variable) in &state {
        let value = given.tensor(name);
        variable.to(value.dtype())?;
        variable.set(value).unwrap_or_else(|error| panic!("loading {name}: {error}"));
    }
    if case.json["training"] == false {
        module.eval()?;
    }
    let mut results = case.differentiate(&state, &forward)?;
    let buffers = state.iter().filter(|(_, variable)| !variable.is_parameter());
    results.extend(buffers.map(|(name, buffer)| (format!("state.{name}"), buffer.get())));
    Ok(results)
}

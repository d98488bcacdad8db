//! Typed shapes, through the public API.

mod checks;
mod generic;
mod layers;
mod messages;
mod methods;
mod rules;

use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch, Seq);

/// Random numbers of a shape, in which `Batch` is 2, `Seq` is 5 and an unknown size is 4.
fn sample<S: Shape>() -> Typed<S> {
    let sizes = Sizes::new().with::<Batch>(2).with::<Seq>(5);
    let shape: Vec<_> = sizes.resolve::<S>().unwrap().map(|size| size.unwrap_or(4)).collect();
    Tensor::randn(shape).unwrap().typed().unwrap()
}

/// Zeros that can serve as positions.
fn index<S: Shape>() -> Typed<S> {
    sample::<S>().zeros_like().to(DType::I64).unwrap()
}

/// Asserts that a call failed with a message holding `text`, which points at this assertion's line.
#[track_caller]
fn assert_refused<T>(result: Result<T>, text: &str) {
    let (message, here) =
        (result.err().expect("an error").to_string(), std::panic::Location::caller());
    assert!(message.contains(text), "{message}");
    assert!(message.contains(&format!("{}:{}:", here.file(), here.line())), "{message}");
}

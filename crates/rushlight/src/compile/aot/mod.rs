//! Ahead-of-time plans: compiled functions as Rust or C source, for a chip with no heap.
//!
//! ```
//! use rushlight::{aot, prelude::*};
//!
//! let model = nn::Linear::new(4, 3)?;
//! let optimizer = optim::SGD::new(model.parameters(), 0.1)?;
//! let train = compile(|x: &Tensor, y: &Tensor| {
//!     let loss = nn::cross_entropy(&model.forward(x)?, y)?;
//!     optimizer.step(loss.backward()?).map(|()| loss)
//! });
//! let predict = compile(|x: &Tensor| model.forward(x)?.argmax(-1));
//!
//! let source = aot::Export::new("iris")?
//!     .function("train", &train, (&Tensor::zeros([8, 4])?, &Tensor::full([8], 0)?))?
//!     .function("predict", &predict, &Tensor::zeros([1, 4])?)?
//!     .finish()?;
//! assert!(source.rust().contains("pub fn predict(&mut self, argument0: &[f32; 4]"));
//! assert!(source.arena_bytes() < 1024);
//! # Ok::<(), rushlight::Error>(())
//! ```

mod channels;
mod fold;
mod lower;

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;

pub(crate) use fold::folded;
use rushlight_aot::{Module, is_name};

use super::capture::Capture;
use super::{Compiled, Flat, Function};
use crate::Result;
use crate::context::{hostless, op};
use crate::error::ensure;

/// Compiled functions that will share one arena, and the variables in it.
///
/// A variable that any of them writes lives in the arena. All else that they read is a constant,
/// and stays in flash. To read or set a variable on the chip, export a function that does.
#[must_use]
pub struct Export {
    name: String,
    plans: Vec<(String, Capture)>,
}

impl Export {
    /// An export with no functions yet. Names in C start with `name`.
    #[track_caller]
    pub fn new(name: &str) -> Result<Self> {
        op("Export::new", || Ok(Self { name: checked(name)?, plans: Vec::new() }))
    }

    /// Adds `function`, for arguments with the shapes and dtypes of `examples`, and in the modes
    /// that hold now. It is traced and not run, so no variable changes.
    ///
    /// A function that takes no gradient is a predictor, and is refused while its layers are in
    /// training mode: call [`eval`](crate::nn::Module::eval) before adding it.
    #[track_caller]
    pub fn function<Signature, F: Function<Signature>>(
        mut self,
        name: &str,
        function: &Compiled<Signature, F>,
        examples: F::Arguments<'_>,
    ) -> Result<Self> {
        let (name, examples) = op("Export::function", || {
            let taken = self.plans.iter().any(|(other, _)| other == name);
            ensure!(!taken, Argument, "there is already a function named {name:?}");
            let mut examples = F::flatten(examples);
            for example in &mut examples.tensors {
                *example = example.decoded()?.packed()?;
            }
            Ok((checked(name)?, examples))
        })?;
        let flat = |arguments| Ok(Flat::of(&function.function.invoke(arguments)?));
        let capture = hostless(|| Capture::trace(&examples, &flat))?;
        op("Export::function", || {
            ensure!(
                !capture.predicts_in_training(),
                Compile,
                "{name:?} takes no gradient, but its model is in training mode; call `eval` on the \
                 model before adding it"
            );
            Ok(())
        })?;
        self.plans.push((name, capture));
        Ok(self)
    }

    /// Lays out the arena. On the chip, variables start with the values that they have now.
    #[track_caller]
    pub fn finish(self) -> Result<Source> {
        op("Export::finish", || lower::module(self.name, &self.plans).map(Source))
    }
}

fn checked(name: &str) -> Result<String> {
    ensure!(
        is_name(name),
        Argument,
        "{name:?} cannot be a name in both Rust and C: use lower-case letters, digits and `_`, \
         start with a letter, and avoid keywords, `new`, `init`, `plan` and `status`"
    );
    Ok(name.into())
}

/// A finished [`Export`]. Its text depends on nothing of Rushlight's.
pub struct Source(Module);

impl Source {
    /// The RAM that it needs, besides a little stack.
    pub fn arena_bytes(&self) -> usize {
        self.0.arena_bytes()
    }

    /// The flash that it needs besides its code: the constants, and the variables' first values.
    pub fn constant_bytes(&self) -> usize {
        self.0.constant_bytes()
    }

    /// Safe `no_std` Rust, to be `include!`d in a module of a crate that depends on `libm`. It
    /// defines `ARENA_BYTES`, `Error`, and `Plan`, with a method for each function.
    pub fn rust(&self) -> String {
        self.0.rust()
    }

    /// A C11 header, to be saved under the export's name with `.h` added.
    pub fn c_header(&self) -> String {
        self.0.c_header()
    }

    /// The C11 source that goes with the header.
    pub fn c_source(&self) -> String {
        self.0.c_source()
    }
}

impl fmt::Debug for Export {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Export({}, {} functions)", self.name, self.plans.len())
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Source({}, an arena of {} bytes)", self.0.name, self.arena_bytes())
    }
}

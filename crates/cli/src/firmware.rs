//! `rushlight export` to C or Rust, for a microcontroller.

use std::path::Path;

use rushlight::aot::Export;
use rushlight::prelude::*;
use rushlight::{Error, int8, io};
use serde_json::json;

use crate::earlier::Overwrite;
use crate::files::has_extension;
use crate::output::Output;
use crate::refuse;

/// A model as a function of tensors.
pub type Forward<'a> = &'a (dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Sync);

/// Where and how the source is written.
pub struct Firmware<'a> {
    pub to: &'a Path,
    /// The file of samples to calibrate on, if the model is to be quantised.
    pub int8: Option<&'a Path>,
    pub overwrite: Overwrite,
    pub output: Output,
}

impl Firmware<'_> {
    /// Writes `forward` as the function `predict`, for arguments with the shapes of `examples`.
    pub fn write(&self, forward: Forward, examples: &[Tensor]) -> Result<()> {
        let integer = if let Some(path) = self.int8 {
            let (model, report) = int8::quantize(forward, samples(path, examples)?.chunks(1))?;
            self.output.remark(report)?;
            Some(model)
        } else {
            int8::to_fixed_point(forward, examples)?
        };
        match integer {
            Some(model) => self.save(&|inputs| model.run(inputs), examples),
            None => self.save(forward, examples),
        }
    }

    fn save(&self, forward: Forward, examples: &[Tensor]) -> Result<()> {
        let Self { to, overwrite, output, .. } = *self;
        if examples.iter().any(|example| example.dtype() == DType::F64) {
            output.warn("the model takes f64, and `predict` takes f32, which has only 7 digits");
        }
        let predict = compile(|inputs: &[Tensor]| -> Result<Vec<Tensor>> {
            let inputs = inputs.iter().zip(examples).map(|(x, example)| x.to(example.dtype()));
            let inputs = inputs.collect::<Result<Vec<_>>>()?;
            no_grad(|| forward(&inputs))?.iter().map(single).collect()
        });
        let arguments = examples.iter().map(single).collect::<Result<Vec<_>>>()?;
        let source = named(to)?.function("predict", &predict, &arguments)?.finish()?;
        let files = if has_extension(to, "c") {
            vec![(to.with_extension("h"), source.c_header()), (to.into(), source.c_source())]
        } else {
            vec![(to.into(), source.rust())]
        };
        for (path, text) in files {
            let write = || io::write_atomically(&path, |out| Ok(out.write_all(text.as_bytes())?));
            overwrite.replace(&path, output, write)?;
            output.remark(format_args!("Saved {}", path.display()))?;
        }
        let arena = source.arena_bytes();
        let constants = source.constant_bytes();
        output.line(
            json!({ "arena_bytes": arena, "constant_bytes": constants }),
            format_args!(
                "Flash: {constants} bytes of constants, and the code\n\
             RAM: {arena} bytes of arena, and the stack"
            ),
        )
    }
}

/// The rows of a file, in batches like the one example.
fn samples(path: &Path, examples: &[Tensor]) -> Result<Vec<Tensor>> {
    let [example] = examples else {
        refuse!("--int8 is for a model with one input, and this has {}", examples.len());
    };
    let rows = io::load_tensor(path)?.to(example.dtype())?;
    let found = rows.shape();
    let wanted = example.shape();
    if wanted.is_empty() || found.get(1..) != wanted.get(1..) || found[0] < wanted[0].max(1) {
        refuse!("{} holds {found:?}, and needs at least a batch of {wanted:?}", path.display());
    }
    let batch = wanted[0].max(1);
    (0..found[0] / batch).map(|number| rows.narrow(0, number * batch, batch)).collect()
}

/// Floats as f32, which is all that a microcontroller's FPU has.
fn single(tensor: &Tensor) -> Result<Tensor> {
    let dtype = tensor.dtype();
    tensor.to(if dtype.is_floating_point() { DType::F32 } else { dtype })
}

/// An export that is named after the file. Rust has no use for the name, so there any will do.
fn named(to: &Path) -> Result<Export> {
    let stem = to.file_stem().unwrap_or_default().to_string_lossy();
    Export::new(&stem).or_else(|error: Error| {
        if has_extension(to, "c") {
            refuse!("the names in C start with the file's, and {}", error.message());
        }
        Export::new("model")
    })
}

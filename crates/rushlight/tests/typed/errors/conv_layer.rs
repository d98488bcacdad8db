use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(
    x: Typed<shape![Batch, 16, 4]>,
    conv: typed::nn::Conv1d<dim![16], dim![32], 5>,
) -> Result<()> {
    // Shows: conv 16 4 5
    let _ = conv.forward(&x)?;
    Ok(())
}

fn main() {}

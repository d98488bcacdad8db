use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(
    x: Typed<shape![Batch, 768, 16]>,
    norm: typed::nn::LayerNorm<dim![768]>,
) -> Result<()> {
    // Shows: LayerNorm 768 16
    let _ = norm.forward(&x)?;
    Ok(())
}

fn main() {}

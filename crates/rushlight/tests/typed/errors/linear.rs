use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(
    x: Typed<shape![Batch, 768]>,
    layer: typed::nn::Linear<dim![1024], dim![10]>,
) -> Result<()> {
    // Shows: linear 768 1024
    let _ = layer.forward(&x)?;
    Ok(())
}

fn main() {}

use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 1]>, y: Typed<shape![Batch]>) -> Result<()> {
    // Shows: mse_loss 1
    let _ = typed::nn::mse_loss(&x, &y)?;
    Ok(())
}

fn main() {}

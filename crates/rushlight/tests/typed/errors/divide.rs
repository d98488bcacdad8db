use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Tensor) -> Result<()> {
    // Shows: divide 576 7
    let _ = x.typed::<shape![Batch, 576 / 7]>()?;
    Ok(())
}

fn main() {}

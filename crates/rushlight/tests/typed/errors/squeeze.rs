use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 3]>) -> Result<()> {
    // Shows: squeeze 3
    let _ = x.squeeze::<1>()?;
    Ok(())
}

fn main() {}

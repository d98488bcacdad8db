use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 8, 1, 1]>) -> Result<()> {
    // Shows: max_pool2d 8 1 2
    let _ = x.max_pool2d::<2>()?;
    Ok(())
}

fn main() {}

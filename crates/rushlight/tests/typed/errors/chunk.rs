use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 100]>) -> Result<()> {
    // Shows: chunk 100 3
    let _ = x.chunk::<3, 1>()?;
    Ok(())
}

fn main() {}

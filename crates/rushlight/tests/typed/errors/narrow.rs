use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 64]>) -> Result<()> {
    // Shows: narrow 64 48 32
    let _ = x.narrow::<1, 48, 32>()?;
    Ok(())
}

fn main() {}

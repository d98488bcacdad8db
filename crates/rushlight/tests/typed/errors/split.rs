use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 96]>) -> Result<()> {
    // Shows: split 96 64 16
    let _ = x.split::<1, shape![64, 16]>()?;
    Ok(())
}

fn main() {}

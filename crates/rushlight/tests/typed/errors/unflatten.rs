use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 4096]>) -> Result<()> {
    // Shows: unflatten 4096 32 64
    let _ = x.unflatten::<1, shape![32, 64]>()?;
    Ok(())
}

fn main() {}

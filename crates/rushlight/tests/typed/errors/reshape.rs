use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 576]>) -> Result<()> {
    // Shows: reshape 576 64
    let _ = x.reshape::<shape![Batch, 8, 64]>()?;
    Ok(())
}

fn main() {}

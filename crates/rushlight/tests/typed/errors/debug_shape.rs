use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch, Seq);

pub fn mistake(x: Typed<shape![Batch, Seq, 9, 64]>) -> Result<()> {
    // Shows: debug_shape Batch Seq 576
    debug_shape!(x.flatten::<0, 1>()?.flatten::<1, 2>()?);
    Ok(())
}

fn main() {}

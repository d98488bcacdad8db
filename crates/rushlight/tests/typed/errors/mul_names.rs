use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch, Seq);

pub fn mistake(x: Typed<shape![Batch, 8]>, y: Typed<shape![Seq, 8]>) -> Result<()> {
    // Shows: * Batch Seq
    let _ = &x * &y;
    Ok(())
}

fn main() {}

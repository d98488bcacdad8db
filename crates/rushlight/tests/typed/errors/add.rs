use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 10]>, y: Typed<shape![12]>) -> Result<()> {
    // Shows: + 10 12
    let _ = x + y;
    Ok(())
}

fn main() {}

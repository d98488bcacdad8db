use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 1]>, mask: Typed<shape![Batch, 7]>) -> Result<()> {
    // Shows: masked_fill 1 7
    let _ = x.masked_fill(&mask, 0)?;
    Ok(())
}

fn main() {}

use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(ids: Typed<shape![Batch]>, table: Typed<shape![50257]>) -> Result<()> {
    // Shows: embedding 50257
    let _ = ids.embedding(&table, None)?;
    Ok(())
}

fn main() {}

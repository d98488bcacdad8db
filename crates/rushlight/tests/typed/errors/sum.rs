use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 10]>) -> Result<()> {
    // Shows: sum 10
    let _ = x.sum::<2>()?;
    Ok(())
}

fn main() {}

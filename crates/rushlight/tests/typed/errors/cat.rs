use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch, Seq);

pub fn mistake(x: Typed<shape![Batch, 3]>, y: Typed<shape![Seq, 5]>) -> Result<()> {
    // Shows: cat 3 5
    let _ = (&x, &y).cat::<1>()?;
    Ok(())
}

fn main() {}

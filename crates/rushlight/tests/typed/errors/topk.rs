use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 10]>) -> Result<()> {
    // Shows: topk 20 10
    let _ = x.topk::<20, -1>()?;
    Ok(())
}

fn main() {}

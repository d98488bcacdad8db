use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 10]>) -> Result<()> {
    // Shows: softmax 10
    let _ = x.softmax::<-3>()?;
    Ok(())
}

fn main() {}

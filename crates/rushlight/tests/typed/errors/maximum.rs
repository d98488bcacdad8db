use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![2, 3]>, y: Typed<shape![2]>) -> Result<()> {
    // Shows: maximum 2 3
    let _ = x.maximum(&y)?;
    Ok(())
}

fn main() {}

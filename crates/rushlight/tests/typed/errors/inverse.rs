use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![2, 3]>) -> Result<()> {
    // Shows: inverse 2 3
    let _ = x.inverse()?;
    Ok(())
}

fn main() {}

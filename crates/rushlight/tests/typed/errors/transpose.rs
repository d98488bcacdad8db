use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![8, 3]>) -> Result<()> {
    // Shows: transpose 8 3
    let _ = x.transpose::<1, 2>()?;
    Ok(())
}

fn main() {}

use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![2, 3, 4]>) -> Result<()> {
    // Shows: flatten 2 3 4
    let _ = x.flatten::<2, 1>()?;
    Ok(())
}

fn main() {}

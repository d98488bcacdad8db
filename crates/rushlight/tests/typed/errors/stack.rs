use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![2, 3]>, y: Typed<shape![2, 4]>) -> Result<()> {
    // Shows: stack 3 4
    let _ = (&x, &y).stack::<0>()?;
    Ok(())
}

fn main() {}

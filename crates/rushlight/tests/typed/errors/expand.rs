use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![2, 1]>) -> Result<()> {
    // Shows: expand 2 3 5
    let _ = x.expand::<shape![3, 5]>()?;
    Ok(())
}

fn main() {}

use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![2, 3, 4]>) -> Result<()> {
    // Shows: permute 2 3 4
    let _ = x.permute::<axes![0, 1, 1]>()?;
    Ok(())
}

fn main() {}

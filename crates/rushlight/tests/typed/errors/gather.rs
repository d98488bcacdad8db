use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![4, 10]>, index: Typed<shape![8, 1]>) -> Result<()> {
    // Shows: gather 4 10 8
    let _ = x.gather::<1, _>(&index)?;
    Ok(())
}

fn main() {}

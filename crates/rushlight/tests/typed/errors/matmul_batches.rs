use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![4, 8, 16]>, w: Typed<shape![5, 16, 2]>) -> Result<()> {
    // Shows: matmul 4 5 16
    let _ = x.matmul(&w)?;
    Ok(())
}

fn main() {}

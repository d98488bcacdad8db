use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![32, 784]>, w: Typed<shape![512, 10]>) -> Result<()> {
    // Shows: matmul 784 512
    let _ = x.matmul(&w)?;
    Ok(())
}

fn main() {}

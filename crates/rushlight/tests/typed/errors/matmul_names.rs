use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch, Seq);

pub fn mistake(x: Typed<shape![Batch, Seq]>, w: Typed<shape![Batch, 64]>) -> Result<()> {
    // Shows: matmul Batch Seq 64
    let _ = x.matmul(&w)?;
    Ok(())
}

fn main() {}

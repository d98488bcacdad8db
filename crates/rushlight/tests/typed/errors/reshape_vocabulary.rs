use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch, Seq);

pub fn mistake(x: Typed<shape![Batch, Seq, 49152]>) -> Result<()> {
    // Shows: reshape 49152 32000
    let _ = x.reshape::<shape![Batch * Seq, 32000]>()?;
    Ok(())
}

fn main() {}

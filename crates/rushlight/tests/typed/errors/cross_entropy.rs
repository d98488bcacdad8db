use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch, Seq);

pub fn mistake(
    logits: Typed<shape![Batch, Seq, 1000]>,
    labels: Typed<shape![Batch, Seq]>,
) -> Result<()> {
    // Shows: cross_entropy 1000
    let _ = typed::nn::cross_entropy(&logits, &labels)?;
    Ok(())
}

fn main() {}

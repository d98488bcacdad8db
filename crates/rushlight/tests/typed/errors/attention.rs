use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Seq);

pub fn mistake(q: Typed<shape![8, Seq, 64]>, k: Typed<shape![8, Seq, 32]>) -> Result<()> {
    // Shows: attention 64 32
    let _ = typed::nn::scaled_dot_product_attention(&q, &k, &k, Default::default())?;
    Ok(())
}

fn main() {}

use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 3, 224]>) -> Result<()> {
    // Shows: assert_shape 224 256
    assert_shape!(x, [_, 3, 256]);
    Ok(())
}

fn main() {}

use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![8, 3]>) -> Result<()> {
    // Shows: unsqueeze 8 3
    let _ = x.unsqueeze::<3>()?;
    Ok(())
}

fn main() {}

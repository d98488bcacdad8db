use rushlight::prelude::*;
use rushlight::typed::prelude::*;

pub fn mistake(x: Typed<shape![28]>) -> Result<()> {
    // Shows: pad 28
    let _ = x.pad::<shape![1, 1, 2, 2]>()?;
    Ok(())
}

fn main() {}

use rushlight::prelude::*;
use rushlight::typed::prelude::*;

dims!(Batch);

pub fn mistake(x: Typed<shape![Batch, 3, 224, 224]>, w: Typed<shape![64, 4, 7, 7]>) -> Result<()> {
    // Shows: conv2d 3 224 64 4
    let _ = x.conv2d(&w, None, Window::new())?;
    Ok(())
}

fn main() {}

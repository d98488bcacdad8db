//! Two ways to add an op: a formula, whose gradient is derived; and a backward of your own.

use rushlight::autograd::{custom, gradcheck};
use rushlight::prelude::*;

/// One kernel on every device, forwards and backwards.
fn snake(x: &Tensor) -> Tensor {
    x.map(|x| x + x.sin() * x.sin())
}

/// The `y` for which `y³ + y = x`. Its gradient comes from the equation, not from the iterations.
fn root(x: &Tensor) -> Result<Tensor> {
    let slope = |y: &Tensor| 3.0 * y.square() + 1.0;
    let newton = |x: &Tensor, y: Tensor| &y - (&y * y.square() + &y - x) / slope(&y);
    let [y] = custom(
        [x],
        |[x]| Ok([(0..30).fold(x.clone(), |y, _| newton(x, y))]),
        move |_, [y], [grad]| Ok([Some(grad / slope(y))]),
    )?;
    Ok(y)
}

fn main() -> Result<()> {
    let x = tensor![-2.0, 0.5, 10.0];
    println!("{}\n{}", snake(&x), root(&x)?);
    gradcheck(&[&x], |inputs| root(&snake(&inputs[0])))
}

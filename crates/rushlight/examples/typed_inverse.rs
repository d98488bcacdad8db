//! Picks an algorithm by shape, at compile time: a 2 × 2 matrix is inverted in closed form.

use rushlight::prelude::*;
use rushlight::typed::prelude::*;

/// The inverse, and the name of the method.
fn invert<N: Dim>(m: &Typed<shape![N, N]>) -> Result<(Typed<shape![N, N]>, &'static str)> {
    if const { matches!(N::SIZE, Some(2)) } {
        Ok((closed_form(&m.typed()?)?.typed()?, "closed form"))
    } else {
        Ok((m.inverse()?, "elimination"))
    }
}

fn closed_form(m: &Typed<shape![2, 2]>) -> Result<Typed<shape![2, 2]>> {
    let [a, b, c, d] = m.flatten::<0, 1>()?.chunk::<4, 0>()?;
    let determinant = &a * &d - &b * &c;
    ((d, -b, -c, a).cat::<0>()? / determinant).reshape()
}

fn check<N: Dim>(m: Typed<shape![N, N]>, expected: &str) -> Result<()> {
    let (inverse, method) = invert(&m)?;
    println!("{} by {method}:\n{inverse}", typed::describe::<shape![N, N]>());
    let error = (m.matmul(&inverse)?.into_tensor() - Tensor::eye(m.size(0)?)?).abs().max()?;
    assert!(error.item::<f32>()? < 1e-5);
    assert_eq!(method, expected);
    Ok(())
}

fn main() -> Result<()> {
    dims!(Side);
    let small = tensor![[4.0, 7.0], [2.0, 6.0]];
    let large = tensor![[2.0, 0.0, 1.0], [1.0, 3.0, 0.0], [0.0, 1.0, 4.0]];
    check::<dim![2]>(small.typed()?, "closed form")?;
    check::<dim![3]>(large.typed()?, "elimination")?;
    check::<Side>(small.typed()?, "elimination")
}

//! Tensors, broadcasting, indexing and gradients.

use rushlight::prelude::*;

fn main() -> Result<()> {
    let x = Tensor::arange(6.0)?.reshape([2, 3])?;
    println!("{}", &x * 2.0 + tensor![10.0, 20.0, 30.0]);
    println!("last column {}", x.i((.., -1))?);
    println!("row sums {}", x.sum(-1)?);
    println!("{}", x.matmul(&x.t()?)?);

    // A mistake is an error that says what was wrong, and on which line.
    println!("{}", x.matmul(&x).unwrap_err());

    let w = tensor![1.0, 2.0, 3.0].with_grad()?;
    let gradients = w.square().sum(..)?.backward()?;
    println!("gradient {}", gradients.of(&w)?);
    assert!(gradients.of(&w)?.equal(&(2.0 * &w))?);
    Ok(())
}

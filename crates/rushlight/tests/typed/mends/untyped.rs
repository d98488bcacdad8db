use rushlight::prelude::*;
use rushlight::typed::prelude::*;

#[derive(Module)]
pub struct Net {
    // Mend: #[module(skip)]
    path: std::path::PathBuf,
}

pub fn variables(x: Tensor, weight: Variable) {
    // Mend: `get`
    let _ = &x * &weight;
    // Mend: `get`
    let _ = &weight + &x;
}

pub fn numbers(x: Tensor, typed: Typed<shape![2]>, scale: f32, count: usize, rate: f64) {
    // Mend: `as f64`
    let _ = scale * &x;
    // Mend: `as f64`
    let _ = scale * &typed;
    // Mend: `as i64`
    let _ = count - x;
    // Mend: `as f32`
    let _ = tensor![rate, rate];
}

pub fn dimensions(x: Tensor, dim: usize) {
    // Mend: try_into
    let _ = x.softmax(dim);
    // Mend: `as isize`
    let _ = x.permute([dim, 0]);
    // Mend: token ids are `i64`
    let _ = x.to_vec::<u32>();
}

pub fn compiled() {
    // Mend: end it with `Ok(..)`
    let _ = compile(|x: &Tensor| x.exp());
}

fn main() {}

//! Softmax, cross-entropy and the norms, with their gradients.

use rushlight_kernel::named::Norm;
use rushlight_kernel::{DType, Reduction, Result};

use super::lines::{Items, Lines, define_term, writing};
use crate::plan::{Operand, Plan};
use crate::shader::{File, Shader, THREADS};

fn read_all(shader: &mut Shader, names: &[&str], inputs: &[Operand]) {
    for (name, input) in names.iter().zip(inputs) {
        shader.read(name, &input.whole());
    }
}

/// A kernel with its operands, under the names that it has for them.
fn start(
    entry: &'static str,
    inputs: (&[&str], &[Operand]),
    outputs: (&[&str], &[Operand]),
) -> Shader {
    let mut shader = Shader::new(File::Rows, entry, inputs.1[0].dtype);
    read_all(&mut shader, inputs.0, inputs.1);
    for (name, output) in outputs.0.iter().zip(outputs.1) {
        shader.write(name, &output.whole());
    }
    shader
}

/// Runs a kernel on each row of `matrix`, with about one thread to four columns.
fn for_rows(shader: &mut Shader, plan: &mut Plan, matrix: &Operand) -> Result<()> {
    let (rows, columns) = (matrix.shape()[0], matrix.shape()[1]);
    let lanes = (columns / 4).next_power_of_two().min(THREADS);
    shader
        .params([("rows", rows), ("columns", columns), ("lanes", lanes)])
        .for_exchanging_groups(plan, rows.div_ceil(THREADS / lanes))
}

pub fn softmax(plan: &mut Plan, log: bool, inputs: &[Operand], outputs: &[Operand]) -> Result<()> {
    let mut shader = start("softmax", (&["x"], inputs), (&["output"], outputs));
    for_rows(shader.constant("LOGARITHM", log), plan, &inputs[0])
}

pub fn softmax_backward(
    plan: &mut Plan,
    log: bool,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let mut shader = start("softmax_backward", (&["grad", "y"], inputs), (&["output"], outputs));
    for_rows(shader.constant("LOGARITHM", log), plan, &inputs[0])
}

pub fn cross_entropy(
    plan: &mut Plan,
    ignored: i64,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let mut shader =
        start("cross_entropy", (&["x", "label"], inputs), (&["loss", "logsumexp"], outputs));
    for_rows(shader.scalar("ignored", ignored, DType::I64), plan, &inputs[0])
}

pub fn cross_entropy_backward(
    plan: &mut Plan,
    ignored: i64,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let (names, view) = (["grad", "x", "label", "logsumexp"], outputs[0].whole());
    start("cross_entropy_backward", (&names, inputs), (&["output"], outputs))
        .scalar("ignored", ignored, DType::I64)
        .for_grid(plan, [view.size(0), view.size(1)], view.nearer(1, 0))
}

pub fn norm(plan: &mut Plan, norm: Norm, inputs: &[Operand], outputs: &[Operand]) -> Result<()> {
    let mut shader =
        start("norm", (&["x", "weight", "bias"], inputs), (&["output", "mean", "rstd"], outputs));
    shader.constant("CENTERED", norm.centered).scalar("eps", norm.eps, inputs[0].dtype);
    for_rows(&mut shader, plan, &inputs[0])
}

pub fn norm_backward(
    plan: &mut Plan,
    norm: Norm,
    inputs: &[Operand],
    outputs: &[Operand],
) -> Result<()> {
    let names = ["grad", "x", "weight", "mean", "rstd"];
    let mut shader = start("norm_backward", (&names, inputs), (&["output"], outputs));
    for_rows(shader.constant("CENTERED", norm.centered), plan, &inputs[0])?;

    let columns = Lines::of(&inputs[1].view(&[&[1], &[0]]), Reduction::Sum, inputs[1].dtype);
    let terms = ["grad(at, line) * normalised(at, line)", "grad(at, line)"];
    for (term, output) in terms.into_iter().zip(&outputs[1..]) {
        let source = |shader: &mut Shader| {
            read_all(shader.include(File::Rows), &names, inputs);
            define_term(shader, term);
            Ok(())
        };
        columns.reduce(plan, &source, &writing(Items::values(output.view(&[&[0], &[]]))))?;
    }
    Ok(())
}

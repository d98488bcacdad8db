//! With `RUSHLIGHT_CUDA_LOG` set, each launch is a line on standard error: its op, its kernel, and
//! the size of its operands. A graph's launches are logged once, as it is recorded.

use std::sync::LazyLock;

use crate::plan::{Command, View};

static ENABLED: LazyLock<bool> = LazyLock::new(|| std::env::var_os("RUSHLIGHT_CUDA_LOG").is_some());

pub fn step(op: &str, step: &Command) {
    if !*ENABLED {
        return;
    }
    let (kernel, operands) = match step {
        Command::Kernel(kernel) => (kernel.source.name, &kernel.args.operands[..]),
        Command::Routine(routine) => ("library", routine.operands()),
    };
    let elements = operands.iter().map(View::stored).max().unwrap_or(0);
    eprintln!("cuda: {op} {kernel} {} bytes {elements} elements", distinct_bytes(operands));
}

/// Kernels are given some operands twice, in place of ones that they do not use.
fn distinct_bytes(operands: &[View]) -> usize {
    let mut bytes = 0;
    for (position, view) in operands.iter().enumerate() {
        let is_twin = |other: &View| other.slot == view.slot && other.layout == view.layout;
        if !operands[..position].iter().any(is_twin) {
            bytes += view.stored() * view.dtype.size();
        }
    }
    bytes
}

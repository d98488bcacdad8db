//! A GPU keeps a row kernel's values per row in registers, and computes those per element again
//! in each pass that needs them. So each pass is one program, with the maps before it inlined.

use rushlight_kernel::Map;
use rushlight_kernel::program::{Builder, Opcode};
use rushlight_kernel::row::{Per, Stages, Value, Work};

/// The map that computes the `wanted` values; or for a sum, its terms. It has an input for each
/// value, but reads only the call's inputs, values per row, and the one that is `held`. Its
/// counters are those of all stages.
pub fn inlined(
    stages: &Stages,
    wanted: impl IntoIterator<Item = Value>,
    held: Option<Value>,
) -> Map {
    let builder = Builder::default();
    // How later stages read each value, and what it is computed as.
    let mut read: Vec<_> = stages.values.iter().map(|&(dtype, _)| builder.input(dtype)).collect();
    let mut computed = read.clone();
    let mut counters = Vec::new();
    for stage in &stages.stages {
        let first = stage.gives.start;
        match &stage.work {
            Work::Map(map) | Work::Sum(map) => {
                let results = builder.replay(&map.program, |step, _| match step.opcode {
                    Opcode::Input(input) => Some(read[stage.reads[input]]),
                    Opcode::Counter(counter) => Some(builder.counter(counters.len() + counter)),
                    _ => None,
                });
                computed[stage.gives.clone()].copy_from_slice(&results);
                counters.extend_from_slice(&map.counters);
            }
            Work::Exponentials => computed[first + 1] = (read[stage.reads[0]] - read[first]).exp(),
            Work::First | Work::Pick => {}
        }
        for value in stage.gives.clone() {
            if held == Some(value) {
                computed[value] = read[value];
            } else if stages.values[value].1 == Per::Element {
                read[value] = computed[value];
            }
        }
    }
    Map { program: builder.finish(wanted.into_iter().map(|value| computed[value])), counters }
}

/// The map from a call's inputs, of which there are `inputs`, to the terms of sums over its rows.
/// With it, a reduce can take those sums apart from the row kernel.
pub fn column_terms(stages: &Stages, terms: impl IntoIterator<Item = Value>, inputs: usize) -> Map {
    let mut map = inlined(stages, terms, None);
    map.program.keep_inputs(&Vec::from_iter(0..inputs));
    map
}

//! Binary search, as a [routine](crate::routine).

use rushlight_kernel::DType;

use crate::routine::{Element, Input, Outcome, Output, Share, share_batch};

/// The searches that advance together, so that none waits for its last load.
const ABREAST: usize = 8;
/// A halving takes about as long as this many multiply-adds in a plain loop.
const HALVING_COST: usize = 2;

/// For each of the contiguous `values [lines, count]`, the first i64 position in its line of
/// `sorted [lines, len]` at which it could join that; or if `right`, the last. Both are of f32, f64
/// or i64, and neither is empty.
pub fn searchsorted(inputs: [Input; 2], right: bool, outputs: [Output; 1]) -> Outcome {
    match inputs[0].dtype() {
        DType::F32 => search_as::<f32>(inputs, right, outputs),
        DType::F64 => search_as::<f64>(inputs, right, outputs),
        _ => search_as::<i64>(inputs, right, outputs),
    }
}

fn search_as<T: Element + PartialOrd>(
    [values, sorted]: [Input; 2],
    right: bool,
    outputs: [Output; 1],
) -> Outcome {
    let count = values.shape()[1];
    let len = sorted.shape()[1];
    let values = values.packed::<T>();
    let sorted = sorted.packed::<T>();
    let cost = HALVING_COST * halvings(len);
    share_batch(values.len(), cost, outputs, &|Share {
                                                   mut items, outputs: [mut output], ..
                                               }| {
        while !items.is_empty() {
            let line = items.start / count;
            let end = items.end.min((line + 1) * count);
            let sorted = &sorted[line * len..][..len];
            for values in values[items.start..end].chunks(ABREAST) {
                let positions = if right {
                    bisect(sorted, values, |probe, value| probe > value)
                } else {
                    bisect(sorted, values, |probe, value| probe >= value)
                };
                output.take_copy(&positions[..values.len()]);
            }
            items.start = end;
        }
        Ok(())
    })
}

fn halvings(len: usize) -> usize {
    len.ilog2() as usize + 1
}

/// It looks at the same elements as a plain bisection, and so gives the same results around NaN, but
/// has no branch to mispredict.
#[inline(always)]
fn bisect<T: Copy>(
    sorted: &[T],
    values: &[T],
    goes_before: impl Fn(T, T) -> bool,
) -> [i64; ABREAST] {
    let values: [T; ABREAST] = core::array::from_fn(|i| values[i.min(values.len() - 1)]);
    let last = sorted.len() - 1;
    let mut starts = [0; ABREAST];
    let mut lens = [sorted.len(); ABREAST];
    for _ in 0..halvings(sorted.len()) {
        for ((start, len), &value) in starts.iter_mut().zip(&mut lens).zip(&values) {
            let is_before = goes_before(sorted[(*start + *len / 2).min(last)], value);
            let moves_on = usize::from(!is_before & (*len > 0));
            *start += moves_on * (*len / 2 + 1);
            *len = (*len - moves_on) / 2;
        }
    }
    starts.map(|start| start as i64)
}

//! Operators that run graphs.

use rushlight::{Device, Result, Tensor};

use super::call::{Subgraph, axis};
use super::{Call, Operator, many};
use crate::Value;
use crate::error::ensure;
use crate::graph::Manner;

/// The most steps that one of a model's own plans unrolls. A longer loop runs between plans.
const MOST_UNROLLED: usize = 256;

pub(super) const OPERATORS: &[Operator] = &[
    many("If", |n| {
        let taken = if n.value(0)?.tensor()?.item()? { "then_branch" } else { "else_branch" };
        n.body(taken)?.call(Vec::new())
    }),
    many("Loop", repeat),
    many("Scan", |n| if n.opset < 9 { scan_batches(n) } else { scan(n, &n.rest(0)?) }),
    many("SequenceMap", |n| {
        let body = n.body("body")?;
        let inputs = n.rest(0)?;
        let len = n.value(0)?.items()?.len();
        let alike = inputs.iter().all(|input| !input.items().is_ok_and(|items| items.len() != len));
        ensure!(alike, Shape, "the sequences differ in length");
        let mut results = vec![Vec::new(); body.output_count()];
        for at in 0..len {
            let item = |input: &Value| input.items().map_or(input, |items| &items[at]).clone();
            append(&mut results, body.call(inputs.iter().map(item).collect())?);
        }
        results.into_iter().map(super::sequence::of_tensors).collect()
    }),
];

pub(super) fn check_unrolling(n: &Call, steps: usize) -> Result<()> {
    ensure!(
        n.run.manner != Manner::Tracing || steps <= MOST_UNROLLED,
        Compile,
        "the loop is too long"
    );
    Ok(())
}

fn append(lists: &mut [Vec<Value>], items: impl IntoIterator<Item = Value>) {
    lists.iter_mut().zip(items).for_each(|(list, item)| list.push(item));
}

/// What each step gave, along a new axis. After no steps there is only what the body declares.
fn stacked(body: &Subgraph, output: usize, steps: &[Value], along: i64) -> Result<Value> {
    if steps.is_empty() {
        return body.empty_stack(output, along);
    }
    let device = crate::graph::device_of(steps);
    Value::joined(steps, device, |steps| Tensor::stack(steps, axis(along, steps[0].rank() + 1)?))
}

fn repeat(n: &Call) -> Result<Vec<Value>> {
    let body = n.body("body")?;
    let mut carried = n.rest(2)?;
    let first = 1 + carried.len();
    ensure!(body.output_count() >= first, Format, "the body has too few outputs");
    let mut gathered = vec![Vec::new(); body.output_count() - first];
    let host = |make: &dyn Fn() -> Tensor| Value::from(Device::cpu().scope(make));
    let mut going = n.item(1)?.unwrap_or(true);
    for trip in 0..n.item(0)?.unwrap_or(i64::MAX) {
        if !going {
            break;
        }
        check_unrolling(n, trip as usize)?;
        let counters = [host(&|| Tensor::new(trip)), host(&|| Tensor::new(true))];
        carried = body.call(counters.into_iter().chain(carried).collect())?;
        append(&mut gathered, carried.split_off(first));
        let condition = carried.remove(0);
        // The standard lets a loop that has only a count ignore this. ONNX Runtime does not, and
        // onnxscript's `break` relies on that.
        going = condition.tensor()?.item()?;
    }
    let stacks =
        gathered.iter().zip(first..).map(|(steps, output)| stacked(&body, output, steps, 0));
    carried.into_iter().map(Ok).chain(stacks).collect()
}

fn scan(n: &Call, inputs: &[Value]) -> Result<Vec<Value>> {
    let body = n.body("body")?;
    let count = n.count("num_scan_inputs", None)?;
    let fits = count <= inputs.len() && body.output_count() + count >= inputs.len();
    ensure!(fits, Format, "its inputs do not fit its body");
    let (states, scanned) = inputs.split_at(inputs.len() - count);
    let setting =
        |name, at: usize| n.ints(name).and_then(|list| list.get(at)).copied().unwrap_or(0);
    let directions = if n.opset < 9 { "directions" } else { "scan_input_directions" };
    let in_order = |(at, input): (usize, &Value)| {
        let x = input.array()?.0;
        let x = x.movedim(axis(setting("scan_input_axes", at), x.rank())?, 0)?;
        Ok(input.holding(if setting(directions, at) != 0 { x.flip(0)? } else { x }))
    };
    let scanned = scanned.iter().enumerate().map(in_order).collect::<Result<Vec<_>>>()?;
    let steps = common_length(&scanned)?;
    check_unrolling(n, steps)?;

    let (mut states, first) = (states.to_vec(), states.len());
    let mut gathered = vec![Vec::new(); body.output_count() - first];
    for step in 0..steps {
        states.extend(rows(&scanned, step)?);
        states = body.call(states)?;
        append(&mut gathered, states.split_off(first));
    }
    for (at, mut steps) in gathered.into_iter().enumerate() {
        if setting("scan_output_directions", at) != 0 {
            steps.reverse();
        }
        states.push(stacked(&body, first + at, &steps, setting("scan_output_axes", at))?);
    }
    Ok(states)
}

fn common_length(arrays: &[Value]) -> Result<usize> {
    let lengths =
        arrays.iter().map(|array| array.array()?.0.size(0)).collect::<Result<Vec<_>>>()?;
    let alike = !lengths.is_empty() && lengths.iter().all(|&len| len == lengths[0]);
    ensure!(alike, Shape, "the lengths {lengths:?} differ");
    Ok(lengths[0])
}

fn rows(arrays: &[Value], at: usize) -> Result<Vec<Value>> {
    arrays.iter().map(|array| array.map(&mut |x| x.select(0, at))).collect()
}

/// In version 8, everything has a batch in front.
fn scan_batches(n: &Call) -> Result<Vec<Value>> {
    ensure!(n.given(0).is_none(), Unsupported, "sequence_lens is not supported");
    let body = n.body("body")?;
    let inputs = n.rest(1)?;
    let mut results = vec![Vec::new(); body.output_count()];
    for at in 0..common_length(&inputs)? {
        append(&mut results, scan(n, &rows(&inputs, at)?)?);
    }
    results.iter().map(|batch| Value::joined(batch, n.device, |x| Tensor::stack(x, 0))).collect()
}

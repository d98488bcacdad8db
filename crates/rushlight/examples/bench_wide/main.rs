//! Rushlight's side of the wide benchmark, which `bench/run wide` drives. Each family of ops has a
//! table here, and a list of rows in `bench/wide`. A row's sizes are only in that list, since its
//! inputs come from there.
//!
//! It answers each line of JSON with a line. `{"op", "inputs", "results", "grads", "compiled"}`
//! readies a row and saves what it computes, and `{"seconds"}` then times it for about that long.

mod fourier;
mod graphs;
mod matrices;

use std::error::Error;
use std::time::Instant;

use rushlight::autograd::{GradOptions, Source, grad};
use rushlight::io;
use rushlight::prelude::*;
use serde_json::Value;

/// What is timed: a function of the row's inputs.
type Call = Box<dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>>;
/// Ops by name. Each sees the inputs once, untimed, so that it can build what a program would keep.
type Table = &'static [(&'static str, fn(&[Tensor]) -> Result<Call>)];

#[rustfmt::skip]
const TABLES: &[Table] = &[
    fourier::TABLE,
    graphs::TABLE,
    matrices::TABLE,
];

fn one(f: impl Fn(&[Tensor]) -> Result<Tensor> + 'static) -> Result<Call> {
    many(move |x| Ok(vec![f(x)?]))
}

fn many(f: impl Fn(&[Tensor]) -> Result<Vec<Tensor>> + 'static) -> Result<Call> {
    Ok(Box::new(f))
}

struct Row {
    call: Call,
    inputs: Vec<Tensor>,
}

impl Row {
    fn new(request: &Value) -> Result<Self, Box<dyn Error>> {
        let text = |key: &str| request[key].as_str().ok_or(format!("the request has no {key}"));
        let name = text("op")?;
        let mut ops = TABLES.iter().copied().flatten();
        let (_, prepare) = ops.find(|op| op.0 == name).ok_or(format!("no table has {name}"))?;
        let file = io::TensorFile::open(text("inputs")?)?;
        let inputs = (0..file.tensors().len()).map(|number| file.load(&number.to_string()));
        let mut inputs = inputs.collect::<Result<Vec<_>>>()?;

        let mut call = prepare(&inputs)?;
        let grads: Vec<usize> = serde_json::from_value(request["grads"].clone())?;
        for &input in &grads {
            inputs[input] = inputs[input].with_grad()?;
        }
        if !grads.is_empty() {
            call = with_gradients(call, grads);
        }
        if request["compiled"] == true {
            let compiled = compile(call);
            call = Box::new(move |x| compiled.call(x));
        }
        let results = call(&inputs)?.into_iter().enumerate();
        io::save(text("results")?, results.map(|(number, result)| (number.to_string(), result)))?;
        Ok(Self { call, inputs })
    }

    /// The median of as many calls as fit, and of at least one.
    fn milliseconds(&self, seconds: f64) -> Result<f64> {
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.is_empty() || start.elapsed().as_secs_f64() < seconds {
            let before = Instant::now();
            drop((self.call)(&self.inputs)?);
            times.push(before.elapsed());
        }
        times.sort();
        Ok(times[times.len() / 2].as_secs_f64() * 1e3)
    }
}

/// Follows the results with the gradients of their sum, with respect to some of the inputs.
fn with_gradients(call: Call, grads: Vec<usize>) -> Call {
    Box::new(move |x| {
        let mut results = call(x)?;
        let sums = results.iter().map(|result| result.sum(..)).collect::<Result<Vec<_>>>()?;
        let sums: Vec<_> = sums.iter().filter(|sum| sum.requires_grad()).collect();
        let sources: Vec<_> = grads.iter().map(|&input| &x[input] as &dyn Source).collect();
        results.extend(grad(&sums, &sources, GradOptions::default())?);
        Ok(results)
    })
}

fn main() -> Result<(), Box<dyn Error>> {
    let mut row = None;
    for line in std::io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        if let Some(seconds) = request["seconds"].as_f64() {
            let row: &Row = row.as_ref().ok_or("no row is ready")?;
            println!("{}", row.milliseconds(seconds)?);
        } else {
            row = Some(Row::new(&request)?);
            println!("null");
        }
    }
    Ok(())
}

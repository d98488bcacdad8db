//! The kernels that run a scalar program: map, reduce and matmul.

use alloc::vec::Vec;

use rushlight_kernel::program::{Binary, Opcode};
use rushlight_kernel::{DType, Layout, Map, Reduction, Result, Scalar, Shape};

use crate::array::{Array, each};
use crate::value::Value;

/// How many products are added in f32 before they join a total in f64.
const BLOCK: usize = 32;

/// An interpreter. What is the same for every element, such as Adam's bias correction, it
/// computes once.
struct Machine<'a> {
    map: &'a Map,
    /// The program's inputs, after the product if there is one.
    inputs: &'a [Array<'a>],
    /// Each register, and whether its value is known to be the same for all elements.
    registers: Vec<(Value, bool)>,
}

impl<'a> Machine<'a> {
    fn new(map: &'a Map, inputs: &'a [Array<'a>]) -> Self {
        let registers = alloc::vec![(Value::int(0), false); map.program.instructions.len()];
        Self { map, inputs, registers }
    }

    fn run(&mut self, index: &[usize], product: Option<Value>) -> Result<()> {
        for (register, step) in self.map.program.instructions.iter().enumerate() {
            if self.registers[register].1 {
                continue;
            }
            let arg = |i| self.registers[step.arg(i)].0;
            let mut fixed = step.args().all(|arg| self.registers[arg].1);
            let value = match (step.opcode, product) {
                (Opcode::Input(0), Some(product)) => {
                    fixed = false;
                    product
                }
                (Opcode::Input(input), _) => {
                    let array = &self.inputs[input - usize::from(product.is_some())];
                    fixed = array.layout.strides.iter().all(|&stride| stride == 0);
                    array.get(index)
                }
                (Opcode::Counter(counter), _) => {
                    fixed = false;
                    Value::int(self.map.counters[counter].address(index))
                }
                (Opcode::Constant(_), _) => {
                    Value::Other(step.constant().expect("a value")).cast(step.dtype)
                }
                (Opcode::Cast(dtype), _) => arg(0).cast(dtype),
                (Opcode::Unary(op), _) => arg(0).unary(op),
                (Opcode::Binary(op), _) => arg(0).binary(op, arg(1))?,
                (Opcode::Select, _) => arg(if arg(0).scalar().to_bool() { 1 } else { 2 }),
                (Opcode::Call(function), _) => Value::call(function, &arg),
            };
            self.registers[register] = (value, fixed);
        }
        Ok(())
    }

    fn results(&self) -> impl Iterator<Item = Value> {
        self.map.program.outputs.iter().map(|&register| self.registers[register].0)
    }

    /// Runs on every element, and stores the results.
    fn fill(
        &mut self,
        outputs: &[Array],
        product: &dyn Fn(&[usize]) -> Result<Option<Value>>,
    ) -> Result<()> {
        each(outputs[0].shape(), &mut |index| {
            self.run(index, product(index)?)?;
            for (output, value) in outputs.iter().zip(self.results()) {
                output.set(index, value);
            }
            Ok(())
        })
    }
}

pub(crate) fn map(map: &Map, inputs: &[Array], outputs: &[Array]) -> Result<()> {
    let width = map.program.inputs;
    outputs.chunks(map.program.outputs.len()).enumerate().try_for_each(|(group, outputs)| {
        Machine::new(map, &inputs[group * width..][..width]).fill(outputs, &|_| Ok(None))
    })
}

pub(crate) fn matmul(epilogue: &Map, inputs: &[Array], outputs: &[Array]) -> Result<()> {
    let product = |index: &[usize]| dot(&inputs[0], &inputs[1], index).map(Some);
    Machine::new(epilogue, &inputs[2..]).fill(outputs, &product)
}

fn dot(a: &Array, b: &Array, index: &[usize]) -> Result<Value> {
    let last = index.len() - 1;
    let dtype = a.dtype.widened();
    let len = a.shape()[last];
    let starts = [a.along(index, last, 0), b.along(index, last - 1, 0)];
    let strides = [a.layout.strides[last], b.layout.strides[last - 1]];
    let factors = |k: usize| {
        let at = |side: usize| starts[side].wrapping_add_signed(k as isize * strides[side]);
        (a.load(at(0)), b.load(at(1)))
    };
    if dtype != DType::F32 {
        return (0..len).map(factors).try_fold(start(Reduction::Sum, dtype), |total, (a, b)| {
            total.binary(Binary::Add, a.binary(Binary::Mul, b)?)
        });
    }
    let block = |first: usize| {
        let terms = (first..len.min(first + BLOCK)).map(factors);
        f64::from(terms.fold(0.0, |sum, (a, b)| sum + a.single() * b.single()))
    };
    Ok(Value::Single((0..len).step_by(BLOCK).map(block).fold(0.0, |sum, x| sum + x) as f32))
}

/// A total of nothing. Those of floats are kept in f64, which makes long sums accurate.
pub(crate) fn start(reduction: Reduction, dtype: DType) -> Value {
    Value::Other(reduction.identity(dtype))
}

pub(crate) fn reduce(by: Reduction, map: &Map, inputs: &[Array], outputs: &[Array]) -> Result<()> {
    let mut machine = Machine::new(map, inputs);
    let kept = outputs[0].shape();
    let sizes = inputs[0].shape().iter().zip(kept);
    let reduced: Shape = sizes.map(|(&all, &kept)| if kept == 1 { all } else { 1 }).collect();
    let positions = Layout::contiguous(&reduced);
    let mut index = reduced.clone();
    // For each output, its total and where that last changed.
    let mut totals = alloc::vec![(Value::Other(Scalar::Int(0)), 0); outputs.len()];
    each(kept, &mut |outer| {
        for (output, total) in totals.iter_mut().enumerate() {
            *total = (start(by, map.program.output_dtype(output)), 0);
        }
        each(&reduced, &mut |inner| {
            for (dim, at) in index.iter_mut().enumerate() {
                *at = outer[dim] + inner[dim];
            }
            machine.run(&index, None)?;
            for ((total, position), value) in totals.iter_mut().zip(machine.results()) {
                let combined = total.binary(by.combine(), value)?;
                if by.gives_position() && combined.order(*total).is_ne() {
                    *position = positions.address(inner);
                }
                *total = combined;
            }
            Ok(())
        })?;
        for (output, &(total, position)) in outputs.iter().zip(&totals) {
            output.set(outer, if by.gives_position() { Value::int(position) } else { total });
        }
        Ok(())
    })
}

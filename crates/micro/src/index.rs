//! The kernels that work along a dimension or move elements about.

use rushlight_kernel::op::{Background, WriteSlice};
use rushlight_kernel::program::Binary;
use rushlight_kernel::{Buffer, DType, Error, Reduction, Result, Shape, Spec, host};

use crate::array::{Array, each};
use crate::map::start;
use crate::value::Value;

/// Visits the first index of each line along `dim`.
fn lines(of: &Array, dim: usize, visit: &mut dyn FnMut(&[usize]) -> Result<()>) -> Result<()> {
    let mut shape = Shape::from_slice(of.shape());
    shape[dim] = 1;
    each(&shape, visit)
}

pub(crate) fn scan(by: Reduction, dim: usize, input: &Array, output: &Array) -> Result<()> {
    lines(input, dim, &mut |line| {
        let mut total = start(by, input.dtype);
        let mut best = 0;
        for position in 0..input.shape()[dim] {
            let value = input.load(input.along(line, dim, position));
            total = total.binary(by.combine(), value)?;
            if total.order(value).is_eq() {
                best = position;
            }
            let result = if by.gives_position() { Value::int(best) } else { total };
            output.store(output.along(line, dim, position), result);
        }
        Ok(())
    })
}

pub(crate) fn sort(dim: usize, descending: bool, input: &Array, outputs: &[Array]) -> Result<()> {
    let mut positions = host::collect(0..input.shape()[dim])?;
    lines(input, dim, &mut |line| {
        let value = |position| input.load(input.along(line, dim, position));
        // A stable sort would want 4 KiB of stack.
        positions.sort_unstable_by(|&a, &b| {
            let order = value(a).order(value(b));
            if descending { order.reverse() } else { order }.then(a.cmp(&b))
        });
        for (rank, &position) in positions.iter().enumerate() {
            outputs[0].store(outputs[0].along(line, dim, rank), value(position));
            outputs[1].store(outputs[1].along(line, dim, rank), Value::int(position));
        }
        Ok(())
    })
}

fn checked(index: Value, size: usize) -> Result<usize> {
    Error::check_index(index.scalar().to_i64(), size)
}

pub(crate) fn gather(dim: usize, source: &Array, indices: &Array, output: &Array) -> Result<()> {
    each(indices.shape(), &mut |index| {
        let position = checked(indices.get(index), source.shape()[dim])?;
        output.set(index, source.load(source.along(index, dim, position)));
        Ok(())
    })
}

/// Makes `output` a copy of `source`, or zeros.
fn copy(source: Option<&Array>, output: &Array) -> Result<()> {
    if source.is_some_and(|source| source.is_in(output)) {
        return Ok(());
    }
    each(output.shape(), &mut |index| {
        output.set(index, source.map_or(Value::int(0), |source| source.get(index)));
        Ok(())
    })
}

/// Has `work` combine values into `output`, which starts as `base` or zeros. Half types go by way
/// of f32, so that they are rounded once.
fn combining(
    base: Option<&Array>,
    output: &Array,
    work: &mut dyn FnMut(&Array) -> Result<()>,
) -> Result<()> {
    if !matches!(output.dtype, DType::F16 | DType::BF16) {
        return copy(base, output).and_then(|()| work(output));
    }
    let spec = Spec { dtype: DType::F32, layout: output.layout.clone() };
    // SAFETY: the call below starts by filling it.
    let buffer = unsafe { Buffer::uninit(crate::backend(), spec.bytes()) }?;
    let wide = Array::new(&spec, &buffer);
    combining(base, &wide, work).and_then(|()| copy(Some(&wide), output))
}

fn put(output: &Array, at: usize, combine: Option<Binary>, value: Value) -> Result<()> {
    let value = combine.map_or(Ok(value), |combine| output.load(at).binary(combine, value))?;
    output.store(at, value);
    Ok(())
}

pub(crate) fn scatter(
    dim: usize,
    by: Option<Reduction>,
    inputs: &[Array],
    output: &Array,
) -> Result<()> {
    let indices = &inputs[1];
    let source = &inputs[2];
    combining(Some(&inputs[0]), output, &mut |output| {
        each(indices.shape(), &mut |index| {
            let at = output.along(index, dim, checked(indices.get(index), output.shape()[dim])?);
            put(output, at, by.map(Reduction::combine), source.get(index))
        })
    })
}

pub(crate) fn write_slice(write: &WriteSlice, inputs: &[Array], output: &Array) -> Result<()> {
    let (base, pieces) = inputs.split_at(usize::from(write.background == Background::Input));
    let mut moved = 0;
    if let Some(shift) = write.shift {
        let amount = &pieces[write.regions.len()];
        moved = shift.stride * checked(amount.load(amount.layout.offset), shift.size)?;
    }
    let combine = write.add.then_some(Binary::Add);
    let mut work = |output: &Array| {
        write.regions.iter().zip(pieces).try_for_each(|(region, piece)| {
            each(&region.shape, &mut |index| {
                put(output, region.address(index) + moved, combine, piece.get(index))
            })
        })
    };
    if write.add {
        combining(base.first(), output, &mut work)
    } else {
        copy(base.first(), output).and_then(|()| work(output))
    }
}

pub(crate) fn fold(
    dim: usize,
    [step, dilation]: [usize; 2],
    input: &Array,
    output: &Array,
) -> Result<()> {
    combining(None, output, &mut |output| {
        each(input.shape(), &mut |index| {
            let (window, within) = index.split_at(index.len() - 1);
            let at = output.along(window, dim, window[dim] * step + within[0] * dilation);
            put(output, at, Some(Binary::Add), input.get(index))
        })
    })
}
